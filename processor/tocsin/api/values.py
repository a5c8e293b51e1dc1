"""These functions spell Python's values as a plan or a flag would, and raise `UsageError` for those that don't fit.

A string is always put in quotes, or read as one duration, so it can never become part of a plan's code.
"""

import math
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from tocsin.api.argument_types import described
from tocsin.common.errors import UsageError
from tocsin.language.check.conditions import parse_duration
from tocsin.language.model.expressions import Constant
from tocsin.language.syntax.tree import Duration
from tocsin.plugin import MILLISECOND, Type, format_duration, format_time, from_datetime

Moment = str | datetime | date | timedelta
"""This is a time, or how long ago."""
Length = str | timedelta

_MOST_ITEMS = 100_000


def moment_text(value: Moment | None, name: str) -> str | None:
    """Returns a time, or how long ago, as `parse_moment` reads it. `name` is the argument's, for the error."""
    match plain := _plain(value):
        case None | str():
            return plain
        case timedelta():
            return _duration(abs(plain))
        case date():
            return _time(plain, name)
    raise UsageError(f'{name} takes a datetime, a timedelta or text such as "7d", and not {described(value)}')


def length_text(value: Length | None, name: str) -> str | None:
    match plain := _plain(value):
        case None | str():
            return plain
        case timedelta():
            return _duration(plain)
    raise UsageError(f'{name} takes a timedelta or text such as "30m", and not {described(value)}')


def literal(value: Any, name: str, written: Constant | Duration) -> str:
    """Returns the literal that gives the LET `name` this value. What the plan has `written` says what kind it takes."""
    type = written.type if isinstance(written, Constant) else None
    if type and type.is_list:
        return f"({', '.join(_scalar(item, f'an item of {name}', type.item) for item in items_of(value, name))})"
    if isinstance(written, Constant):
        return _scalar(value, name, None if written.value is None else type)
    if isinstance(plain := _plain(value), timedelta):
        return _duration(plain)
    if isinstance(plain, str):  # A bare number would turn a window of time into one of records.
        with suppress(ValueError):
            return _duration(timedelta(microseconds=parse_duration(plain)))
    raise UsageError(f'{name} takes a timedelta or text such as "30m", and not {described(value)}')


def items_of(values: Any, name: str) -> list[Any]:
    """Returns the items of a list, a range, an array or the like. Those of a set are put in a fixed order."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(_plain(values), Iterable):
        raise UsageError(f"{name} takes a list of values, and not {described(values)}")
    if len(items := list(islice(values, _MOST_ITEMS + 1))) > _MOST_ITEMS:
        raise UsageError(f"{name} has over {_MOST_ITEMS:,} values")
    return sorted(items, key=str) if isinstance(values, AbstractSet) else items


def _scalar(value: Any, name: str, type: Type | None) -> str:
    plain = _plain(value)
    if isinstance(plain, date):
        plain = _time(plain, name)
    if type and not _fits(plain, type):
        kind = (
            "a number" if type.is_number else {Type.STRING: "text", Type.BOOLEAN: "True or False"}.get(type, "a time")
        )
        raise UsageError(f"{name} takes {kind}, and not {described(value)}")
    match plain:
        case None:
            return "NULL"
        case bool():
            return str(plain).upper()
        case str():
            return "'" + plain.replace("'", "''") + "'"
        case timedelta():
            return _duration(plain)
        case Integral():
            return str(int(plain))
        case Decimal() if plain.is_finite():
            return str(plain)
        case Real() if math.isfinite(plain):
            return repr(float(plain))
    kinds = "a finite number" if type else "a finite number, text, a bool, a timedelta or a datetime"
    raise UsageError(f"{name} takes {kinds}, and not {described(value)}")


def _fits(plain: Any, type: Type) -> bool:
    if plain is None:
        return type is not Type.STRING
    if type.is_number:
        return isinstance(plain, Real | Decimal) and not isinstance(plain, bool)
    return isinstance(plain, bool if type is Type.BOOLEAN else str)


def _plain(value: Any) -> Any:
    """Returns a NumPy scalar as Python's own value. A float keeps the digits that it is shown with."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.datetime64 | np.timedelta64):
        return math.nan if np.isnat(value) else value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, datetime) and value != value:  # This is pandas' NaT.
        return math.nan
    return value.item() if isinstance(value, np.generic) else value


def _duration(length: timedelta) -> str:
    micros = abs(length) // timedelta(microseconds=1)
    exact = f"{Decimal(micros) / MILLISECOND:f}ms" if length.microseconds else format_duration(micros)
    return f"-{exact}" if length < timedelta() else exact


def _time(moment: date, name: str) -> str:
    if not isinstance(moment, datetime):
        return format_time(from_datetime(datetime(moment.year, moment.month, moment.day)))
    if moment.utcoffset() is None:  # It may be in UTC, or come from `datetime.now()`.
        raise UsageError(
            f"{name} takes a time with a zone, and {moment} has none: use .replace(tzinfo=UTC) or the like"
        )
    return format_time(from_datetime(moment))
