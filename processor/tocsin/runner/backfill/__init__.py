"""Warms cold state by a backfill: a replay of history that runs beside the app, and is grafted in at a short halt.

`cold_state.py` suspends the rules in each partition, `thread.py` picks the worker that leads, and `attempt.py` does the
work. docs/internals/architecture.md has the steps.
"""
