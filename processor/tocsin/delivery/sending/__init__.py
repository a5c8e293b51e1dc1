"""Calls a destination's plugin, and decides when to try again."""
