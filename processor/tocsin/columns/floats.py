"""A narrow float is read as the double of its shortest decimal, so that a 32-bit 0.99 is not above 0.99.

The result is that of printing the float and parsing the text, which takes many times as long.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from tocsin.columns.flat import Array
from tocsin.kernels import Bytes, Floats, kernel
from tocsin.kernels.cpython import PyMem_Free, PyMem_Realloc
from tocsin.kernels.primitives import external, view, word_of

_LAST_EXACT_POWER = 22
"""A double holds the powers of ten up to this one exactly."""
_ZERO, _E, _MINUS, _PLUS = b"0e-+"


def shortest_float(value: float) -> float:
    """Takes a 32-bit float that was widened bit for bit, as `struct` and most libraries return it."""
    return float(_shorten_one.raw(value))


def shortest_floats(values: Array) -> Array:
    """Returns a new array of doubles for one of 16-bit or 32-bit floats, or of 32-bit floats that were widened."""
    if values.dtype == np.float16:
        return np.asarray(_halves()[values.view(np.uint16)])
    with np.errstate(invalid="ignore"):  # A signalling NaN is only a NaN here.
        doubles = values.astype(np.float64)
    _shorten_all(doubles, len(doubles))
    return doubles


def shortened(value: float) -> float:
    """Does what `shortest_float` does, within a kernel."""
    size = abs(value)
    if not 0 < size < math.inf:
        return value
    bits = word_of(size)
    exponent = max((bits >> 52) - 1023, -126) - 23
    gap = view(float, exponent + 1023 << 52)
    # Decimals between these bounds round to this float. Below a power of two, floats are twice as dense.
    is_power = bits & (1 << 52) - 1 == 0 and exponent > -149
    low, high = size - gap / (4 if is_power else 2), size + gap / 2
    is_even = int(size / gap) & 1 == 0
    fewest = -exponent * 78913 >> 18  # With this many decimal places, at most one number is within the bounds.
    for places in range(fewest, fewest + 3):
        for attempt in range(2):
            near = _rounded((low + high) / 2 if attempt else size, places)
            if low <= near <= high if is_even else low < near < high:
                return near if value > 0 else -near
    return value


def _rounded(value: float, places: int) -> float:
    """Rounds to a number of decimal places, which may be negative."""
    if abs(places) > _LAST_EXACT_POWER:
        return _parsed(int(np.rint(value * math.pow(10.0, float(places)))), -places)
    power = 1.0
    for _ in range(abs(places)):
        power *= 10
    return float(np.rint(value * power) / power if places >= 0 else np.rint(value / power) * power)


def _parsed(digits: int, exponent: int) -> float:
    """Returns the double nearest to up to ten digits times a power of ten, by way of text."""
    text = view(Bytes, PyMem_Realloc(0, 16))
    if not word_of(text):
        return math.nan
    for place in range(10):
        text[9 - place], digits = _ZERO + digits % 10, digits // 10
    text[10], text[11] = _E, _MINUS if exponent < 0 else _PLUS
    text[12], text[13], text[14] = _ZERO + abs(exponent) // 10, _ZERO + abs(exponent) % 10, 0
    number = PyOS_string_to_double(text, 0, 0)
    PyMem_Free(text)
    return number


@external
def PyOS_string_to_double(text: Any, end: Any, overflow: Any) -> float:
    raise NotImplementedError


@kernel
def _shorten_one(value: float) -> float:
    return shortened(value)


@kernel
def _shorten_all(values: Floats, count: int) -> None:
    for n in range(count):
        values[n] = shortened(values[n])


@cache
def _halves() -> Array:
    """Returns the double for each pattern of 16 bits."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(str).astype(np.float64)
