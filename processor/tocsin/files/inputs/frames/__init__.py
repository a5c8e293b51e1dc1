"""This package reads records that are already in memory: data frames, Arrow's streams, and dicts.

Start with `frame.py`. `libraries.py` has all that depends on whose frame it is.
"""
