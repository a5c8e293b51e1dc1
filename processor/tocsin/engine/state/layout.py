"""This module lays typed fields side by side in words, and converts them to and from columns and tuples."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tocsin.columns import Column, Numbers
from tocsin.columns.flat import Array
from tocsin.engine.program.inputs import Input, value_at
from tocsin.engine.program.values import (
    BARE,
    FLOAT,
    OBJECT,
    TRUTH,
    Register,
    boxed,
    made,
    read,
    unboxed,
    width_of,
    write,
)
from tocsin.kernels import Bytes, Ints, Many, Object, Struct, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    Py_IncRef,
    PyList_New,
    PyList_SetItem,
    PySequence_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
)
from tocsin.kernels.primitives import view


class StateField(NamedTuple):
    """This is one field of a typed state column, or of a log's entries."""

    id: str
    """This finds the field's saved values again, also after an edit of the plan."""
    kind: int = BARE
    initial: Any = None
    """This is the value of a new key, and of one whose saved state lacks the field. None is 0 in a BARE."""


class Layout(Struct):
    """A layout says where each field lies in a row of words. A row's *place* is the address of its first word."""

    width: int
    kinds: Many[int]
    offsets: Many[int]
    objects: Many[int]
    """These are the offsets of the fields that hold references."""

    def __init__(self, fields: Sequence[StateField]) -> None:
        self.fields = [f._replace(initial=0) if f.kind == BARE and f.initial is None else f for f in fields]
        *offsets, width = accumulate((width_of(field.kind) for field in fields), initial=0)
        objects = [offset for offset, field in zip(offsets, fields, strict=True) if field.kind == OBJECT]
        kinds = [field.kind for field in fields]
        super().__init__(width=width, kinds=Many(kinds), offsets=Many(offsets), objects=Many(objects))

    def columns(self, places: Array) -> dict[str, Column]:
        """Returns a column for each field, by id, with the values of the rows at these places."""
        return {field.id: self.column(places, n) for n, field in enumerate(self.fields)}

    def column(self, places: Array, position: int) -> Column:
        kind, offset, count = self.kinds[position], self.offsets[position], len(places)
        if kind == OBJECT:
            return _gather_objects(places, count, offset)  # type: ignore[no-any-return]
        words, nulls = np.empty(count, np.int64), np.empty(count, bool)
        has_nulls = _gather(places, count, offset, kind, words, nulls)
        values = words.view(np.float64) if kind == FLOAT else words
        return Numbers(values.astype(bool) if kind == TRUTH else values, nulls if has_nulls else None)

    def fill(self, places: Array, columns: Mapping[str, Column]) -> None:
        """Writes columns to the rows at these places. Raises ValueError if one has the wrong length."""
        for n, field in enumerate(self.fields):
            column = columns[field.id] if field.id in columns else [field.initial] * len(places)
            if len(column) != len(places):
                raise ValueError(f"the field {field.id} has {len(column)} values for {len(places)} rows")
            _scatter(places, len(places), self.offsets[n], Input(kind=field.kind).show(column))

    def row(self, place: int) -> tuple[Any, ...]:
        return _row.raw(self.address, place)  # type: ignore[no-any-return]

    def set_row(self, place: int, row: Sequence[Any]) -> None:
        _set_row.raw(self.address, place, row)


def store(words: Ints, layout: Layout, first: int, values: Many[Register]) -> None:
    """Stores values in the fields from the position `first` on."""
    for n in range(len(values)):
        write(words + layout.offsets[first + n], layout.kinds[first + n], values[n].word, values[n].null)


def release(words: Ints, layout: Layout, rows: int) -> None:
    """Releases the objects of that many rows, whose words must not be read again."""
    for n in range(len(layout.objects)):
        for row in range(rows):
            Py_DecRef(words[row * layout.width + layout.objects[n]])


def retain(words: Ints, layout: Layout, rows: int) -> None:
    """Takes a reference to each object in rows that have been copied."""
    for n in range(len(layout.objects)):
        for row in range(rows):
            Py_IncRef(words[row * layout.width + layout.objects[n]])


@kernel
def _gather(places: Ints, count: int, offset: int, kind: int, words: Ints, nulls: Bytes) -> bool:
    has_nulls = False
    for n in range(count):
        word, null = read(view(Ints, places[n]) + offset, kind)
        words[n], nulls[n], has_nulls = 0 if null else word, null, has_nulls or null
    return has_nulls


@kernel
def _gather_objects(places: Ints, count: int, offset: int) -> Object:
    values = made(PyList_New(count))
    for n in range(count):
        word = view(Ints, places[n])[offset]
        PyList_SetItem(values, n, boxed(word, word == 0, OBJECT))
    return values


@kernel
def _scatter(places: Ints, count: int, offset: int, column: Input) -> None:
    for n in range(count):
        word, null = value_at(column, n)
        write(view(Ints, places[n]) + offset, column.kind, word, null)
        if column.kind == OBJECT:
            Py_DecRef(word)


@kernel
def _row(layout: Layout, words: Ints) -> Object:
    row = made(PyTuple_New(len(layout.kinds)))
    for n in range(len(layout.kinds)):
        word, null = read(words + layout.offsets[n], layout.kinds[n])
        PyTuple_SetItem(row, n, boxed(word, null, layout.kinds[n]))
    return row


@kernel
def _set_row(layout: Layout, words: Ints, row: Object) -> None:
    for n in range(len(layout.kinds)):
        value = PySequence_GetItem(row, n)
        if not value:
            return
        word, null = unboxed(value, layout.kinds[n])
        write(words + layout.offsets[n], layout.kinds[n], word, null)
        Py_DecRef(value)
