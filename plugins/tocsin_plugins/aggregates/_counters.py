"""This module computes a counter's growth, for INCREASE and RATE. A drop between samples is a reset to zero."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import itemgetter
from typing import Any, NamedTuple

from tocsin.plugin import SECOND
from tocsin_plugins.aggregates._whole_sums import add as add_halves
from tocsin_plugins.aggregates._whole_sums import difference, mean, total

Sample = Sequence[Any]
"""A sample is a time and a value."""

Growth = Sequence[Any]
"""The partial result is the first time and value, the last time and value, and the growth between them.

In a tumbling window, the latest samples follow as they are, so that one which comes out of order can still go between
them.
"""

_SAMPLES_KEPT = 32
_time = itemgetter(0)


class Counting(NamedTuple):
    """The functions of a fold, in the arithmetic of one type."""

    lift: Callable[[Sample], Growth]
    join: Callable[[Growth, Growth], Growth]
    """This merges for a sliding window, whose samples are in order of time."""
    increase: Callable[[Growth, int], Any]
    rate: Callable[[Growth, int], float | None]

    def gather(self, first: Growth, second: Growth) -> Growth:
        """Merges for a tumbling window. Single samples may come in any order, but a stretch of them must be later."""
        if len(second) > 5 and _is_single(second[:5]):  # Its samples stay apart, so that others can go between them.
            return reduce(self.gather, map(self.lift, [second[:2], *second[5:]]), first)
        if not _is_single(second):
            return (*self.join(self.whole(first), second), *second[5:])
        joined, kept, sample = first[:5], list(first[5:]), second[:2]
        if sample[0] < joined[0] and _is_single(joined):
            joined, kept = second, [joined[:2], *kept]
        elif sample[0] < joined[0]:
            joined = self.join(second, joined)
        elif sample[0] >= joined[2]:
            kept.insert(bisect_right(kept, sample[0], key=_time), sample)
        # Any other sample lies among those that were joined. Unless it shows a reset, it changes nothing.
        if len(kept) > _SAMPLES_KEPT:
            joined = self.join(joined, self.lift(kept.pop(0)))
        return (*joined, *kept)

    def last(self, growth: Growth) -> Growth:
        """Returns the partial result of just the latest sample, which is the next window's baseline."""
        return self.lift(growth[-1] if growth[5:] else growth[2:4])

    def whole(self, growth: Growth) -> Growth:
        """Joins the samples that a tumbling window has kept apart."""
        return reduce(self.join, map(self.lift, growth[5:]), growth[:5]) if len(growth) > 5 else growth


@cache
def counting(add: Callable[[Any, Any], Any], subtract: Callable[[Any, Any], Any]) -> Counting:
    """Returns the fold's functions for this arithmetic. It is cached, so that each is compiled only once."""

    def lift(sample: Sample) -> Growth:
        time, value = sample
        return time, value, time, value, subtract(value, value)

    def join(older: Growth, newer: Growth) -> Growth:
        step = subtract(newer[1], _start(older[3], newer[1]))
        return older[0], older[1], newer[2], newer[3], add(add(older[4], step), newer[4])

    return Counting(lift, join, _increase, _rate)


def _start(before: Any, after: Any) -> Any:
    """Returns the value from which the counter has grown to `after`."""
    return before if after >= before else 0


def _increase(growth: Growth, count: int) -> Any:
    return growth[4] if count > 1 else None


def _rate(growth: Growth, count: int) -> float | None:
    return _per_second(float(growth[4]), growth)


def _per_second(grown: float, growth: Growth) -> float | None:
    return grown / ((growth[2] - growth[0]) / SECOND) if growth[2] > growth[0] else None


def _is_single(growth: Growth) -> bool:
    return len(growth) == 5 and growth[0] == growth[2] and growth[1] == growth[3] and not growth[4]


def _lift_whole(sample: Sample) -> Growth:
    return sample[0], sample[1], sample[0], sample[1], 0, 0


def _join_wholes(older: Growth, newer: Growth) -> Growth:
    step = difference(newer[1], _start(older[3], newer[1]))
    high, low = add_halves(add_halves((older[4], older[5]), step), (newer[4], newer[5]))
    return older[0], older[1], newer[2], newer[3], high, low


def _whole_increase(growth: Growth, count: int) -> int | None:
    return total((growth[4], growth[5]), count) if count > 1 else None


def _whole_rate(growth: Growth, count: int) -> float | None:
    return _per_second(mean((growth[4], growth[5]), 1), growth)


IN_HALVES = Counting(_lift_whole, _join_wholes, _whole_increase, _whole_rate)
"""This is for a sliding window of whole numbers. Its growth may pass 64 bits, so it is kept in two halves."""
