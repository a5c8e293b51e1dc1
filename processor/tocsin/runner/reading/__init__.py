"""Reads a worker's input, and decides when that input is idle. Start with `inputs.py`, and then `idleness.py`."""
