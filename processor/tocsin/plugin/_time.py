"""These functions read and write times. A time is a whole number of microseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from tocsin.plugin._decimals import WIDE_DECIMALS

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
# After an offset, Go repeats the zone's name, and Java its region.
_ZONE = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<zone>[-+][\d:]+)(?: [-+\w]+| \([\w ]+\))?)?(?P<region>\[[-+\w/]+\])?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_EITHER_WAY = r"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4})"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    _EITHER_WAY,
    _WEEKDAY + r"(?P<day>\d\d?)[-/ ](?P<month>[a-z]{3})[a-z]*[-/ ](?P<year>\d{4})",
    _WEEKDAY + r"(?P<month>[a-z]{3})[a-z]* (?P<day>\d\d?),? (?P<year>\d{4})",
)
_SPELLINGS = (
    *(rf"{date}(?:[ T,:]+{_CLOCK}{_ZONE})?" for date in _DATES),
    rf"{_WEEKDAY}(?P<month>[a-z]{{3}}) +(?P<day>\d\d?) {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
)

TIME_MIN = (datetime.min - _NAIVE_EPOCH) // _MICROSECOND
TIME_MAX = (datetime.max - _NAIVE_EPOCH) // _MICROSECOND


class DayOrMonth(ValueError):
    """A date such as 01/02/2024 could have either the day or the month first."""


def parse_time(text: str, unit: int | None = None, day_first: bool | None = None) -> int:
    """Returns the time in ISO 8601, another usual spelling, or an epoch number. Raises ValueError.

    A time without a zone is UTC. `unit` is as for `epoch_time`. `day_first` says how to read 01/02/2024; without it,
    such a date raises DayOrMonth.
    """
    if _NUMBER.fullmatch(text):
        return epoch_time(Decimal(text), unit)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelt_time(text, day_first)
    return from_datetime(moment)


def _spelt_time(text: str, day_first: bool | None) -> datetime:
    matches = (re.fullmatch(spelling, text, re.IGNORECASE) for spelling in _SPELLINGS)
    match = next(filter(None, matches), None) if len(text) < 100 else None
    if match and not (match["region"] and not match["zone"] and "Z[" not in text):
        parts = match.groupdict()
        if "first" in parts:
            day_first = has_day_first(text) if day_first is None else day_first
            if day_first is None and int(parts["first"]) != int(parts["second"]):
                raise DayOrMonth(f"{text!r} may have the day or the month first: save dates as 2025-03-01")
            parts["day"], parts["month"] = match.group(*("first", "second") if day_first else ("second", "first"))
        month = parts["month"].lower()
        month = str(_MONTHS.index(month) + 1) if month in _MONTHS else month
        hour = int(parts["hour"] or 0)
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
        text_in_iso = f"{parts['year']}-{month:0>2}-{parts['day']:0>2}T{hour:02}{parts['rest'] or ':00'}"
        with suppress(ValueError):
            return datetime.fromisoformat(text_in_iso + (parts["zone"] or ""))
    raise ValueError(f"{text[:40]!r} is not a time: write ISO 8601 (2025-03-01T12:00:00Z) or epoch milliseconds")


def has_day_first(text: str) -> bool | None:
    """Returns whether a date such as 14/03/2024 has its day first, or None if its numbers don't tell."""
    match = re.match(_EITHER_WAY, text)
    if match is None or (int(match["first"]) > 12) == (int(match["second"]) > 12):
        return None
    return int(match["first"]) > 12


def epoch_time(number: int | Decimal, unit: int | None = None) -> int:
    """Returns the time that an epoch number stands for. Raises ValueError outside the years 1 to 9999.

    `unit` is in nanoseconds. Without one, the number counts milliseconds, unless its size shows a date in another unit.
    """
    if not -(10**21) < number < 10**21:
        return _in_range(TIME_MAX + 1)
    if unit is None:
        unit = unit_by_size(abs(int(number)))
    nanoseconds = number * unit if isinstance(number, int) else int(WIDE_DECIMALS.multiply(number, unit))
    return _in_range(nanoseconds // 1000)


def unit_by_size(size: int) -> int:
    """Returns the nanoseconds in the unit that an epoch number of this size is taken to have. Kernels call it too."""
    if size >= 10**17:
        return 1
    if size >= 10**14:
        return 10**3
    return 10**9 if 10**9 <= size < 10**11 else 10**6


def from_datetime(moment: datetime) -> int:
    """Returns the time of a datetime. One without a zone is UTC."""
    return _in_range((moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND)


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


@lru_cache(maxsize=64)  # The flushes of a tumbling window all have the same bounds.
def format_time(time: int) -> str:
    """Returns RFC 3339 text in UTC, with as many decimals as it takes: none, three or six."""
    second, micros = divmod(time, SECOND)
    if not micros:
        return _format_second(second) + "Z"
    decimals = str(SECOND + micros)[1 : 7 if micros % MILLISECOND else 4]
    return f"{_format_second(second)}.{decimals}Z"


@lru_cache(maxsize=256)  # Records that come together are close in time.
def _format_second(second: int) -> str:
    return (_NAIVE_EPOCH + timedelta(0, second)).isoformat()


def format_duration(length: int) -> str:
    """Returns a duration as a plan would write it, such as 5m."""
    units = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
    whole = (f"{length // size}{unit}" for unit, size in units.items() if length % size == 0)
    return next(whole, f"{length / MILLISECOND:g}ms") if length else "0s"


def _in_range(time: int) -> int:
    if not TIME_MIN <= time <= TIME_MAX:
        raise ValueError("the time is outside the years 1 to 9999")
    return time
