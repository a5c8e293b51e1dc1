"""This module has HISTOGRAM and TOPK, the aggregates of a GROUP BY that return an array."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from tocsin.plugin import Aggregate, Operands, Over, Sketch, Tally, Type, hookimpl

MOST_BOUNDS = MOST_VALUES = 100
_COUNTERS = 1000


class _Histogram:
    """A count of the values in each bucket. It serves both as a Tally's bag and as a Sketch's summary."""

    def __init__(self, bounds: Sequence[float], saved: list[int] | None = None) -> None:
        self._bounds = bounds
        self._counts = saved or [0] * (len(bounds) + 1)

    def add(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1

    def remove(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] -= 1

    def result(self) -> list[int]:
        return list(self._counts)

    save = result


class _Commonest:
    """The commonest values. The counts are exact, or with at most `most` counters they are a Misra-Gries summary."""

    def __init__(self, wanted: int, most: int | None = None, saved: list[Any] | None = None) -> None:
        self._wanted, self._most = wanted, most
        self._counts = Counter(dict(saved or ()))

    def add(self, value: Any) -> None:
        self._counts[value] += 1
        if self._most and len(self._counts) > self._most:
            self._counts = Counter({value: count - 1 for value, count in self._counts.items() if count > 1})

    def remove(self, value: Any) -> None:
        self._counts[value] -= 1
        if not self._counts[value]:
            del self._counts[value]

    def result(self) -> list[Any]:
        top = heapq.nsmallest(self._wanted, self._counts, key=lambda value: (-self._counts[value], value))
        return top + [None] * (self._wanted - len(top))

    def save(self) -> list[Any]:
        return list(self._counts.items())


def _histogram(operands: Operands) -> Tally | Sketch:
    bounds = operands.constants
    if operands.distinct or operands.type is None or not operands.type.is_number:
        raise TypeError("write HISTOGRAM(number, bound, ...)")
    if not 0 < len(bounds) <= MOST_BOUNDS or any(type(bound) not in (int, float) for bound in bounds):
        raise TypeError(f"after the value, it takes 1 to {MOST_BOUNDS} numbers as the bounds of its buckets")
    if any(low >= high for low, high in pairwise(bounds)):
        raise TypeError("its bounds must rise")
    kind = Sketch if operands.over is Over.PERIOD else Tally
    return kind(Type.BIGINT, partial(_Histogram, bounds), len(bounds) + 1)


def _topk(operands: Operands) -> Tally | Sketch:
    if operands.distinct or operands.type is None or [type(value) for value in operands.constants] != [int]:
        raise TypeError("write TOPK(value, how many)")
    wanted = operands.constants[0]
    if not 0 < wanted <= MOST_VALUES:
        raise TypeError(f"it gives 1 to {MOST_VALUES} values")
    if operands.over is Over.PERIOD:
        return Sketch(operands.type, partial(_Commonest, wanted, _COUNTERS), wanted)
    return Tally(operands.type, partial(_Commonest, wanted), wanted)


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [Aggregate("HISTOGRAM", _histogram), Aggregate("TOPK", _topk, takes_decimals=True)]
