"""This package runs a SEQUENCE. Start with `operator.py`.

`attempts.py` has a key's saved state, `chains.py` the index over it, and `matching.py` the steps that move attempts on.
"""
