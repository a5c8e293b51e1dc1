"""This package turns a syntax tree into a checked plan, with one module for each kind of statement.

Start at `plan.py`, and read `expressions.py` next. A `check_*` function takes syntax, returns its model, and raises
`Mistake` for the first thing that is wrong.
"""
