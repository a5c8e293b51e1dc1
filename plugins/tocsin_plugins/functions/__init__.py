"""These modules have the functions that an expression can call, by family.

To add one, read `distances.py`, which is the shortest.
"""
