"""The aggregates of windows and groups."""
