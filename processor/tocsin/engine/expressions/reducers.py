"""This module computes MIN, MAX, AVG and SUM across one record's values."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

from tocsin.language.model.expressions import Reduction
from tocsin.plugin import Type

_EXTREMES: dict[str, tuple[Any, float]] = {"MIN": (min, math.inf), "MAX": (max, -math.inf)}


class Reducer:
    """A reducer computes one such function, and skips NULLs. The caller checks whether the result is in range."""

    def __init__(self, reduction: Reduction) -> None:
        self.of_floats = reduction.operands[0].type.is_float
        self.of_rationals = reduction.operands[0].type is Type.RATIONAL
        extreme, self.neutral = _EXTREMES.get(reduction.name, (None, 0))
        self.combine: Callable[[Any, Any], Any] = extreme or operator.add
        # sum() rounds floats differently from one Python to the next.
        self._fold: Callable[[Any], Any] = extreme or (_float_sum if self.of_floats else sum)
        self.finish = _finisher(reduction, self.of_rationals)

    def reduce(self, values: Sequence[Any]) -> Any:
        if not self.of_rationals:
            try:
                if (total := self._fold(values)) is not None:
                    return self.finish(total, len(values))
            except TypeError:  # A NULL.
                pass
        present = [Fraction(*v) if self.of_rationals else v for v in values if v is not None]
        return self.finish(self._fold(present), len(present)) if present else None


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


class Slider:
    """A slider reduces a wide `@` window in constant time, as a two-stack fold over the window's own buffer.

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

    def reduce(self, end: int, newest: Any, read: Callable[[int, int], list[Any]]) -> Any:
        """Reduces the window that stops before the position `end`. `read` returns the values between two positions."""
        reducer, width = self.reducer, self.width
        split = (end - 1) // width * width
        if split != self.split:
            self._fold_front(read(end - width, split))
            self.split = self.end = split
        back, count = self.back, self.count
        added = [newest] if end == self.end + 1 else read(self.end, end)
        for value in added:
            if value is not None:
                back = reducer.combine(back, Fraction(*value) if reducer.of_rationals else value)
                count += 1
        self.back, self.count, self.end = back, count, end
        older = split - self.end + width
        count += self.counts[older]
        return reducer.finish(reducer.combine(self.front[older], back), count) if count else None

    def _fold_front(self, values: list[Any]) -> None:
        reducer = self.reducer
        if reducer.of_rationals:
            values = [None if value is None else Fraction(*value) for value in values]
        lifted = (reducer.neutral if value is None else value for value in reversed(values))
        self.front = list(accumulate(lifted, reducer.combine, initial=reducer.neutral))
        self.counts = list(accumulate((value is not None for value in reversed(values)), initial=0))
        self.back, self.count = reducer.neutral, 0
