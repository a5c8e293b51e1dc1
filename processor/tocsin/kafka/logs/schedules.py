"""This module reads the schedule of a recurring silence, such as `Sun 02:00-06:00`, and tells when it holds."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache

from tocsin.plugin import SECOND, quote, time_zone, zone_hint

LONGEST_TEXT = 500
_DAY, _WEEK = 86_400, 7 * 86_400
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SETS = {"day": range(7), "daily": range(7), "weekdays": range(5), "weekends": range(5, 7)}
_WINDOW = re.compile(r"([a-z ,-]*?) ?(?:([0-9]{1,2}:[0-9]{2})-([0-9]{1,2}:[0-9]{2}))?")
_EXAMPLES = "write 'Sun 02:00-06:00', 'Mon-Fri 22:00-06:00', 'Sat,Sun' or 'daily 12:00-13:00'"


class Schedule:
    """A schedule holds whenever the clocks of its zone show a time in one of its weekly windows.

    So a window is shorter on the night that they skip an hour of it, and longer when they repeat one. Times are in
    microseconds since 1970.
    """

    def __init__(self, text: str, zone: str) -> None:
        """Raises ValueError for a mistake in the text, and for an unknown zone."""
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"a schedule has at most {LONGEST_TEXT} characters")
        try:
            self._zone = time_zone(zone)
        except ValueError as error:
            raise ValueError(f"{error}: {zone_hint(zone)}") from None
        self._edges: list[int] = []
        """These are the seconds after Monday's midnight at which windows open and close, in turn."""
        for start, end in sorted(span for part in text.split(";") for span in _spans(part)):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            else:
                self._edges += start, end
        if self._edges == [0, _WEEK]:
            raise ValueError(f"{quote(text)} covers the whole week: {_EXAMPLES}")

    def holds(self, time: int) -> bool:
        return bisect_right(self._edges, self._clock(time // SECOND)[0]) % 2 == 1

    def window(self, time: int) -> tuple[int, int]:
        """Returns the first moment from `time` on at which the schedule holds, and when it stops holding after that."""
        start = time if self.holds(time) else self._next_change(time)
        return start, self._next_change(start)

    def _next_change(self, time: int) -> int:
        second, held = time // SECOND, self.holds(time)
        while self.holds(second * SECOND) == held:
            second = self._next_edge(second)
        return second * SECOND

    def _next_edge(self, second: int) -> int:
        """Returns when the clocks next reach the edge of a window, or else are changed before that."""
        shown, offset = self._clock(second)
        edge = next(edge for edge in (*self._edges, _WEEK) if edge > shown)
        ahead = range(second + 1, second + edge - shown + 1)
        if self._clock(ahead[-1])[1] == offset:
            return ahead[-1]
        return ahead[bisect_left(ahead, True, key=lambda later: self._clock(later)[1] != offset)]

    def _clock(self, second: int) -> tuple[int, timedelta | None]:
        """Returns what the clocks show, as seconds after Monday's midnight, and their offset from UTC."""
        local = datetime.fromtimestamp(second, self._zone)
        return local.weekday() * _DAY + local.hour * 3600 + local.minute * 60 + local.second, local.utcoffset()


schedule_of = lru_cache(2048)(Schedule)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yields a window's start and end on each of its days. One that runs on into Monday comes in two parts."""
    words = re.sub(" ?([,-]) ?", r"\1", " ".join(text.lower().replace("\N{EN DASH}", "-").split()))
    if not words or not (match := _WINDOW.fullmatch(words)):
        raise ValueError(f"{quote(text.strip())} is not a schedule: {_EXAMPLES}")
    start, end = _time_of_day(match[2] or "00:00"), _time_of_day(match[3] or "24:00")
    if start in (end, _DAY):
        raise ValueError(f"{quote(text.strip())} is empty or a whole day: for whole days, name just the days")
    length = end - start if end > start else end + _DAY - start
    for day in {day for days in (match[1] or "daily").split(",") for day in _days(days)}:
        opens = day * _DAY + start
        yield opens, min(opens + length, _WEEK)
        if opens + length > _WEEK:
            yield 0, opens + length - _WEEK


def _days(text: str) -> range | list[int]:
    if text in _SETS:
        return _SETS[text]
    first, dash, last = text.partition("-")
    start, end = _day(first), _day(last if dash else first)
    return [(start + n) % 7 for n in range((end - start) % 7 + 1)]


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and f"{name}s".startswith(word):
            return number
    raise ValueError(f"{quote(word)} is not a day: {_EXAMPLES}")


def _time_of_day(text: str) -> int:
    hour, minute = map(int, text.split(":"))
    if minute > 59 or (hour, minute) > (24, 0):
        raise ValueError(f"{text} is not a time of day")
    return hour * 3600 + minute * 60
