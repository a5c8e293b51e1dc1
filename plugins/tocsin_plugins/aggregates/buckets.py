"""This module has HISTOGRAM_QUANTILE, which estimates a quantile from buckets in the way that Prometheus does."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from tocsin.plugin import Aggregate, Fold, Operands, Over, Tally, Type, hookimpl
from tocsin_plugins.aggregates._operands import is_share

Buckets = dict[float, float] | None
"""A group's partial result has each upper bound with the sum of its counts. It is None past `MOST_BUCKETS`."""
_BoundOf = Callable[[Any], float | None]

MOST_BUCKETS = 1000
_INFINITE = 1e308
"""A plan's numbers are finite, so a bound this large stands for +Inf."""
_ROUNDING = 2e-12
"""Like Prometheus, this takes a count as equal to the one before if it is larger by less than this share."""


@lru_cache(maxsize=4096)
def _bound_of_text(text: str | None) -> float | None:
    """Returns None for text that spells no number, as in the series of a histogram's sum and count."""
    try:
        bound = float(text or "")
    except ValueError:
        return None
    return None if math.isnan(bound) else _bound_of_number(bound)


def _bound_of_number(bound: float | None) -> float:
    """Takes NULL as +Inf, since that is what a field of numbers makes of '+Inf'."""
    return math.inf if bound is None or bound >= _INFINITE else float(bound)


def _lift(bound_of: _BoundOf, bucket: Sequence[Any]) -> Buckets:
    return {} if (bound := bound_of(bucket[0])) is None else {bound: float(bucket[1])}


def _add(older: Buckets, newer: Buckets) -> Buckets:
    if older is None or newer is None:
        return None
    counts, fewer = (older.copy(), newer) if len(older) > len(newer) else (newer.copy(), older)
    for bound, count in fewer.items():
        counts[bound] = counts.get(bound, 0.0) + count
    return counts if len(counts) <= MOST_BUCKETS else None


def _finish(share: float, buckets: Buckets, _: int) -> float | None:
    if buckets is None:
        return math.nan
    bounds = sorted(buckets)
    return _quantile(share, bounds, [buckets[bound] for bound in bounds])


class _Histogram:
    """The buckets of a sliding window, in order. Their sums are exact, so a count that leaves has left no trace."""

    def __init__(self, share: float, bound_of: _BoundOf) -> None:
        self._share, self._bound_of = share, bound_of
        self._bounds: list[float] = []
        self._counts: list[float] = []
        self._sums: list[list[int]] = []
        """Each has the number of a bucket's records, and their sum as a numerator and a power of two under it."""

    def add(self, bucket: Sequence[Any], sign: int = 1) -> None:
        if (bound := self._bound_of(bucket[0])) is None:
            return
        bounds = self._bounds
        place = bisect_left(bounds, bound)
        if place == len(bounds) or bounds[place] != bound:
            bounds.insert(place, bound)
            self._counts.insert(place, 0.0)
            self._sums.insert(place, [0, 0, 1])
        total = self._sums[place]
        total[0] += sign
        if not total[0]:
            del bounds[place], self._counts[place], self._sums[place]
            return
        above, below = bucket[1].as_integer_ratio()
        if below > total[2]:
            total[1:] = total[1] * (below // total[2]), below
        total[1] += sign * above * (total[2] // below)
        try:
            self._counts[place] = total[1] / total[2]
        except OverflowError:
            self._counts[place] = math.inf if total[1] > 0 else -math.inf

    def remove(self, bucket: Sequence[Any]) -> None:
        self.add(bucket, -1)

    def result(self) -> float | None:
        return _quantile(self._share, self._bounds, self._counts)


def _quantile(share: float, bounds: Sequence[float], counts: Sequence[float]) -> float | None:
    """Returns NaN if these are not a histogram's buckets. That is NULL too, but the run's summary counts it."""
    if len(bounds) < 2:
        return None
    if len(bounds) > MOST_BUCKETS or bounds[-1] != math.inf:
        return math.nan
    # A count may be below the one before it if a scrape has come only in part. It is raised to that.
    highest = counts[0]
    counts = [highest := count if count - highest > _ROUNDING * highest else highest for count in counts]
    if highest <= 0:
        return None
    if highest == math.inf:
        return math.nan
    rank, last = share * highest, len(counts) - 1
    place = bisect_left(counts, rank, 0, last)
    if place == last:
        return bounds[-2]
    if place == 0 and bounds[0] <= 0:
        return bounds[0]
    start, below = (bounds[place - 1], counts[place - 1]) if place else (0.0, 0.0)
    inside = counts[place] - below
    return start + (bounds[place] - start) * ((rank - below) / inside) if inside else None


def _bind(operands: Operands) -> Fold | Tally:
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
    bound_of: _BoundOf = _bound_of_number if operands.type.is_number else _bound_of_text
    if operands.over is Over.WINDOW:
        return Tally(Type.DOUBLE, partial(_Histogram, share, bound_of))
    return Fold(Type.DOUBLE, _add, partial(_lift, bound_of), partial(_finish, share))


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [Aggregate("HISTOGRAM_QUANTILE", _bind, values=(1, 2), nullable=(1,))]
