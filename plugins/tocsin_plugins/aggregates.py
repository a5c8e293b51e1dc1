"""The built-in aggregates, of windows and of groups."""

import math
import operator
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.plugin import SECOND, WIDE_DECIMALS, Aggregate, Fold, Operands, Over, Sketch, Tally, Type, hookimpl
from tocsin_plugins._sketches import DistinctSketch, QuantileSketch

Moments = tuple[int, float, float]  # Count, mean, and the sum of squared distances from the mean.
Growth = tuple[int, Any, int, Any, Any]  # First time and value, last time and value, growth between.


def _value(operands: Operands, constants: int = 0) -> Type:
    if operands.type is None or operands.distinct:
        raise TypeError("only COUNT takes * or DISTINCT")
    if len(operands.constants) != constants:
        raise TypeError(f"it takes {'two arguments' if constants else 'one argument'} before the colon")
    return operands.type


def _number(operands: Operands, constants: int = 0) -> Type:
    type = _value(operands, constants)
    if not type.is_number:
        raise TypeError(f"it takes a number, not a {type.name}")
    return type.widest


def _older(older: Any, newer: Any) -> Any:
    return older


def _newer(older: Any, newer: Any) -> Any:
    return newer


def _merge_moments(older: Moments, newer: Moments) -> Moments:
    count = older[0] + newer[0]
    gap = newer[1] - older[1]
    share = newer[0] / count
    return count, older[1] + gap * share, older[2] + newer[2] + gap * gap * older[0] * share


def _stddev(operands: Operands) -> Fold:
    _number(operands)
    return Fold(
        Type.DOUBLE,
        _merge_moments,
        lift=lambda value: (1, value, 0.0),
        finish=lambda moments, count: math.sqrt(moments[2] / (count - 1)) if count > 1 else None,
    )


def _merge_growth(older: Growth, newer: Growth) -> Growth:
    before, after = older[3], newer[1]
    step = after - before if after >= before else after
    return older[0], older[1], newer[2], newer[3], older[4] + step + newer[4]


def _lift_growth(sample: tuple[int, Any]) -> Growth:
    time, value = sample
    return time, value, time, value, value - value


def _increase(operands: Operands) -> Fold:
    return Fold(_number(operands), _merge_growth, _lift_growth, lambda growth, _: growth[4], timed=True)


def _rate(operands: Operands) -> Fold:
    def per_second(growth: Growth, count: int) -> float | None:
        elapsed = growth[2] - growth[0]
        return growth[4] / (elapsed / SECOND) if elapsed else None

    _number(operands)
    return Fold(Type.DOUBLE, _merge_growth, _lift_growth, per_second, timed=True)


def _exactly(operands: Operands, combine: Callable[[Any, Any], Any], mean: bool = False) -> Fold | None:
    """The fold with a RATIONAL result, where one is due."""
    if _value(operands) is Type.RATIONAL:
        return Fold(
            Type.RATIONAL,
            combine,
            lambda ratio: Fraction(*ratio),
            lambda total, count: (total / count if mean else total).as_integer_ratio(),
        )
    if operands.exact and _value(operands).is_whole:
        return Fold(Type.RATIONAL, combine, finish=lambda total, count: (total, count if mean else 1))
    return None


def _computed_type(operands: Operands) -> Type:
    return Type.FLOAT if operands.exact and operands.type is Type.FLOAT else _number(operands)


def _average(operands: Operands) -> Fold:
    type = _computed_type(operands)
    if type is Type.DECIMAL:
        return Fold(type, WIDE_DECIMALS.add, finish=WIDE_DECIMALS.divide)
    inexact = Fold(type if type.is_float else Type.DOUBLE, operator.add, finish=operator.truediv)
    return _exactly(operands, operator.add, mean=True) or inexact


def _sum(operands: Operands) -> Fold:
    if _computed_type(operands) is Type.DECIMAL:
        return Fold(Type.DECIMAL, WIDE_DECIMALS.add)
    return _exactly(operands, operator.add) or Fold(_computed_type(operands), operator.add)


def _extreme(combine: Callable[[Any, Any], Any], operands: Operands) -> Fold:
    return _exactly(operands, combine) or Fold(_value(operands), combine)


class _Distinct:
    def __init__(self) -> None:
        self._counts: Counter[Any] = Counter()

    def add(self, value: Any) -> None:
        self._counts[value] += 1

    def remove(self, value: Any) -> None:
        self._counts[value] -= 1
        if not self._counts[value]:
            del self._counts[value]

    def result(self) -> int:
        return len(self._counts)


class _DistinctRationals(_Distinct):
    def add(self, value: Any) -> None:
        super().add(Fraction(*value))

    def remove(self, value: Any) -> None:
        super().remove(Fraction(*value))


def _count(operands: Operands) -> Fold | Tally | Sketch:
    if operands.constants or (operands.distinct and operands.type is None):
        raise TypeError("write COUNT(x : w), COUNT(* : w) or COUNT(DISTINCT x : w)")
    if operands.distinct and operands.over is Over.PERIOD:
        return Sketch(Type.BIGINT, DistinctSketch)
    if operands.distinct:
        return Tally(Type.BIGINT, _DistinctRationals if operands.type is Type.RATIONAL else _Distinct)
    return Fold(Type.BIGINT, _newer, finish=_newer, empty=0)


class _Quantile:
    def __init__(self, share: float) -> None:
        self._share = share
        self._sorted: list[Any] = []

    def add(self, value: Any) -> None:
        insort(self._sorted, value + 0)  # -0.0 becomes 0.0, so that equal values are the same.

    def remove(self, value: Any) -> None:
        del self._sorted[bisect_left(self._sorted, value)]

    def result(self) -> float | None:
        if not self._sorted:
            return None
        rank = self._share * (len(self._sorted) - 1)
        below, above = self._sorted[math.floor(rank)], self._sorted[math.ceil(rank)]
        return float(below + (above - below) * (rank % 1))


def _quantile(operands: Operands) -> Tally | Sketch:
    _number(operands, constants=1)
    share = operands.constants[0]
    if type(share) not in (int, float) or not 0 <= share <= 1:
        raise TypeError("its second argument is a number from 0 to 1")
    if operands.over is Over.PERIOD:
        return Sketch(Type.DOUBLE, partial(QuantileSketch, share))
    return Tally(Type.DOUBLE, partial(_Quantile, share))


@hookimpl
def register_aggregates() -> list[Aggregate]:
    exact: dict[str, Callable[[Operands], Fold | Tally | Sketch]] = {
        "MIN": partial(_extreme, lambda older, newer: newer if newer < older else older),
        "MAX": partial(_extreme, lambda older, newer: newer if newer > older else older),
        "FIRST": lambda operands: Fold(_value(operands), _older, ordered=True),
        "LAST": lambda operands: Fold(_value(operands), _newer, ordered=True),
        "LAG": lambda operands: Fold(_value(operands), _older, looks_back=True),
        "SUM": _sum,
        "SUMC": _sum,
        "AVG": _average,
        "COUNT": _count,
    }
    return [
        *(Aggregate(name, bind, takes_rationals=True, takes_decimals=True) for name, bind in exact.items()),
        Aggregate("STDDEV", _stddev),
        Aggregate("INCREASE", _increase),
        Aggregate("RATE", _rate),
        Aggregate("QUANTILE", _quantile),
    ]
