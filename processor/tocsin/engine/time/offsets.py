"""This module has a time zone's changes of offset as arrays, which NumPy and kernels can search."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache

import numpy as np

from tocsin.columns.flat import Array
from tocsin.plugin import DAY, SECOND, TIME_MAX, TIME_MIN, time_zone, to_datetime

_SPAN_BITS = 45
"""Changes are looked for in spans of this many bits of time, which is 407 days."""
_MARGIN = 4 * DAY


class Offsets:
    """The offsets of one zone, for some stretches of time. An offset is what its clocks are ahead of UTC."""

    def __init__(self, changes: list[tuple[int, int]]) -> None:
        self.starts, self.offsets = (np.array(column, np.int64) for column in zip(*changes, strict=True))
        """Each offset holds from its start until the next. The first start is before all the stretches."""
        before = np.append(self.offsets[0], self.offsets[:-1])
        self.shifts = before - self.offsets
        """The clocks go back by this much at each start, or forward if it is negative."""
        self._first_passes = self.starts + np.maximum(before, self.offsets)
        self._second_passes = self.starts + np.minimum(before, self.offsets)

    def readings(self, clocks: Array) -> tuple[Array, Array]:
        """Returns the earliest and the latest time at which the clocks showed each of these local times.

        A local time that was skipped is read by the offset before the change, as a clock that missed it would mean it.
        """
        first = clocks - self.offsets[self._first_passes.searchsorted(clocks, "right") - 1]
        second = clocks - self.offsets[self._second_passes.searchsorted(clocks, "right") - 1]
        return first, np.maximum(first, second)


def offsets_around(zone: str, times: Array) -> Offsets:
    """Returns the zone's offsets for a few days around each of these times, of which there is at least one."""
    first, last = (int(times.min()) - _MARGIN) >> _SPAN_BITS, (int(times.max()) + _MARGIN) >> _SPAN_BITS
    if last - first <= 1:
        return _offsets(zone, tuple(range(first, last + 1)))
    return _offsets(zone, tuple(np.union1d((times - _MARGIN) >> _SPAN_BITS, (times + _MARGIN) >> _SPAN_BITS).tolist()))


def stretch_at(zone: str, time: int) -> tuple[int, int, int]:
    """Returns the start and the end of a stretch around the time in which the clocks don't change, and its offset."""
    span = time >> _SPAN_BITS
    changes = _changes(zone, span)
    after = bisect_right(changes, time, key=lambda change: change[0])
    start, offset = changes[after - 1]
    return start, changes[after][0] if after < len(changes) else (span + 1) << _SPAN_BITS, offset


@lru_cache(maxsize=64)
def _offsets(zone: str, spans: tuple[int, ...]) -> Offsets:
    return Offsets([change for span in spans for change in _changes(zone, span)])


@lru_cache(maxsize=16_384)
def _changes(zone: str, span: int) -> list[tuple[int, int]]:
    return list(_probed(zone, span << _SPAN_BITS, (span + 1) << _SPAN_BITS))


def _probed(zone: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yields the offset at the start, and then each change. `zoneinfo` lists none, so they are found by bisection."""
    rules = time_zone(zone)

    def offset_at(time: int) -> int:
        moment = to_datetime(min(max(time, TIME_MIN + DAY), TIME_MAX - DAY)).astimezone(rules)
        return (moment.utcoffset() or timedelta()) // timedelta(seconds=1) * SECOND

    yield start, (offset := offset_at(start))
    for low in range(start, end, 2 * DAY):  # No zone has changed twice in two days.
        if offset_at(high := min(low + 2 * DAY, end - 1)) != offset:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset_at(middle) == offset else (low, middle)
            yield high, (offset := offset_at(high))
