"""This package holds the checked form of a plan: its streams, expressions, rules and stages.

Start at `plan.py`, then read `stages.py` and `streams.py`. The checker builds these objects, and the engine compiles
them. Times and durations are in microseconds, unless a field says otherwise.
"""
