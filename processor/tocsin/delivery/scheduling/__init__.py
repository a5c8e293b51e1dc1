"""Decides what one destination is sent next, and remembers its open alerts."""
