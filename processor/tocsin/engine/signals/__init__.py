"""This package has the stream algebra of signals, which are streams that are sampled at a fixed interval.

Start with `grid.py`, which lines up a key's records by instant. `algebra.py` has the operators, which read
`buffers.py`.
"""
