"""A kernel writes a dump's records in Avro's binary encoding. fastavro takes fifty times as long, mostly on unions."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    PyErr_Occurred,
    PyFloat_AsDouble,
    PyLong_AsLongLongAndOverflow,
    PyObject_IsTrue,
    PySequence_GetItem,
    PyUnicode_AsUTF8AndSize,
)
from tocsin.kernels.primitives import copy_bytes, word_of
from tocsin.plugin import Field, Type

_REQUIRED_LONG, _LONG, _DOUBLE, _BOOLEAN, _STRING, _RATIONAL = range(6)
"""Each kind but the first is a union of null and that type."""
_KINDS = {
    Type.BIGINT: _LONG,
    Type.TIMESTAMP: _LONG,
    Type.DOUBLE: _DOUBLE,
    Type.BOOLEAN: _BOOLEAN,
    Type.STRING: _STRING,
    Type.DECIMAL: _STRING,
}
_LIST, _MAP = -1, -2
"""These stand for the length of a list and of a map. The kernel gets the count and then the items, in one sequence."""
_USUAL_BYTES_A_VALUE = 12

# The places in the array that the kernel keeps its progress in.
_END, _CAPACITY, _OVERFLOWED, _RESULT = range(4)


class RecordEncoder:
    """This encodes records that have the time, the number, and then a value for each field."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._kinds = np.array([_REQUIRED_LONG] * 2 + [_KINDS.get(f.type.item.widest, _RATIONAL) for f in fields])
        self._lengths = np.array([0, 0, *map(_length, fields)])
        self._values = sum(field.length or 1 for field in fields) + 2
        self._arrays = [(place, field.length) for place, field in enumerate(fields, 2) if field.length]
        self._converted = [(n, convert, f.length) for n, f in enumerate(fields, 2) if (convert := _converter(f.type))]

    def encode(self, records: Sequence[Sequence[Any]]) -> tuple[memoryview, list[int]]:
        """Returns the records' bytes, and where each record ends in them. Raises if one doesn't fit the fields."""
        rows: list[Any] = list(map(list, records) if self._converted else records)
        if set(map(len, rows)) - {len(self._kinds)} or any(len(r[n]) != size for n, size in self._arrays for r in rows):
            raise ValueError("a record of a dump has too many values, or too few")
        for place, convert, length in self._converted:
            for row in rows:
                row[place] = list(map(convert, row[place])) if length else convert(row[place])
        ends, capacity = np.empty(len(rows), np.int64), len(rows) * self._values * _USUAL_BYTES_A_VALUE
        while True:
            data, progress = np.empty(capacity, np.uint8), np.array([0, capacity, 0, 0])
            _encode(rows, len(rows), self._kinds, self._lengths, len(self._kinds), None, data, progress, ends)
            size, _, overflowed, _ = progress.tolist()
            if overflowed:
                raise ValueError("a whole number in a dump doesn't fit 64 bits")
            if size <= capacity:
                return data.data[:size], ends.tolist()
            capacity = size


def _length(field: Field) -> int:
    if field.type.is_collection:
        return _LIST if field.type.is_list else _MAP
    return field.length or 0


def _converter(type: Type) -> Callable[[Any], Any] | None:
    """Returns the function that makes a value ready for the kernel, or None if it is ready."""
    if type.is_list:
        return partial(_counted_items, _converter(type.item))
    return {Type.RATIONAL: _in_lowest_terms, Type.DECIMAL: _digits, Type.MAP: _counted_entries}.get(type)


def _counted_items(convert: Callable[[Any], Any] | None, items: Any) -> Any:
    return None if items is None else [len(items), *(map(convert, items) if convert else items)]


def _counted_entries(entries: Any) -> Any:
    return None if entries is None else [len(entries), *chain.from_iterable(entries.items())]


def _digits(number: Any) -> str | None:
    return None if number is None else format(number, "f")


def _in_lowest_terms(pair: Any) -> tuple[int, int] | None:
    return None if pair is None else Fraction(*pair).as_integer_ratio()


@kernel
def _encode(
    rows: Object, count: int, kinds: Ints, lengths: Ints, width: int, null: Object, data: Bytes, at: Ints, ends: Ints
) -> None:
    """Past the capacity it writes nothing, and only counts the bytes that it would need."""
    for n in range(count):
        row = PySequence_GetItem(rows, n)
        for column in range(width):
            if not lengths[column]:
                _put_item(row, column, kinds[column], null, data, at)
            elif lengths[column] < 0:
                items = PySequence_GetItem(row, column)
                _put_long(0 if items == null else 1, data, at)
                if items != null:
                    _put_collection(items, lengths[column] == _MAP, kinds[column], null, data, at)
                Py_DecRef(items)
            else:
                items = PySequence_GetItem(row, column)
                _put_long(lengths[column], data, at)
                for place in range(lengths[column]):
                    if not PyErr_Occurred():
                        _put_item(items, place, kinds[column], null, data, at)
                _put_long(0, data, at)
                Py_DecRef(items)
            if PyErr_Occurred():
                Py_DecRef(row)
                return
        Py_DecRef(row)
        ends[n] = at[_END]


def _put_collection(items: Object, is_map: bool, kind: int, null: Object, data: Bytes, at: Ints) -> None:
    first = PySequence_GetItem(items, 0)
    count = PyLong_AsLongLongAndOverflow(first, at + _RESULT)
    Py_DecRef(first)
    if count:
        _put_long(count, data, at)
    for place in range(1, 1 + (2 * count if is_map else count)):
        if PyErr_Occurred():
            return
        if is_map and place & 1:
            key = PySequence_GetItem(items, place)
            _put_value(key, _STRING, data, at)
            Py_DecRef(key)
        else:
            _put_item(items, place, kind, null, data, at)
    _put_long(0, data, at)


def _put_item(items: Object, place: int, kind: int, null: Object, data: Bytes, at: Ints) -> None:
    value = PySequence_GetItem(items, place)
    if not value:
        return
    if kind != _REQUIRED_LONG:
        _put_long(0 if value == null else 1, data, at)
    if kind == _REQUIRED_LONG or value != null:
        _put_value(value, kind, data, at)
    Py_DecRef(value)


def _put_value(value: Object, kind: int, data: Bytes, at: Ints) -> None:
    if kind == _DOUBLE:
        bits = word_of(PyFloat_AsDouble(value))
        for byte in range(8):
            _put_byte(bits >> 8 * byte & 0xFF, data, at)
    elif kind == _BOOLEAN:
        _put_byte(1 if PyObject_IsTrue(value) else 0, data, at)
    elif kind == _STRING:
        text = PyUnicode_AsUTF8AndSize(value, at + _RESULT)
        if text:
            size = at[_RESULT]
            _put_long(size, data, at)
            if at[_END] + size <= at[_CAPACITY]:
                copy_bytes(data + at[_END], text, size)
            at[_END] += size
    elif kind == _RATIONAL:
        for place in range(2):
            part = PySequence_GetItem(value, place)
            _put_whole(part, data, at)
            Py_DecRef(part)
    else:
        _put_whole(value, data, at)


def _put_whole(value: Object, data: Bytes, at: Ints) -> None:
    at[_RESULT] = 0
    _put_long(PyLong_AsLongLongAndOverflow(value, at + _RESULT), data, at)
    at[_OVERFLOWED] |= at[_RESULT]


def _put_long(number: int, data: Bytes, at: Ints) -> None:
    """Avro zig-zags a number, and writes it seven bits at a time."""
    bits = (number << 1) ^ (number >> 63)
    while bits & ~0x7F:
        _put_byte(bits & 0x7F | 0x80, data, at)
        bits = bits >> 7 & 0x01FF_FFFF_FFFF_FFFF
    _put_byte(bits, data, at)


def _put_byte(byte: int, data: Bytes, at: Ints) -> None:
    if at[_END] < at[_CAPACITY]:
        data[at[_END]] = byte
    at[_END] += 1
