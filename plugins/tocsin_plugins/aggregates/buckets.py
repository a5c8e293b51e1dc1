"""This module has HISTOGRAM_QUANTILE, which estimates a quantile from buckets in the way that Prometheus does."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any

from tocsin.plugin import Aggregate, Fold, Operands, Type, hookimpl
from tocsin_plugins.aggregates._operands import is_share

Buckets = dict[float, float] | None
"""The partial result has each upper bound with the sum of its counts. It is None past `MOST_BUCKETS`."""

MOST_BUCKETS = 1000
_INFINITE = 1e308
"""A plan's numbers are finite, so a bound this large stands for +Inf."""
_ROUNDING = 2e-12
"""Like Prometheus, this takes a count as equal to the one before if it is larger by less than this share."""


def _of_text(bucket: Sequence[Any]) -> Buckets:
    try:
        bound = float(bucket[0])
    except (TypeError, ValueError):  # The series of a histogram's sum and count have no bound.
        return {}
    return {} if math.isnan(bound) else _of_number((bound, bucket[1]))


def _of_number(bucket: Sequence[Any]) -> Buckets:
    """Takes a NULL bound as +Inf, since that is what a field of numbers makes of '+Inf'."""
    bound, count = bucket
    return {math.inf if bound is None or bound >= _INFINITE else float(bound): float(count)}


def _add(older: Buckets, newer: Buckets) -> Buckets:
    if older is None or newer is None:
        return None
    counts, fewer = (older.copy(), newer) if len(older) > len(newer) else (newer.copy(), older)
    for bound, count in fewer.items():
        counts[bound] = counts.get(bound, 0.0) + count
    return counts if len(counts) <= MOST_BUCKETS else None


def _quantile(share: float, buckets: Buckets, _: int) -> float | None:
    """Returns NaN if these are not a histogram's buckets. That is NULL too, but the run's summary counts it."""
    if buckets is None:
        return math.nan
    if len(buckets) < 2:
        return None
    bounds = sorted(buckets)
    if bounds[-1] != math.inf:
        return math.nan
    counts = _rising([buckets[bound] for bound in bounds])
    if counts[-1] <= 0:
        return None
    rank = share * counts[-1]
    place = bisect_left(counts, rank, hi=len(counts) - 1)
    if place == len(counts) - 1:
        return bounds[-2]
    if place == 0 and bounds[0] <= 0:
        return bounds[0]
    start, below = (bounds[place - 1], counts[place - 1]) if place else (0.0, 0.0)
    inside = counts[place] - below
    return start + (bounds[place] - start) * ((rank - below) / inside) if inside else None


def _rising(counts: Sequence[float]) -> list[float]:
    """Returns the counts with none below the one before it, as one may be if a scrape has come only in part."""
    highest = counts[0]
    return [highest := count if count - highest > _ROUNDING * highest else highest for count in counts]


def _bind(operands: Operands) -> Fold:
    if operands.type is None or operands.distinct or len(operands.constants) != 1 or not operands.others:
        raise TypeError("it takes a share, a bucket's bound and its count, as in HISTOGRAM_QUANTILE(0.99, le, n)")
    if not is_share(share := operands.constants[0]):
        raise TypeError("its first argument is a number from 0 to 1")
    if not (operands.type.is_number or operands.type is Type.STRING):
        raise TypeError(f"a bucket's bound is a number or text, not a {operands.type.name}")
    if not operands.others[0].is_number:
        raise TypeError(f"a bucket's count is a number, not a {operands.others[0].name}")
    if operands.has_window:
        raise TypeError(
            "a window in here would mix the counters of all the buckets; "
            "take INCREASE in an earlier SELECT that has le in its key"
        )
    lift = _of_number if operands.type.is_number else _of_text
    return Fold(Type.DOUBLE, _add, lift, partial(_quantile, share))


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [Aggregate("HISTOGRAM_QUANTILE", _bind, values=(1, 2), nullable=(1,))]
