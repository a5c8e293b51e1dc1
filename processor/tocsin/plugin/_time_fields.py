"""This module reads one value of a TIMESTAMP field, by the field's UNIT, FORMAT and ZONE.

A time with no offset comes out as a *local time*, if the field has a ZONE or its FORMAT has no year. See `LOCAL`.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache

from tocsin.plugin._digits import NOT_READ, iso_time
from tocsin.plugin._time import (
    DAY,
    LOCAL,
    NUMBER,
    SPREADSHEET,
    TIME_MAX,
    DateInDigits,
    epoch_time,
    from_datetime,
    guessed_epoch_time,
    in_range,
    parse_moment,
    to_datetime,
)
from tocsin.plugin._time_formats import format_steps, formatted_time, lacks_year
from tocsin.plugin._values import Field, Type, quote
from tocsin.plugin._zones import abbreviated, time_zone

UNITS = {"d": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
"""These are the nanoseconds in each UNIT."""


def local_mark(field: Field) -> int:
    """Returns what is added to the field's times that have no offset: LOCAL, or 0 if they are simply UTC."""
    return LOCAL if field.zone or (field.format and lacks_year(field.format)) else 0


def count_mark(field: Field) -> int:
    """Returns the same for its counts since 1970. A count of days is a date, and so has no offset."""
    return local_mark(field) if field.counts_local or field.unit == DAY * 1000 else 0


def read_time(field: Field, value: str | int | Decimal | date, day_first: bool | None = None) -> int:
    """Returns the field's time for a text, a number, a date or a datetime. Raises ValueError, with the reason."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return from_datetime(moment) + (0 if moment.tzinfo else local_mark(field))
    if field.format:
        return _by_format(field, field.format, value)
    if isinstance(value, str) and not NUMBER.fullmatch(value := value.strip()):
        return read_time(field, parse_moment(value, day_first, field.zone))
    number = Decimal(value) if isinstance(value, str) else value
    try:
        return epoch_time(number, field.unit) + count_mark(field) if field.unit else guessed_epoch_time(number)
    except DateInDigits as error:
        raise DateInDigits(value, error.format, field.name) from None


@lru_cache(maxsize=256)
def time_parser(spelling: str | None, zone: str | None) -> Callable[[str | int | Decimal], int]:
    """Returns a function that reads a time as a field does. The spelling is that field's UNIT or FORMAT.

    Both raise ValueError, with the reason. A local time in the repeated hour is read as the first pass.
    """
    unit = UNITS.get(spelling.lower()) if spelling else None
    field = Field("it", Type.TIMESTAMP, unit=unit, format=None if unit else spelling, zone=zone)
    if field.format is not None:
        if "%" not in field.format and field.format != SPREADSHEET:
            raise ValueError(f"write a format such as '%Y-%m-%d %H:%M:%S', or one of the units {', '.join(UNITS)}")
        if lacks_year(field.format):
            raise ValueError("the format has no year")

    def parse(value: str | int | Decimal) -> int:
        found = read_time(field, value)
        if zone is None or found <= TIME_MAX:
            return found
        return from_datetime(to_datetime(found - LOCAL).replace(tzinfo=time_zone(zone)))

    return parse


def _by_format(field: Field, pattern: str, value: str | int | Decimal) -> int:
    spellings = [value.strip(), value] if isinstance(value, str) else _spellings(value)
    for text in (spelling.encode(errors="replace") for spelling in spellings):
        clock, offset, name = formatted_time(format_steps(pattern), text, len(text))
        if clock == NOT_READ:
            continue
        if offset != NOT_READ:
            return in_range(clock - offset)
        if name == NOT_READ:
            return in_range(clock) + local_mark(field)
        abbreviation = re.split(rb"[^A-Za-z]", text[name:])[0].decode()
        return from_datetime(abbreviated(to_datetime(clock).replace(tzinfo=None), abbreviation, field.zone))
    if spellings[0].endswith("Z"):  # This is how `feed` and INTO TOPIC write every time.
        with suppress(UnicodeError):
            if (written := iso_time(text := spellings[0].encode(), len(text), 0)) != NOT_READ:
                return written
    wanted = "a spreadsheet's day number" if pattern == SPREADSHEET else f"a time in the format {pattern!r}"
    raise ValueError(f"{quote(spellings[0])} is not {wanted}")


def _spellings(number: int | Decimal) -> list[str]:
    """Returns the texts that a number may have been. It may have lost a leading zero, or gained a point as a float."""
    if not 0 <= number < 10**20:
        return [str(Decimal(number))]
    texts = [str(number), *([str(int(number))] if number == int(number) else [])]
    return [*texts, "0" + texts[-1]]
