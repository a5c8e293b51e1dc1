"""This package reads records that are already in memory: data frames, Arrow's streams, and dicts.

`columnar.py` and `dicts.py` have the two kinds of `Frame`. `libraries.py` has all that depends on whose frame it is.
"""
