"""These functions read and write times. A time is a whole number of microseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from tocsin.plugin._decimals import WIDE_DECIMALS
from tocsin.plugin._zones import abbreviated

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

LOCAL = 2**61
"""This is added to a time that has no offset, to mark it, if the field's ZONE or its year has yet to be applied.

Only decoded columns hold such times. `tocsin.engine.inputs.local_times` settles them before anything else sees them.
"""
SPREADSHEET = "spreadsheet"
"""This is the FORMAT of a spreadsheet's day numbers."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d+)?")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK = r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
# After an offset, Go repeats the zone's name, and Java its region.
_OFFSET = r"(?:UTC|GMT)?(?P<zone>[-+][\d:]+)(?: [-+\w]+| \([\w ]+\))?"
_ZONE = rf" ?(?:(?P<utc>Z|UTC|GMT)|{_OFFSET}|(?P<name>[a-z]{{3,5}}))?(?P<region>\[[-+\w/]+\])?"
_WEEKDAY = rf"(?:(?:{'|'.join(WEEKDAYS)})[a-z]*,? )?"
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


class DateInDigits(ValueError):
    """A number such as 20260302 or 45717 is more likely to spell a date than to count from 1970."""

    def __init__(self, value: object, format: str, field: str | None = None) -> None:
        looks = "a spreadsheet's day number" if format == SPREADSHEET else "a date in digits"
        unit = "us" if format.endswith("%f") else "ms"
        cure = f"declare {field} TIMESTAMP FORMAT '{format}', or UNIT '{unit}' if it does count from 1970"
        super().__init__(f"{str(value)[:40]} looks like {looks}: {cure if field else 'write it as 2025-03-01T12:00Z'}")
        self.format = format


def parse_time(text: str, unit: int | None = None, day_first: bool | None = None) -> int:
    """Returns the time in ISO 8601, another usual spelling, or an epoch number. Raises ValueError.

    A time without a zone is UTC. `unit` is as for `epoch_time`. `day_first` says how to read 01/02/2024; without it,
    such a date raises DayOrMonth.
    """
    if NUMBER.fullmatch(text):
        return epoch_time(Decimal(text), unit) if unit else guessed_epoch_time(Decimal(text))
    return from_datetime(parse_moment(text, day_first))


def parse_moment(text: str, day_first: bool | None = None, zone: str | None = None) -> datetime:
    """Returns a spelt time, which is naive if it has no offset. `zone` tells what an abbreviation such as CET means."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _spelt_time(text, day_first, zone)


def _spelt_time(text: str, day_first: bool | None, zone: str | None) -> datetime:
    moment = None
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
        month = str(MONTHS.index(month) + 1) if month in MONTHS else month
        hour = int(parts["hour"] or 0)
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
        text_in_iso = f"{parts['year']}-{month:0>2}-{parts['day']:0>2}T{hour:02}{parts['rest'] or ':00'}"
        with suppress(ValueError):
            moment = datetime.fromisoformat(text_in_iso + (parts["zone"] or ("Z" if parts["utc"] else "")))
    if match and moment:
        return abbreviated(moment, match["name"], zone) if match["name"] else moment
    cure = "write ISO 8601 (2025-03-01T12:00:00Z) or epoch milliseconds; in a plan, a field can have a FORMAT"
    raise ValueError(f"{text[:40]!r} is not a time: {cure}")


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
        return in_range(TIME_MAX + 1)
    if unit is None:
        unit = unit_by_size(abs(int(number)))
    nanoseconds = number * unit if isinstance(number, int) else int(WIDE_DECIMALS.multiply(number, unit))
    return in_range(nanoseconds // 1000)


def guessed_epoch_time(number: int | Decimal) -> int:
    """Returns the time of an epoch number whose size tells its unit. Raises DateInDigits if it may be no such thing."""
    if 0 < number < 10**17 and (length := date_digits(int(number), number != int(number))):
        pattern = "%Y%m%d%H%M%S%f"[: {8: 6, 12: 10, 14: 12}.get(length)]
        raise DateInDigits(number, SPREADSHEET if length == 5 else pattern)
    return epoch_time(number)


def date_digits(number: int, has_fraction: bool) -> int:
    """Returns how many digits a number has if it looks like a date, and else 0. Kernels call it too.

    Day numbers count from 2000 to 2049, but round hundreds are taken for milliseconds, as tests and simulations write
    them. Dates count from 1900 to 2099, and so does 9999-12-31, which stands for "never". Twelve digits count only from
    1990 to 2059, since they are also milliseconds in 1976. Ten are always seconds: 2026030210 is also a time in 2034.
    """
    if 36_526 <= number < 54_789:
        return 5 if has_fraction or number % 100 else 0
    if 1900 * 10**4 <= number < 2100 * 10**4 or number == 99991231:
        length, digits = 8, number * 10**6
    elif 1990 * 10**8 <= number < 2060 * 10**8:
        length, digits = 12, number * 100
    elif 1900 * 10**10 <= number < 2100 * 10**10 or 99991231 * 10**6 <= number < 10**14:
        length, digits = 14, number
    elif 1900 * 10**13 <= number < 2100 * 10**13 or 99991231 * 10**9 <= number < 10**17:
        length, digits = 17, number // 1000
    else:
        return 0
    is_date = 1 <= digits // 10**8 % 100 <= 12 and 1 <= digits // 10**6 % 100 <= 31
    return length if is_date and digits // 10**4 % 100 < 24 and digits // 100 % 100 < 60 and digits % 100 < 60 else 0


def unit_by_size(size: int) -> int:
    """Returns the nanoseconds in the unit that an epoch number of this size is taken to have. Kernels call it too."""
    if size >= 10**17:
        return 1
    if size >= 10**14:
        return 10**3
    return 10**9 if 10**9 <= size < 10**11 else 10**6


def from_datetime(moment: datetime) -> int:
    """Returns the time of a datetime. One without a zone is UTC."""
    return in_range((moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND)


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


def in_range(time: int) -> int:
    if not TIME_MIN <= time <= TIME_MAX:
        raise ValueError("the time is outside the years 1 to 9999")
    return time
