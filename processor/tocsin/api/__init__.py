"""This package is Tocsin's Python API, and the command line is a thin layer over it.

Users get its names from `tocsin` itself. Start with `plan.py` for backtests, and `app.py` for a running app.
"""
