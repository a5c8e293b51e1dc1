"""Columns of text."""

from typing import Any

from tocsin.columns.flat import with_nulls
from tocsin.columns.packed import Packed
from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import Py_DecRef, PyList_New, PyList_SetItem, PyUnicode_DecodeUTF8


class Texts(Packed):
    """Whoever makes one has checked that each value is UTF-8."""

    __slots__ = ()

    def tolist(self) -> list[Any]:
        return with_nulls(_decoded(self.offsets, self.data, len(self)), self.nulls)


@kernel
def _decoded(offsets: Ints, data: Bytes, count: int) -> Object:
    texts = PyList_New(count)
    for n in range(count if texts else 0):
        text = PyUnicode_DecodeUTF8(data + offsets[n], offsets[n + 1] - offsets[n], 0)
        if not text:
            Py_DecRef(texts)
            return 0
        PyList_SetItem(texts, n, text)
    return texts
