"""A program is a chain of kernels that run on one record at a time, and pass its values along in registers.

Start with `program.py`, which builds them. `steps.py` says how to write a step, and `values.py` how a step sees a
value.
"""
