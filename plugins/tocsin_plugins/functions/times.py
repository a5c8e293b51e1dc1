"""These functions return the parts of a time, truncate it, spell it or read it, in a time zone."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from operator import attrgetter

from tocsin.plugin import (
    SECOND,
    Function,
    Type,
    from_datetime,
    hookimpl,
    quote,
    time_parser,
    time_zone,
    to_datetime,
    zone_hint,
)
from tocsin_plugins.functions._signatures import TEXT, TIME, fixed
from tocsin_plugins.functions._time_text import bind_to_timestamp, time_writer

_PARTS: dict[str, Callable[[datetime], int]] = {
    **{name: attrgetter(name) for name in ("year", "month", "day", "hour", "minute", "second")},
    "day_of_week": datetime.isoweekday,
}


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, fold=0)


_STARTS: dict[str, Callable[[datetime], datetime]] = {
    "second": lambda moment: moment,
    "minute": lambda moment: moment.replace(second=0),
    "hour": lambda moment: moment.replace(minute=0, second=0),
    "day": _midnight,
    "week": lambda moment: _midnight(moment) - timedelta(days=moment.weekday()),
    "month": lambda moment: _midnight(moment).replace(day=1),
    "quarter": lambda moment: _midnight(moment).replace(month=moment.month - (moment.month - 1) % 3, day=1),
    "year": lambda moment: _midnight(moment).replace(month=1, day=1),
}


def _check_zone(name: str) -> None:
    try:
        time_zone(name)
    except ValueError as error:
        raise ValueError(f"{error}; {zone_hint(name)}") from None


def _local(time: int, zone: str | None) -> datetime:
    return to_datetime(time).astimezone(UTC if zone is None else time_zone(zone))


def _part(read: Callable[[datetime], int], time: int, zone: str | None = None) -> int:
    return _part_of_second(read, time // SECOND, zone)


@lru_cache(maxsize=1024)  # Records come in order of time, so many have the same second.
def _part_of_second(read: Callable[[datetime], int], second: int, zone: str | None) -> int:
    return read(_local(second * SECOND, zone))


def _start_of(unit: str) -> Callable[[datetime], datetime]:
    if (start := _STARTS.get(unit.lower())) is None:
        raise ValueError(f"{quote(unit)} is not one of {', '.join(_STARTS)}")
    return start


def _truncated(unit: str, time: int, zone: str | None = None) -> int:
    return _truncated_second(unit, time // SECOND, zone)


@lru_cache(maxsize=1024)
def _truncated_second(unit: str, second: int, zone: str | None) -> int:
    return from_datetime(_start_of(unit)(_local(second * SECOND, zone)))


def _spelt(time: int, format: str, zone: str | None = None) -> str:
    return _spelt_exactly(time if "%f" in format else time - time % SECOND, format, zone)


@lru_cache(maxsize=1024)
def _spelt_exactly(time: int, format: str, zone: str | None) -> str:
    return time_writer(format)(_local(time, zone))


@hookimpl
def register_functions() -> list[Function]:
    unit, zone = TEXT.checked(_start_of), TEXT.checked(_check_zone)
    functions = [
        fixed(name, Type.INTEGER, partial(_part, read), time=TIME, zone=zone, optional=1)
        for name, read in _PARTS.items()
    ]
    checks = {1: lambda given: time_parser(given[1], None), 2: lambda given: _check_zone(given[2])}
    return [
        *functions,
        fixed("date_trunc", Type.TIMESTAMP, _truncated, unit=unit, time=TIME, zone=zone, optional=1),
        fixed("strftime", Type.STRING, _spelt, time=TIME, format=TEXT.checked(time_writer), zone=zone, optional=1),
        Function("to_timestamp", bind_to_timestamp, takes_decimals=True, literals=checks),
    ]
