"""Windows and totals, worked out afresh each time, in exact arithmetic. Times are in microseconds."""

import math
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from tests.reference.scalars import fit, micros

BY_TIME = ("FIRST", "LAST", "INCREASE", "RATE")


class Sample(NamedTuple):
    time: int
    value: Any


def evaluate(window, samples, latest, newest=None):
    """`samples` has every record's time and operand so far, as they arrived. A time window ends at `latest`.

    When a quiet key is judged again, `newest` is the time of its newest record.
    """
    if window.aggregate == "LAG":
        return samples[-1 - window.width].value if len(samples) > window.width else None
    if isinstance(window.width, timedelta):
        horizon = latest - micros(window.width)
        inside = by_time(sample for sample in samples if sample.time > horizon)
        if not inside and newest is not None and newest <= horizon:
            return of_nothing(window)
        return total(window, inside, by_time(sample for sample in samples if sample.time <= horizon))
    if len(samples) < window.width:
        return None
    if window.aggregate in BY_TIME:
        return total(window, *_newest_values(samples, window.width))
    return total(window, by_time(samples[-window.width :]))


def by_time(samples):
    """The samples that have a value, in order of time, and those of one time as they arrived."""
    return sorted((sample for sample in samples if sample.value is not None), key=lambda sample: sample.time)


def of_nothing(window):
    """The value of an emptied window or an empty period."""
    if window.aggregate in ("COUNT", "SUM", "SUMC", "INCREASE"):
        return 0.0 if window.floats else 0
    return None


def total(window, inside, before=()):
    """Both are as `by_time` gives them. INCREASE and RATE start from the last of the samples `before`."""
    values = [sample.value for sample in inside]
    if window.aggregate == "COUNT":
        return len(set(values) if window.distinct else values)
    if not values:
        return None
    if window.aggregate in ("INCREASE", "RATE"):
        baseline = [sample for sample in before[-1:] if sample.time <= inside[0].time]
        return fit(_growth(window, [*baseline, *inside]))
    return fit(_aggregate(window, values))


def _newest_values(samples, width):
    """The window holds as many values as the last records had, and the oldest by time leave. Gives those too."""
    inside, left, room = [], [], 0
    for n, sample in enumerate(samples):
        room += (sample.value is not None) - (n >= width and samples[n - width].value is not None)
        inside = by_time([*inside, sample])
        if len(inside) > room:
            left.append(inside.pop(0))
    return inside, by_time(left)


def _growth(window, samples):
    if len(samples) < 2:
        return None
    values = [Fraction(sample.value) for sample in samples]
    growth = sum(after - (before if after >= before else 0) for before, after in pairwise(values))
    if window.aggregate == "INCREASE":
        return type(samples[0].value)(growth)
    seconds = Fraction(samples[-1].time - samples[0].time, 10**6)
    return float(growth / seconds) if seconds else None


def _aggregate(window, values):
    match window.aggregate:
        case "MIN":
            return min(values)
        case "MAX":
            return max(values)
        case "FIRST":
            return values[0]
        case "LAST":
            return values[-1]
    exact = [Fraction(value) for value in values]
    match window.aggregate:
        case "SUM" | "SUMC":
            return type(values[0])(sum(exact))
        case "AVG":
            return float(sum(exact) / len(exact))
        case "STDDEV":
            mean = sum(exact) / len(exact)
            return math.sqrt(sum((value - mean) ** 2 for value in exact) / (len(exact) - 1)) if exact[1:] else None
        case "QUANTILE":
            ranked, rank = sorted(exact), Fraction(window.share) * (len(exact) - 1)
            return float(ranked[math.floor(rank)] * (1 - rank % 1) + ranked[math.ceil(rank)] * (rank % 1))
    raise NotImplementedError(window.aggregate)
