"""Watches the app itself: tells a sink of its own troubles, and pings a dead man's switch. Start with `watchdog.py`."""
