"""MIN, MAX, AVG and SUM across one record's values."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

from tocsin.language.expressions import Reduction
from tocsin.plugin import Type

_EXTREMES: dict[str, tuple[Any, float]] = {"MIN": (min, math.inf), "MAX": (max, -math.inf)}


class Reducer:
    """Results may be out of range, for the caller to check."""

    def __init__(self, reduction: Reduction) -> None:
        self.of_wholes = reduction.operands[0].type.is_whole
        self.of_floats = reduction.operands[0].type.is_float
        self.of_rationals = reduction.operands[0].type is Type.RATIONAL
        self.adds = reduction.name not in _EXTREMES
        extreme, self.neutral = _EXTREMES.get(reduction.name, (None, 0))
        self.combine: Callable[[Any, Any], Any] = extreme or operator.add
        # sum() rounds floats differently from one Python to the next.
        self._fold: Callable[[Any], Any] = extreme or (_float_sum if self.of_floats else sum)
        self.finish = _finisher(reduction, self.of_rationals)
        # Packing them is the quickest way to see that whole numbers all fit in 64 bits.
        self._pack = struct.Struct(f"{reduction.operands[0].length or 1}q").pack

    def reduce(self, values: Sequence[Any]) -> Any:
        if not self.of_rationals:
            try:
                if (total := self._fold(values)) is not None:
                    return self.finish(total, len(values))
            except TypeError:  # A NULL.
                pass
        present = [Fraction(*v) if self.of_rationals else v for v in values if v is not None]
        return self.finish(self._fold(present), len(present)) if present else None

    def dot(self, left: Sequence[Any], right: Sequence[Any]) -> Any:
        """The same as `reduce` of the products. None if one of them is NULL or doesn't fit."""
        try:
            products = tuple(map(operator.mul, left, right))
            if self.of_wholes:
                self._pack(*products)
        except (TypeError, struct.error):
            return None
        total = self._fold(products)
        return self.finish(total, len(products)) if self.of_wholes or math.isfinite(total) else None


def _float_sum(values: Sequence[float]) -> float:
    try:
        return math.fsum(values)
    except (OverflowError, ValueError):
        return math.inf


def _finisher(reduction: Reduction, of_rationals: bool) -> Callable[[Any, int], Any]:
    mean = reduction.name == "AVG"
    if of_rationals:
        return lambda total, count: (total / count if mean else total).as_integer_ratio()
    if reduction.type is Type.RATIONAL:
        return lambda total, count: (total, count if mean else 1)
    return operator.truediv if mean else lambda total, count: total


class RunningSum:
    """Adds up an `@` window of whole numbers as it moves on by one. They are exact, so subtracting leaves no trace.

    Like `Slider`, it is a cache with nothing to save.
    """

    __slots__ = ("count", "finish", "next_end", "total", "width")

    def __init__(self, reducer: Reducer, width: int) -> None:
        self.finish = reducer.finish
        self.width = width
        self.next_end = self.total = self.count = 0

    def reduce(self, items: list[Any], base: int, end: int) -> Any:
        start = end - self.width
        if base + end != self.next_end or not start:
            present = [value for value in items[start:end] if value is not None]
            self.total, self.count = sum(present), len(present)
        else:
            new, old = items[end - 1], items[start - 1]
            if new is None or old is None:
                self.count += (old is None) - (new is None)
                new, old = new or 0, old or 0
            self.total += new - old
        self.next_end = base + end + 1
        return self.finish(self.total, self.count) if self.count else None


class Slider:
    """Reduces a wide `@` window in constant time, as a two-stack fold over the window's own buffer.

    It splits at a multiple of the width, so its result depends on the window alone. That makes it a
    cache, with nothing to save.
    """

    __slots__ = ("back", "count", "counts", "end", "front", "reducer", "split", "width")

    def __init__(self, reducer: Reducer, width: int) -> None:
        self.reducer = reducer
        self.width = width
        self.split = self.end = -1
        self.front: list[Any] = []
        self.counts: list[int] = []
        self.back: Any = None
        self.count = 0

    def reduce(self, items: list[Any], base: int, end: int) -> Any:
        """`end` counts in `items`, whose first is at position `base`."""
        reducer, width = self.reducer, self.width
        split = (base + end - 1) // width * width
        if split != self.split:
            self._fold_front(items[end - width : split - base])
            self.split = self.end = split
        back, count = self.back, self.count
        for value in items[self.end - base : end]:
            if value is not None:
                back = reducer.combine(back, Fraction(*value) if reducer.of_rationals else value)
                count += 1
        self.back, self.count, self.end = back, count, base + end
        older = split - self.end + width
        count += self.counts[older]
        return reducer.finish(reducer.combine(self.front[older], back), count) if count else None

    def _fold_front(self, values: list[Any]) -> None:
        reducer = self.reducer
        lifted = (
            reducer.neutral if v is None else Fraction(*v) if reducer.of_rationals else v for v in reversed(values)
        )
        self.front = list(accumulate(lifted, reducer.combine, initial=reducer.neutral))
        self.counts = list(accumulate((value is not None for value in reversed(values)), initial=0))
        self.back, self.count = reducer.neutral, 0
