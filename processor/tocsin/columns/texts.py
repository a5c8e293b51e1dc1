"""This module has the column for text."""

from typing import Any, Self

import numpy as np

from tocsin.columns.flat import with_nulls
from tocsin.columns.packed import Packed
from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    PyList_GetItem,
    PyList_New,
    PyList_SetItem,
    PyUnicode_AsUTF8AndSize,
    PyUnicode_DecodeUTF8,
)
from tocsin.kernels.primitives import copy_bytes, view


class Texts(Packed):
    """This column's items are `str`. Whoever makes one from arrays must have checked that each value is UTF-8."""

    __slots__ = ()

    @classmethod
    def of(cls, texts: list[str | None]) -> Self:
        count = len(texts)
        offsets, starts = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
        _locate(texts, count, None, starts, offsets)
        data = np.empty(offsets[-1], np.uint8)
        _copy(starts, count, offsets, data)
        return cls(offsets, data, None if starts.all() else starts == 0)

    def tolist(self) -> list[Any]:
        return with_nulls(_decoded(self.offsets, self.data, len(self)), self.nulls)


@kernel
def _locate(texts: Object, count: int, none: Object, starts: Ints, offsets: Ints) -> None:
    """Finds the address of each text's UTF-8, which the text keeps. That of a NULL is 0."""
    for n in range(count):
        text = PyList_GetItem(texts, n)
        starts[n] = 0 if text == none else PyUnicode_AsUTF8AndSize(text, offsets + (n + 1))
        if text != none and not starts[n]:
            return
        offsets[n + 1] += offsets[n]


@kernel
def _copy(starts: Ints, count: int, offsets: Ints, data: Bytes) -> None:
    for n in range(count):
        if starts[n]:
            copy_bytes(data + offsets[n], view(Bytes, starts[n]), offsets[n + 1] - offsets[n])


@kernel
def _decoded(offsets: Ints, data: Bytes, count: int) -> Object:
    texts = PyList_New(count)
    if not texts:
        return 0
    for n in range(count):
        text = PyUnicode_DecodeUTF8(data + offsets[n], offsets[n + 1] - offsets[n], 0)
        if not text:
            Py_DecRef(texts)
            return 0
        PyList_SetItem(texts, n, text)
    return texts
