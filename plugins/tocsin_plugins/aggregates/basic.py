"""This module has the everyday aggregates of one value. `register_aggregates`, at its end, lists them."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from typing import Any

from tocsin.plugin import WIDE_DECIMALS, Aggregate, Fold, Operands, Over, Sketch, Tally, Type, hookimpl
from tocsin_plugins.aggregates import _float_sums, _whole_sums
from tocsin_plugins.aggregates._counters import IN_HALVES, Sample, counting
from tocsin_plugins.aggregates._operands import is_compilable, number_type, value_type
from tocsin_plugins.aggregates._quantiles import median, quantile
from tocsin_plugins.aggregates._sketches import DistinctSketch

Moments = tuple[int, float, float, Any]
"""STDDEV's partial result is the count, the mean, the sum of squared distances from the mean, and the first value.

The mean is measured from that value, so large numbers that lie close together lose no digits as floats.
"""


def _older(older: Any, newer: Any) -> Any:
    return older


def _newer(older: Any, newer: Any) -> Any:
    return newer


def _earlier(first: Sample, second: Sample) -> Sample:
    return second if second[0] < first[0] else first


def _later(first: Sample, second: Sample) -> Sample:
    return first if second[0] < first[0] else second


def _by_time(choose: Callable[[Sample, Sample], Sample], operands: Operands) -> Fold:
    """Binds FIRST or LAST, whose partial result is the chosen time and value."""
    type = value_type(operands)
    return Fold(type, choose, finish=_sampled, timed=True, ordered=True, compiled=is_compilable(type))


def _sampled(sample: Sample, count: int) -> Any:
    return sample[1]


def _least(older: Any, newer: Any) -> Any:
    return newer if newer < older else older


def _most(older: Any, newer: Any) -> Any:
    return newer if newer > older else older


def _nothing(value: Any) -> int:
    return 0


def _lag(operands: Operands) -> Fold:
    """Binds LAG. It keeps NULLs too, and in a kernel only a float has room for one."""
    type = value_type(operands)
    return Fold(type, _older, looks_back=True, compiled=type.is_float)


def _arithmetic(type: Type) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """Returns the functions that add and subtract values of this type."""
    return (WIDE_DECIMALS.add, WIDE_DECIMALS.subtract) if type is Type.DECIMAL else (operator.add, operator.sub)


def _moments(value: Any) -> Moments:
    return 1, 0.0, 0.0, value


@cache
def _merger(subtract: Callable[[Any, Any], Any]) -> Callable[[Moments, Moments], Moments]:
    """Returns the function that merges moments. It is cached, so that each is compiled only once."""

    def merge(older: Moments, newer: Moments) -> Moments:
        count = older[0] + newer[0]
        gap = float(subtract(newer[3], older[3])) + (newer[1] - older[1])
        share = newer[0] / count
        return count, older[1] + gap * share, older[2] + newer[2] + gap * gap * older[0] * share, older[3]

    return merge


def _deviation(moments: Moments, count: int) -> float | None:
    return math.sqrt(moments[2] / (count - 1)) if count > 1 else None


def _whole_gap(a: int, b: int) -> float:
    """Subtracts in halves, since the difference of two whole numbers may not fit in 64 bits."""
    return ((a >> 32) - (b >> 32)) * 2.0**32 + ((a & 0xFFFFFFFF) - (b & 0xFFFFFFFF))


def _stddev(operands: Operands) -> Fold:
    type = number_type(operands)
    merge = _merger(_whole_gap if type.is_whole else _arithmetic(type)[1])
    return Fold(Type.DOUBLE, merge, _moments, _deviation, compiled=is_compilable(type))


def _growth(per_second: bool, operands: Operands) -> Fold:
    """Binds RATE or INCREASE."""
    type = number_type(operands)
    is_tumbling = operands.over is Over.PERIOD
    parts = IN_HALVES if type.is_whole and not is_tumbling else counting(*_arithmetic(type))
    finish = parts.rate if per_second else parts.increase
    return Fold(
        Type.DOUBLE if per_second else type,
        parts.gather if is_tumbling else parts.join,
        parts.lift,
        (lambda growth, count: finish(parts.whole(growth), count)) if is_tumbling else finish,
        timed=True,
        baseline=parts.last,
        zero=None if per_second else _zero(type),
        compiled=is_compilable(type) and not is_tumbling,
    )


def _zero(type: Type) -> Any:
    return 0.0 if type.is_float else {Type.DECIMAL: Decimal(0), Type.RATIONAL: (0, 1)}.get(type, 0)


def _exactly(operands: Operands, combine: Callable[[Any, Any], Any], mean: bool = False) -> Fold | None:
    """Returns the fold with a RATIONAL result if the operands call for one, and otherwise None."""
    type = value_type(operands)
    if type is Type.RATIONAL:
        return Fold(type, combine, _fraction, lambda total, n: (total / n if mean else total).as_integer_ratio())
    if operands.exact and type.is_whole:
        return Fold(Type.RATIONAL, combine, finish=lambda total, n: (total, n if mean else 1))
    return None


def _fraction(ratio: tuple[int, int]) -> Fraction:
    return Fraction(*ratio)


def _computed_type(operands: Operands) -> Type:
    return Type.FLOAT if operands.exact and operands.type is Type.FLOAT else number_type(operands)


def _average(operands: Operands) -> Fold:
    type = _computed_type(operands)
    if type is Type.DECIMAL:
        return Fold(type, WIDE_DECIMALS.add, finish=WIDE_DECIMALS.divide)
    if type.is_float:
        return Fold(type, _float_sums.add, _float_sums.lift, _float_sums.mean, compiled=True)
    whole = Fold(Type.DOUBLE, _whole_sums.add, _whole_sums.lift, _whole_sums.mean, compiled=True)
    return _exactly(operands, operator.add, mean=True) or whole


def _sum(operands: Operands) -> Fold:
    type = _computed_type(operands)
    if type.is_float:
        fold = Fold(type, _float_sums.add, _float_sums.lift, _float_sums.total, compiled=True)
    elif type is Type.DECIMAL:
        fold = Fold(type, WIDE_DECIMALS.add)
    else:
        whole = Fold(type, _whole_sums.add, _whole_sums.lift, _whole_sums.total, compiled=True)
        fold = _exactly(operands, operator.add) or whole
    return replace(fold, zero=_zero(fold.type))


def _extreme(combine: Callable[[Any, Any], Any], operands: Operands) -> Fold:
    """Binds MIN or MAX."""
    type = value_type(operands)
    return _exactly(operands, combine) or Fold(type, combine, compiled=is_compilable(type))


class _Distinct:
    """The exact count of a window's distinct values."""

    def __init__(self) -> None:
        self._counts: dict[Any, int] = {}

    def add(self, value: Any) -> None:
        self._counts[value] = self._counts.get(value, 0) + 1

    def remove(self, value: Any) -> None:
        if (count := self._counts.pop(value)) > 1:
            self._counts[value] = count - 1

    def result(self) -> int:
        return len(self._counts)


class _DistinctRationals(_Distinct):
    """The same for rationals, which come as pairs, and are equal if they reduce to the same fraction."""

    def add(self, value: Any) -> None:
        super().add(Fraction(*value))

    def remove(self, value: Any) -> None:
        super().remove(Fraction(*value))


def _count(operands: Operands) -> Fold | Tally | Sketch:
    if operands.constants or (operands.distinct and operands.type is None):
        raise TypeError("write COUNT(x : w), COUNT(* : w) or COUNT(DISTINCT x : w)")
    if operands.distinct and operands.type and operands.type.is_collection:
        raise TypeError(f"DISTINCT can't take a {operands.type.name}: give it one item, or to_string of the whole")
    if operands.distinct and operands.over is Over.PERIOD:
        return Sketch(Type.BIGINT, DistinctSketch)
    if operands.distinct:
        return Tally(Type.BIGINT, _DistinctRationals if operands.type is Type.RATIONAL else _Distinct)
    return Fold(Type.BIGINT, _newer, _nothing, _newer, empty=0, compiled=True)


@hookimpl
def register_aggregates() -> list[Aggregate]:
    exact: dict[str, Callable[[Operands], Fold | Tally | Sketch]] = {
        "MIN": partial(_extreme, _least),
        "MAX": partial(_extreme, _most),
        "SUM": _sum,
        "SUMC": _sum,
        "AVG": _average,
    }
    of_any_type: dict[str, Callable[[Operands], Fold | Tally | Sketch]] = {
        "FIRST": partial(_by_time, _earlier),
        "LAST": partial(_by_time, _later),
        "LAG": _lag,
        "COUNT": _count,
    }
    exact_aggregate = partial(Aggregate, takes_rationals=True, takes_decimals=True)
    return [
        *(exact_aggregate(name, bind) for name, bind in exact.items()),
        *(exact_aggregate(name, bind, takes_collections=True) for name, bind in of_any_type.items()),
        Aggregate("STDDEV", _stddev, takes_decimals=True),
        Aggregate("INCREASE", partial(_growth, False), takes_decimals=True),
        Aggregate("RATE", partial(_growth, True), takes_decimals=True),
        Aggregate("QUANTILE", quantile),
        Aggregate("MEDIAN", median),
    ]
