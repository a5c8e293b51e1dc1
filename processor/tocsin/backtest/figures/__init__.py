"""This package counts, compares and scores what plans fired. Start with `backtest.py`."""
