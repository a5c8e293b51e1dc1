"""Has the built-in actions, which are what a rule can do: ALERT, DUMP, SET and SYSTEM.

Start with `set_variable.py`, the smallest. `system.py` is the simplest that reaches the outside world: its `fire` runs
in the engine and only emits an effect, and the destination from its `connect` carries that out after the commit.
"""
