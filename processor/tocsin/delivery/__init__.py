"""Committed firings to the outside world, with retries."""
