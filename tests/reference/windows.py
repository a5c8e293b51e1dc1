"""Windows, worked out afresh for each record, in exact arithmetic."""

import math
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise

from tests.reference.scalars import fit


def evaluate(window, samples):
    """`samples` has the key's latest time and the operand's value for every record so far."""
    if window.aggregate == "LAG":
        return samples[-1 - window.width][1] if len(samples) > window.width else None
    if isinstance(window.width, timedelta):
        horizon = samples[-1][0] - window.width
        inside = [sample for sample in samples if sample[0] > horizon]
    elif len(samples) >= window.width:
        inside = samples[-window.width :]
    else:
        return None
    times = [time for time, value in inside if value is not None]
    values = [value for _, value in inside if value is not None]
    if window.aggregate == "COUNT":
        return len(set(values) if window.distinct else values)
    return fit(_aggregate(window, times, values)) if values else None


def _aggregate(window, times, values):
    match window.aggregate:
        case "MIN":
            return min(values)
        case "MAX":
            return max(values)
        case "FIRST":
            return values[0]
        case "LAST":
            return values[-1]
    same_type = type(values[0])
    exact = [Fraction(value) for value in values]
    match window.aggregate:
        case "SUM" | "SUMC":
            return same_type(sum(exact))
        case "AVG":
            return float(sum(exact) / len(exact))
        case "STDDEV":
            mean = sum(exact) / len(exact)
            return math.sqrt(sum((value - mean) ** 2 for value in exact) / (len(exact) - 1)) if exact[1:] else None
        case "INCREASE":
            return same_type(_growth(exact))
        case "RATE":
            seconds = Fraction((times[-1] - times[0]) // timedelta(microseconds=1), 10**6)
            return float(_growth(exact) / seconds) if seconds else None
        case "QUANTILE":
            ranked, rank = sorted(exact), Fraction(window.share) * (len(exact) - 1)
            return float(ranked[math.floor(rank)] * (1 - rank % 1) + ranked[math.ceil(rank)] * (rank % 1))
    raise NotImplementedError(window.aggregate)


def _growth(values):
    return sum(after - (before if after >= before else 0) for before, after in pairwise(values))
