"""This module lets kernels read a column of any kind, one value at a time."""

import numpy as np

from tocsin.columns import Column, Numbers, Texts, as_list
from tocsin.engine.program.values import FLOAT, OBJECT, unboxed
from tocsin.kernels import Bytes, Ints, Object, Struct
from tocsin.kernels.cpython import Py_IncRef, PyList_GetItem, PyUnicode_DecodeUTF8

_WORDS, _TEXTS, _LIST = range(3)


class Input(Struct):
    """An input is a kernel's view of a column. Python points it at one with `show`, and kernels call `value_at`."""

    kind: int
    form: int
    words: Ints
    """These are the numbers, or else the offsets of the texts."""
    data: Bytes
    nulls: Bytes
    has_nulls: int
    items: Object

    def show(self, column: Column) -> "Input":
        if isinstance(column, Numbers) and self.kind != OBJECT:
            values = np.ascontiguousarray(column.values, np.float64 if self.kind == FLOAT else np.int64)
            self.form, self.words = _WORDS, values.view(np.int64)
        elif isinstance(column, Texts) and self.kind == OBJECT:
            self.form, self.words, self.data = _TEXTS, column.offsets, column.data
        else:
            self.form, self.items, self.has_nulls = _LIST, as_list(column), False
            return self
        self.has_nulls = column.nulls is not None
        if column.nulls is not None:
            self.nulls = column.nulls
        return self

    def clear(self) -> None:
        """Lets go of the column, so that its memory can be freed."""
        self.words = self.data = self.nulls = self.items = None


def value_at(column: Input, row: int) -> tuple[int, bool]:
    """Returns a value's word, and whether it is NULL. An object is a new reference, or 0 for NULL."""
    if column.form == _LIST:
        word, null = unboxed(PyList_GetItem(column.items, row), column.kind)
        if column.kind == OBJECT and not null:
            Py_IncRef(word)
        return 0 if null else word, null
    if column.has_nulls and column.nulls[row]:
        return 0, True
    if column.form == _WORDS:
        return column.words[row], False
    text = PyUnicode_DecodeUTF8(column.data + column.words[row], column.words[row + 1] - column.words[row], 0)
    return text, text == 0
