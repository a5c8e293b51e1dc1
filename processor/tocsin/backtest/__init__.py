"""Replays history through a plan, with no effect on the outside world."""
