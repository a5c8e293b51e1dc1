"""A column holds one field's values for a batch of records.

A column is any sequence of Python values, with None for NULL. The kinds in this package hold their values in flat
arrays, which kernels read with no object for each value. They are never changed once they are made. Start with
`flat.py`, their base class, and `operations.py`, which works on any column.
"""

from tocsin.columns.blobs import Blobs
from tocsin.columns.floats import shortened, shortest_float, shortest_floats
from tocsin.columns.keys import Key, Keys
from tocsin.columns.numbers import Numbers, whole_array
from tocsin.columns.operations import Column, as_list, joined, null_positions, replaced, taken
from tocsin.columns.texts import Texts

__all__ = [
    "Blobs",
    "Column",
    "Key",
    "Keys",
    "Numbers",
    "Texts",
    "as_list",
    "joined",
    "null_positions",
    "replaced",
    "shortened",
    "shortest_float",
    "shortest_floats",
    "taken",
    "whole_array",
]
