"""This module has what Kafka Connect and Debezium mean by their types and their change events, in any format."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from tocsin.plugin._time import DAY, HOUR, MINUTE, SECOND, TIME_MAX, TIME_MIN, epoch_time, format_time, to_datetime

WRAPPED_TOMBSTONE = re.compile(
    rb'\s*\{\s*"(schema|payload)"\s*:\s*null\s*,\s*"(?!\1)(schema|payload)"\s*:\s*null\s*\}\s*'
)
"""Connect's JSON converter may write a tombstone like this, and not as a null value."""
LONGEST_WRAPPED_TOMBSTONE = 64

_INFINITY, _MINUS_INFINITY = 9223372036825200000, -9223372036832400000
"""PostgreSQL's driver gives these for its infinite times, and Debezium passes them on whatever the unit."""
_INFINITIES = {"infinity": _INFINITY, "-infinity": _MINUS_INFINITY}
_EXTENDED_TEXTS = ("$oid", "$uuid", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal")
EXTENDED_NAMES = (*_EXTENDED_TEXTS, "$date", "$timestamp", "t")
"""These are the members of MongoDB's extended JSON that are read."""


class Count(int):
    """A count is a whole number whose schema says what it counts. A numeric field reads it as that number."""

    kind: ClassVar[str]
    unit: ClassVar[int]
    """This is in nanoseconds."""
    is_time: ClassVar[bool]
    is_local: ClassVar[bool]
    """This is set for a date, and for a time whose column has no zone."""

    @property
    def time(self) -> int:
        """Returns it as a TIMESTAMP. Raises ValueError."""
        if not self.is_time:
            raise ValueError(f"a {self.kind} is not a TIMESTAMP")
        if self in (_INFINITY, _MINUS_INFINITY):
            return TIME_MAX if self > 0 else TIME_MIN
        return epoch_time(int(self), self.unit)

    @property
    def text(self) -> str:
        """Returns it as a STRING. Raises ValueError."""
        if self.kind == "time of day":  # MySQL's may be negative, or over a day.
            hours, rest = divmod(abs(self) * self.unit // 1000, HOUR)
            decimals = f".{rest % SECOND:06}" if rest % SECOND else ""
            return f"{'-' * (self < 0)}{hours:02}:{rest // MINUTE:02}:{rest % MINUTE // SECOND:02}{decimals}"
        if not self.is_time:
            return str(int(self))
        if self in (_INFINITY, _MINUS_INFINITY):
            return "infinity" if self > 0 else "-infinity"
        return str(to_datetime(self.time).date()) if self.kind == "date" else format_time(self.time)


def _count_of(kind: str, unit: int) -> type[Count]:
    is_local = kind in ("local time", "date")
    members = {"kind": kind, "unit": unit, "is_time": is_local or kind == "time", "is_local": is_local}
    return type("Count", (Count,), members)


COUNTS = {
    f"{package}.{name}": _count_of(kind, unit)
    for package, name, kind, unit in [
        ("org.apache.kafka.connect.data", "Date", "date", DAY * 1000),
        ("org.apache.kafka.connect.data", "Timestamp", "time", 10**6),
        ("org.apache.kafka.connect.data", "Time", "time of day", 10**6),
        ("io.debezium.time", "Date", "date", DAY * 1000),
        ("io.debezium.time", "Timestamp", "local time", 10**6),
        ("io.debezium.time", "MicroTimestamp", "local time", 10**3),
        ("io.debezium.time", "NanoTimestamp", "local time", 1),
        ("io.debezium.time", "Time", "time of day", 10**6),
        ("io.debezium.time", "MicroTime", "time of day", 10**3),
        ("io.debezium.time", "NanoTime", "time of day", 1),
        ("io.debezium.time", "MicroDuration", "duration", 10**3),
        ("io.debezium.time", "NanoDuration", "duration", 1),
        ("io.debezium.time", "Year", "year", 0),
    ]
}
# These two are Avro's own logical types, which fastavro doesn't know.
COUNTS |= {"timestamp-nanos": _count_of("time", 1), "local-timestamp-nanos": _count_of("local time", 1)}
_Milliseconds = COUNTS["org.apache.kafka.connect.data.Timestamp"]


def _counted(count: type[Count], value: Any) -> Any:
    return count(value) if type(value) is int else value


def _spelt_time(value: Any) -> Any:
    return _Milliseconds(_INFINITIES[value]) if type(value) is str and value in _INFINITIES else value


def _spelt_date(value: Any) -> Any:
    return _spelt_time(value.removesuffix("Z")) if type(value) is str else value


CONNECT_TIMES: dict[str, Callable[[Any], Any]] = {name: partial(_counted, count) for name, count in COUNTS.items()} | {
    "io.debezium.time.ZonedTimestamp": _spelt_time,
    "io.debezium.time.IsoTimestamp": _spelt_time,
    "io.debezium.time.IsoDate": _spelt_date,
}
"""For each type's name, this has the function that prepares a value for `converter`. None of them raises."""


def from_extended_json(value: dict[Any, Any]) -> Any:
    """Returns the value that an object of MongoDB's extended JSON stands for, and any other object as it is."""
    if len(value) != 1:
        return value
    match value:
        case {"$date": {"$numberLong": str(digits)}} if re.fullmatch(r"-?[0-9]{1,19}", digits):
            return _Milliseconds(digits)
        case {"$date": int() | str() as time}:
            return _counted(_Milliseconds, time)
        case {"$timestamp": {"t": int(seconds)}}:
            return _Milliseconds(seconds * 1000)
    ((name, text),) = value.items()
    return text if name in _EXTENDED_TEXTS and type(text) is str else value


def is_delete(document: Any) -> bool:
    """Whether a document is Debezium's event for a deleted row, whole or as its unwrapping transform rewrites it.

    Other payloads have an `op` too, so a whole event must have two more of the envelope's members.
    """
    if type(document) is not dict:
        return False
    if document.get("op") == "d" and document.get("after") is None:
        signs = "before" in document, "after" in document, type(document.get("source")) is dict
        if sum(signs) >= 2:
            return True
    deleted = document.get("__deleted")
    return deleted is True or deleted == "true"


DELETE_MARKS = {"op": ("d",), "__deleted": ("true", True)}
"""A delete has one of these values in one of these members. A fast reader leaves such a payload to the general one."""
