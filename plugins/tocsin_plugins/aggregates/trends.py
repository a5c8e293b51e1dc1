"""This module has the aggregates that follow a value over time: EWMA, SLOPE, PREDICT and CHANGES."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from tocsin.plugin import SECOND, Aggregate, Fold, Operands, Over, Type, hookimpl
from tocsin_plugins.aggregates._counters import Counting, Growth, Sample
from tocsin_plugins.aggregates._operands import is_compilable, number_type, value_type
from tocsin_plugins.aggregates._whole_sums import difference, mean

Weighted = tuple[int, float, float]
"""EWMA's partial result is the latest time, the values' total weight at that time, and their weighted mean."""

Line = tuple[int, Any, int, float, float, float, float, float]
"""A regression's partial result starts with a time and a value as its origin, the latest time, and the count.

Then come the means of the times and of the values, the sum of the times' squared distances from their mean, and the
sum of the products of both distances. The means are measured from the origin, in seconds, so that neither the seconds
since 1970 nor a large value costs any digits.
"""


def _weighted(sample: Sample) -> Weighted:
    return sample[0], 1.0, float(sample[1])


def _blend(half_life: float, first: Weighted, second: Weighted) -> Weighted:
    latest = max(first[0], second[0])
    a = first[1] * 0.5 ** ((latest - first[0]) / half_life)
    b = second[1] * 0.5 ** ((latest - second[0]) / half_life)
    # Starting from the heavier mean, a faded spike costs no digits, and the mean of equal values is that value.
    heavy, light = (first[2], second[2]) if a > b else (second[2], first[2])
    share = min(a, b) / (a + b)
    return latest, a + b, heavy + (light * share - heavy * share)


def _average(weighted: Weighted, count: int) -> float:
    return weighted[2]


def _ewma(operands: Operands) -> Fold:
    if operands.constants:
        raise TypeError("it takes a half-life after a colon, as in EWMA(x : 5m) or EWMA(x : 20)")
    number_type(operands)
    if operands.width is None:
        raise TypeError("it needs a half-life; over a group's flushes, write EWMA(AVG(x) : 5m)")
    blend = partial(_blend, float(operands.width))
    return Fold(Type.DOUBLE, blend, _weighted, _average, timed=True, fades=True, compiled=True)


def _point(sample: Sample) -> Line:
    return sample[0], sample[1], sample[0], 1.0, 0.0, 0.0, 0.0, 0.0


def _whole_gap(a: int, b: int) -> float:
    return mean(difference(a, b), 1)


@cache
def _merger(subtract: Callable[[Any, Any], float]) -> Callable[[Line, Line], Line]:
    """Returns the function that merges lines. It is cached, so that each is compiled only once."""

    def merge(a: Line, b: Line) -> Line:
        count = a[3] + b[3]
        run, rise = (b[0] - a[0]) / SECOND + (b[4] - a[4]), subtract(b[1], a[1]) + (b[5] - a[5])
        share = b[3] / count
        squares, products = a[6] + b[6] + run * run * a[3] * share, a[7] + b[7] + run * rise * a[3] * share
        return a[0], a[1], max(a[2], b[2]), count, a[4] + run * share, a[5] + rise * share, squares, products

    return merge


def _slope_of(line: Line, count: int) -> float | None:
    return line[7] / line[6] if line[6] else None


def _prediction(ahead: float, line: Line, count: int) -> float | None:
    if not line[6]:
        return None
    return float(line[1] + (line[5] + line[7] / line[6] * ((line[2] - line[0]) / SECOND - line[4] + ahead)))


def _regression(type: Type, finish: Callable[[Line, int], float | None]) -> Fold:
    merge = _merger(_whole_gap if type.is_whole else operator.sub)
    return Fold(Type.DOUBLE, merge, _point, finish, timed=True, compiled=True)


def _slope(operands: Operands) -> Fold:
    return _regression(number_type(operands), _slope_of)


def _predict(operands: Operands) -> Fold:
    if [type(ahead) for ahead in operands.constants] not in ([int], [float]):
        raise TypeError("it takes a value and how far to look ahead, as in PREDICT(x, 4h : 1h)")
    return _regression(number_type(operands, constants=1), partial(_prediction, float(operands.constants[0])))


def _unchanged(sample: Sample) -> Growth:
    return sample[0], sample[1], sample[0], sample[1], 0


def _join_changes(older: Growth, newer: Growth) -> Growth:
    return older[0], older[1], newer[2], newer[3], older[4] + (older[3] != newer[1]) + newer[4]


def _changed(changes: Sequence[Any], count: int) -> int:
    return int(changes[4])


def _changes(operands: Operands) -> Fold:
    """Binds CHANGES, which is the growth of a counter that goes up by one at each change."""
    is_compiled = is_compilable(value_type(operands))
    fold = partial(Fold, Type.BIGINT, lift=_unchanged, timed=True, zero=0)
    if operands.over is not Over.PERIOD:
        return fold(_join_changes, finish=_changed, compiled=is_compiled)
    parts = Counting(_unchanged, _join_changes, _changed, _changed)
    return fold(parts.gather, finish=lambda changes, count: _changed(parts.whole(changes), count))


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [
        Aggregate("EWMA", _ewma),
        Aggregate("SLOPE", _slope),
        Aggregate("PREDICT", _predict),
        Aggregate("CHANGES", _changes, takes_decimals=True, takes_collections=True),
    ]
