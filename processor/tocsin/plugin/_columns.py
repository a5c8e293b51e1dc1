"""This module makes a field's column of the values that a parser returned. It needs NumPy, so it is imported late.

A kernel takes the values that nearly all producers send. It leaves each other one to `converter`, which has the rules.
"""

from decimal import Decimal
from itertools import chain, islice
from types import NoneType
from typing import Any

import numpy as np

from tocsin.columns import Column, Numbers, Texts, as_list
from tocsin.kernels import Bytes, Ints, Object, Struct, address_of, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    PyErr_Clear,
    PyFloat_AsDouble,
    PyFloat_FromString,
    PyList_GetItem,
    PyLong_AsLongLongAndOverflow,
    PyObject_Str,
    PyUnicode_AsUTF8AndSize,
)
from tocsin.kernels.primitives import checked_multiply, view, word_of
from tocsin.plugin._collections import MOST_ITEMS
from tocsin.plugin._decimals import exact_decimals
from tocsin.plugin._digits import NOT_READ, iso_time, whole_and_billionths, whole_number, within_years
from tocsin.plugin._time import TIME_MAX, date_digits, unit_by_size
from tocsin.plugin._time_fields import count_mark, local_mark
from tocsin.plugin._time_formats import format_steps, formatted_time
from tocsin.plugin._values import Field, Type

_WHOLE, _FLOAT, _TIME, _BOOLEAN, _STRING = range(5)
_KINDS = {"BIGINT": _WHOLE, "DOUBLE": _FLOAT, "TIMESTAMP": _TIME, "BOOLEAN": _BOOLEAN, "STRING": _STRING}
_TAKEN, _NULL, _LEFT = 0, 1, 2
_UNIT, _LOCAL_MARK, _COUNT_MARK, _SPELT, _STEPS = 0, 1, 2, 3, 6
"""These are the places in `how`, which says how times are read. From `_SPELT` on, a kernel may spell a number."""
_SPELT_BYTES = 8 * (_STEPS - _SPELT)
_PLAINLY = np.zeros(_STEPS + 1, np.int64)
_PLACE_OF_TYPE = object.__basicsize__ // 8 - 1
"""An object's type is the last word of its header."""


class _Known(Struct):
    """The Python objects and types that the kernel compares values with."""

    none: Object
    true: Object
    false: Object
    whole: Object
    real: Object
    decimal: Object
    text: Object


_KNOWN = _Known(none=None, true=True, false=False, whole=int, real=float, decimal=Decimal, text=str)


def column_of(field: Field, values: list[Any]) -> tuple[Column | None, list[int]]:
    """Returns the column, and the positions in it that are left to `converter`. With no column, all of them are."""
    if field.length is not None or field.base64_scale is not None:
        return None, []
    if field.type.is_collection:
        return _plain_collections(field, values), []
    if (kind := _KINDS.get(field.type.widest.name)) is None:
        return (plain_decimals(values) if field.type is Type.DECIMAL else None), []
    words, states = np.empty(len(values), np.int64), np.empty(len(values), np.uint8)
    how = _how(field) if kind == _TIME else _PLAINLY
    found = _take.raw(values, len(values), kind, address_of(how), _KNOWN.address, address_of(words), address_of(states))
    column: Column = values
    if field.type is not Type.STRING:
        numbers = words.view(np.float64) if kind == _FLOAT else words
        numbers = words.astype(bool) if kind == _BOOLEAN else numbers
        column = Numbers(numbers, states == _NULL if found & _NULL else None)
    return column, (states == _LEFT).nonzero()[0].tolist() if found & _LEFT else []


def _plain_collections(field: Field, values: list[Any]) -> list[Any] | None:
    """Converts the items of all these lists or maps at once. It returns None if any needs a closer look."""
    if not set(map(type, values)) <= {list if field.type.is_list else dict, NoneType}:
        return None
    filled = list(filter(None, values))
    if max(map(len, filled), default=0) > MOST_ITEMS:
        return None
    items = list(chain.from_iterable(filled))
    if field.type is Type.MAP:
        if not set(map(type, items)) <= {str}:
            return None
        items = list(chain.from_iterable(map(dict.values, filled)))
    column, left = column_of(field.element, items)
    if column is None or left:
        return None
    if column is items:
        return values
    rest = iter(as_list(column))
    return [value and list(islice(rest, len(value))) for value in values]


def _how(field: Field) -> Any:
    if not (field.unit or field.zone or field.format):
        return _PLAINLY
    steps = format_steps(field.format) if field.format else (0,)
    return np.array((field.unit or 0, local_mark(field), count_mark(field), 0, 0, 0, *steps), np.int64)


def plain_decimals(values: list[Any]) -> list[Any] | None:
    """Returns the values as decimals, or None unless each of them is NULL or a number that fits."""
    kinds = set(map(type, values))
    present = [value for value in values if value is not None] if NoneType in kinds else values
    kinds.discard(NoneType)
    if not (kinds <= {Decimal, int} or (kinds == {str} and "_" not in "".join(present))):  # Python would read 1_000.
        return None
    try:
        numbers = exact_decimals(present if kinds == {Decimal} else list(map(Decimal, present)))
    except ArithmeticError:
        return None
    if numbers is None or present is values:
        return numbers
    rest = iter(numbers)
    return [None if value is None else next(rest) for value in values]


def plain_wholes(field: Field, column: Numbers | Texts) -> Numbers:
    """Reads a whole number or a time from each of a flat column's int64s or texts. What it can't read is NULL."""
    kind, words = _KINDS[field.type.widest.name], np.empty(len(column), np.int64)
    numbers, texts = (column.values, None) if isinstance(column, Numbers) else (column.offsets, column.data)
    _take_flat(numbers, texts, len(column), kind, _how(field), words)
    nulls = words == NOT_READ if column.nulls is None else (words == NOT_READ) | column.nulls
    return Numbers(words, nulls if nulls.any() else None)


@kernel
def _take_flat(numbers: Ints, texts: Bytes, count: int, kind: int, how: Ints, words: Ints) -> None:
    """Fills `words` from the numbers or, if there are texts, from those. The numbers are then their offsets."""
    for n in range(count):
        if word_of(texts):
            words[n] = _of_digits(texts + numbers[n], numbers[n + 1] - numbers[n], kind, how)
        else:
            words[n] = _of_whole(numbers[n], kind, how)


@kernel
def _take(values: Object, count: int, kind: int, how: Ints, known: _Known, words: Ints, states: Bytes) -> int:
    """Fills in each value's word and state, and returns all the states that occur, as bits."""
    found = last = word = 0
    for n in range(count):
        value = PyList_GetItem(values, n)
        if value != last:  # The items of one message often share a value, which may be long.
            last, word = value, 0 if value == known.none else _word(value, kind, how, known, words + n)
        state = _LEFT if word == NOT_READ else _TAKEN
        state = _NULL if value == known.none else state
        words[n], states[n] = word, state
        found |= state
    return found


def _word(value: Object, kind: int, how: Ints, known: _Known, scratch: Ints) -> int:
    """Returns one value as a machine word, or NOT_READ to leave it to `converter`."""
    found = view(Ints, value)[_PLACE_OF_TYPE]
    if kind == _STRING:
        return 0 if found == known.text else NOT_READ
    if kind == _BOOLEAN:
        if value == known.true:
            return 1
        return 0 if value == known.false else NOT_READ
    if found == known.real:
        return _finite(PyFloat_AsDouble(value)) if kind == _FLOAT else NOT_READ
    if found == known.whole:
        scratch[0] = 0
        number = PyLong_AsLongLongAndOverflow(value, scratch)
        return NOT_READ if scratch[0] else _of_whole(number, kind, how)
    if found != known.text and found != known.decimal:
        return NOT_READ
    spelt = PyObject_Str(value)
    word = _of_text(spelt, kind, how, scratch)
    Py_DecRef(spelt)
    return word


def _of_text(value: Object, kind: int, how: Ints, scratch: Ints) -> int:
    text = view(Bytes, PyUnicode_AsUTF8AndSize(value, scratch) if value else 0)
    if not word_of(text):
        PyErr_Clear()
        return NOT_READ
    return _spelt_float(value, text, scratch[0]) if kind == _FLOAT else _of_digits(text, scratch[0], kind, how)


def _of_digits(text: Bytes, size: int, kind: int, how: Ints) -> int:
    if how[_STEPS]:
        clock, offset, name = formatted_time(how + _STEPS, text, size)
        if clock == NOT_READ or name != NOT_READ or clock > TIME_MAX:
            return NOT_READ
        return clock + how[_LOCAL_MARK] if offset == NOT_READ else within_years(clock - offset)
    number = whole_number(text, size)
    if number != NOT_READ or kind != _TIME:
        return _of_plain_whole(number, kind, how)
    time = iso_time(text, size, how[_LOCAL_MARK])
    if time != NOT_READ:
        return time
    whole, billionths = whole_and_billionths(text, size)
    # A day number's fraction may be past the ninth decimal.
    return NOT_READ if whole == NOT_READ else _epoch_time(whole, billionths, True, how)


def _of_whole(number: int, kind: int, how: Ints) -> int:
    if not how[_STEPS]:
        return _of_plain_whole(number, kind, how)
    text, start = view(Bytes, word_of(how + _SPELT)), _SPELT_BYTES
    while number > 0:
        start -= 1
        text[start], number = 48 + number % 10, number // 10
    return _of_digits(text + start, _SPELT_BYTES - start, kind, how)


def _of_plain_whole(number: int, kind: int, how: Ints) -> int:
    if number == NOT_READ or kind == _WHOLE:
        return number
    return word_of(float(number)) if kind == _FLOAT else _epoch_time(number, 0, False, how)


def _finite(number: float) -> int:
    return word_of(number) if number - number == 0 else NOT_READ


def _spelt_float(value: Object, text: Bytes, size: int) -> int:
    for place in range(size):
        if not (48 <= text[place] <= 57 or 45 <= text[place] <= 46):  # Digits, minus and the point.
            return NOT_READ
    number = PyFloat_FromString(value)
    if not number:
        PyErr_Clear()
        return NOT_READ
    word = _finite(PyFloat_AsDouble(number))
    Py_DecRef(number)
    return word


def _epoch_time(number: int, billionths: int, has_point: bool, how: Ints) -> int:
    if not how[_UNIT] and date_digits(number, has_point):
        return NOT_READ
    unit = how[_UNIT] or unit_by_size(abs(max(number, NOT_READ)))
    if unit == 1:
        time = within_years(number // 1000)
    elif unit > 10**9 and has_point:
        return NOT_READ
    else:
        time, overflows = checked_multiply(number, unit // 1000)
        time = NOT_READ if overflows else within_years(time + billionths * (unit // 1000) // 10**9)
    return NOT_READ if time == NOT_READ else time + how[_COUNT_MARK]
