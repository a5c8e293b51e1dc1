"""This module binds QUANTILE and MEDIAN, and has their exact forms. `_sketches.py` has the estimate."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from functools import partial
from typing import Any

from sortedcontainers import SortedList

from tocsin.plugin import Operands, Over, Sketch, Tally, Type
from tocsin_plugins.aggregates._operands import is_share, number_type
from tocsin_plugins.aggregates._sketches import QuantileSketch

LONGEST_LIST = 4096
"""Up to this length, moving a plain list's items costs less than a `SortedList` does, and takes less memory."""
MOST_EXACT = 1000


def _interpolated(share: float, ranked: Sequence[Any]) -> float | None:
    if not (count := len(ranked)):
        return None
    rank = share * (count - 1)
    below, above = ranked[math.floor(rank)], ranked[math.ceil(rank)]
    return float(below + (above - below) * (rank % 1))


class _Quantile:
    """The exact quantile of a window's values, which it keeps sorted. A value costs logarithmic time."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._sorted: Any = []

    def add(self, value: Any) -> None:
        value += 0  # -0.0 becomes 0.0, so that equal values are the same.
        if type(self._sorted) is not list:
            self._sorted.add(value)
        elif len(self._sorted) < LONGEST_LIST:
            insort(self._sorted, value)
        else:
            self._sorted = SortedList([*self._sorted, value])

    def remove(self, value: Any) -> None:
        if type(self._sorted) is list:
            del self._sorted[bisect_left(self._sorted, value)]
        else:
            self._sorted.remove(value)

    def result(self) -> float | None:
        return _interpolated(self._share, self._sorted)


class _Median:
    """A tumbling window's median. It keeps the values while they are few, and then a sketch of them."""

    def __init__(self, saved: list[Any] | None) -> None:
        values, sketch = saved or ([], None)
        self._values: list[Any] = list(values)
        self._sketch = None if sketch is None else QuantileSketch(0.5, sketch)

    def add(self, value: Any) -> None:
        self._values.append(value + 0)
        if self._sketch or len(self._values) > MOST_EXACT:
            self._sketch = self._sketch or QuantileSketch(0.5, None)
            while self._values:
                self._sketch.add(self._values.pop())

    def result(self) -> float | None:
        return self._sketch.result() if self._sketch else _interpolated(0.5, sorted(self._values))

    def save(self) -> list[Any]:
        return [list(self._values), self._sketch and self._sketch.save()]


def quantile(operands: Operands) -> Tally | Sketch:
    number_type(operands, constants=1)
    if not is_share(share := operands.constants[0]):
        raise TypeError("its second argument is a number from 0 to 1")
    if operands.over is Over.PERIOD:
        return Sketch(Type.DOUBLE, partial(QuantileSketch, share))
    return Tally(Type.DOUBLE, partial(_Quantile, share))


def median(operands: Operands) -> Tally | Sketch:
    number_type(operands)
    return Sketch(Type.DOUBLE, _Median) if operands.over is Over.PERIOD else Tally(Type.DOUBLE, partial(_Quantile, 0.5))
