"""MEDIAN, the trends and the aggregates of two columns, worked out afresh from a list of `Sample`s.

A sample's time is in microseconds. For two columns its value is a pair.
"""

import math
from fractions import Fraction
from itertools import pairwise


def median(samples):
    ranked = sorted(Fraction(sample.value) for sample in samples)
    return float(ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2 if ranked else None


def ewma(samples, half_life):
    latest = max((sample.time for sample in samples), default=0)
    weights = [Fraction(0.5 ** ((latest - sample.time) / half_life)) for sample in samples]
    total = sum(weight * Fraction(sample.value) for weight, sample in zip(weights, samples, strict=True))
    return float(total / sum(weights)) if samples else None


def _line(samples):
    """The least-squares slope per second and the value in 1970, exactly, or None if all have one time."""
    n, xs, ys = len(samples), [Fraction(s.time, 10**6) for s in samples], [Fraction(s.value) for s in samples]
    if not (spread := n * sum(x * x for x in xs) - sum(xs) ** 2):
        return None
    rise = (n * sum(x * y for x, y in zip(xs, ys, strict=True)) - sum(xs) * sum(ys)) / spread
    return rise, (sum(ys) - rise * sum(xs)) / n


def slope(samples):
    return (line := _line(samples)) and float(line[0])


def predict(samples, seconds):
    if (line := _line(samples)) is None:
        return None
    return float(line[1] + line[0] * (Fraction(max(sample.time for sample in samples), 10**6) + seconds))


def changes(samples):
    """The samples are in order of time."""
    return sum(a.value != b.value for a, b in pairwise(samples)) if samples else None


def arg(extreme, samples):
    """`extreme` is `min` or `max`. The first of the samples wins a tie."""
    return extreme(samples, key=lambda sample: sample.value[1]).value[0] if samples else None


def histogram_quantile(share, samples):
    """Follows the description of `histogram_quantile` in Prometheus's manual, for a share above 0."""
    bounds = sorted({float(sample.value[0]) for sample in samples})
    if len(bounds) < 2 or bounds[-1] != math.inf:
        return None
    sums = [sum(Fraction(count) for le, count in (s.value for s in samples) if float(le) == bound) for bound in bounds]
    counts = [max(sums[: n + 1]) for n in range(len(sums))]
    if not counts[-1]:
        return None
    rank = Fraction(share) * counts[-1]
    n = next(n for n, count in enumerate(counts) if count >= rank)
    if bounds[n] == math.inf:
        return bounds[-2]
    if n == 0 and bounds[0] <= 0:
        return bounds[0]
    start, below = (bounds[n - 1], counts[n - 1]) if n else (0, 0)
    return start + (bounds[n] - start) * float((rank - below) / (counts[n] - below))
