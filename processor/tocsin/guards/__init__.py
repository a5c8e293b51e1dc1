"""This package wraps the plugins of other packages, so that their faults can't corrupt or stop a run.

A plugin that raises on a value, or returns one of the wrong type, costs only that value, and nothing ill-typed reaches
state. Tocsin's own plugins run bare: its tests vouch for them, and a check would cost more than most of them do. Start
at `plugins.py`, then read `guard.py`.
"""
