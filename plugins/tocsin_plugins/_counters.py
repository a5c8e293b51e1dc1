"""The growth of a counter, for INCREASE and RATE. A drop from one sample to the next is a reset to zero."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import Any

from tocsin.plugin import SECOND

Sample = Sequence[Any]
"""A time and a value."""

Growth = Sequence[Any]
"""The first time and value, the last time and value, and the growth between them.

In a period, the latest samples follow as they are, so that one which comes out of order can still go between them.
"""

_SAMPLES_KEPT = 32
_time = itemgetter(0)


@dataclass(frozen=True)
class Counting:
    """The parts of a fold, in the arithmetic of one type."""

    add: Callable[[Any, Any], Any]
    subtract: Callable[[Any, Any], Any]

    def lift(self, sample: Sample) -> Growth:
        time, value = sample
        return time, value, time, value, self.subtract(value, value)

    def join(self, older: Growth, newer: Growth) -> Growth:
        """In a window, whose samples are in order of time."""
        before, after = older[3], newer[1]
        step = self.subtract(after, before) if after >= before else after
        return older[0], older[1], newer[2], newer[3], self.add(self.add(older[4], step), newer[4])

    def gather(self, first: Growth, second: Growth) -> Growth:
        """In a period, whose samples come one at a time and in any order. One of the two is a single sample."""
        if not _is_single(second):
            return (*self.join(first, second), *second[5:])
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
        return self.lift(growth[-1] if growth[5:] else growth[2:4])

    def increase(self, growth: Growth, count: int) -> Any:
        return self._whole(growth)[4] if count > 1 else None

    def rate(self, growth: Growth, count: int) -> float | None:
        first, _, last, _, grown = self._whole(growth)
        return float(grown) / ((last - first) / SECOND) if last > first else None

    def _whole(self, growth: Growth) -> Growth:
        return reduce(self.join, map(self.lift, growth[5:]), growth[:5]) if len(growth) > 5 else growth


def _is_single(growth: Growth) -> bool:
    return len(growth) == 5 and growth[0] == growth[2] and growth[1] == growth[3] and not growth[4]
