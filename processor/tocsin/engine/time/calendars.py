"""This module finds the bounds of the periods and windows of a GROUP BY ... EVERY. A period goes by its start."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tocsin.engine.time.offsets import stretch_at
from tocsin.language.model.periods import UNITS, Periods
from tocsin.plugin import DAY, TIME_MAX, TIME_MIN

_MONDAY = 4 * DAY


class Calendar:
    """A calendar has periods that begin at multiples of their length in UTC."""

    def __init__(self, periods: Periods) -> None:
        self.periods = periods
        self.origin = _MONDAY if periods.unit == "w" else 0
        self.flushes_with = lru_cache(64)(self._flushes_with)

    def start_of(self, time: int) -> int:
        """Returns the start of the period that holds the time."""
        return time - (time - self.origin) % self.periods.every

    def end_of(self, time: int) -> int:
        """Returns the end of the period that holds the time, which is the start of the next."""
        return self.start_of(time) + self.periods.every

    def earlier(self, start: int, count: int) -> int:
        """Returns the period that lies that many before this one."""
        if self.periods.is_even:
            return start - count * self.periods.every
        for _ in range(count):
            start = self.start_of(start - 1)
        return start

    def first_of(self, start: int) -> int:
        """Returns the first period of the window that ends with this one."""
        return self.earlier(start, self.periods.span - 1)

    def bounds(self, start: int) -> tuple[int, int]:
        """Returns the `window_start` and `window_end` of the window that ends with this period."""
        return max(self.first_of(start), TIME_MIN), min(self.end_of(start), TIME_MAX)

    def time_of(self, flush: Sequence[Any]) -> int:
        """Returns a flush's time, which is the start of its window's last period."""
        return max(self.start_of(flush[1] - 1), TIME_MIN)

    def _flushes_with(self, start: int, earliest: int) -> list[int]:
        """Returns the periods, from the earliest on, whose windows hold the period at `start`."""
        last, found = start, []
        for _ in range(self.periods.span):
            found += [last] if last >= earliest else []
            last = self.end_of(last)
        return found


class _Months(Calendar):
    def start_of(self, time: int) -> int:
        return self._start(time, 0)

    def end_of(self, time: int) -> int:
        return self._start(time, 1)

    def _start(self, time: int, ahead: int) -> int:
        months = self.periods.every // UNITS["mo"]
        month = int(np.array(time, "M8[us]").astype("M8[M]").astype(np.int64))
        return int(np.array((month // months + ahead) * months, "M8[M]").astype("M8[us]").astype(np.int64))


class _Local(Calendar):
    """These periods begin when a zone's clocks show the start of one, or jump over it.

    When the clocks go back they show some times twice. Those begin new periods only if a whole period fits into the
    repeat. So that day has 25 periods of an hour, but is one period of a day even where midnight comes twice.
    """

    def __init__(self, on_the_clock: Calendar, zone: str) -> None:
        super().__init__(on_the_clock.periods)
        self._clock, self._zone = on_the_clock, zone
        self._start, self._end = lru_cache(4096)(self._find_start), lru_cache(4096)(self._find_end)

    def start_of(self, time: int) -> int:
        return self._start(time)

    def end_of(self, time: int) -> int:
        return self._end(time)

    def _find_start(self, time: int) -> int:
        while True:
            since, _, offset = stretch_at(self._zone, time)
            start = self._clock.start_of(time + offset) - offset
            if start >= since:
                shift = self._offset_at(start - DAY) - offset
                if not 0 < shift < self.periods.every or self._offset_at(start - shift) == offset:
                    return start
                time = start - shift
            elif start + offset >= since + self._offset_at(since - 1):
                return since
            else:
                time = since - 1

    def _find_end(self, time: int) -> int:
        while True:
            _, until, offset = stretch_at(self._zone, time)
            time = min(self._clock.end_of(time + offset) - offset, until)
            if self._start(time) == time:
                return time

    def _offset_at(self, time: int) -> int:
        return stretch_at(self._zone, time)[2]


@lru_cache(256)
def calendar_of(periods: Periods) -> Calendar:
    calendar = _Months(periods) if periods.unit == "mo" else Calendar(periods)
    return _Local(calendar, periods.zone) if periods.zone else calendar
