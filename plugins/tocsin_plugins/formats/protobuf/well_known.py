"""This module reads the messages that stand for one value, such as a time or a decimal."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from google.protobuf.descriptor import Descriptor

from tocsin.plugin import SECOND, TIME_MAX, TIME_MIN, WIDE_DECIMALS, to_datetime, unscaled_decimal

TIMESTAMP, DURATION, DATE = "google.protobuf.Timestamp", "google.protobuf.Duration", "google.type.Date"
CONFLUENT_DECIMAL, GOOGLE_DECIMAL = "confluent.type.Decimal", "google.type.Decimal"
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
WRAPPERS = frozenset(f"google.protobuf.{kind}Value" for kind in _WRAPPED)

Members = dict[str, Any]


def _timestamp(members: Members) -> Any:
    time = members["seconds"] * SECOND + members["nanos"] // 1000
    if TIME_MIN <= time <= TIME_MAX and 0 <= members["nanos"] < 10**9:
        return to_datetime(time)
    return f"{members['seconds']} s and {members['nanos']} ns"


def _duration(members: Members) -> Decimal:
    return WIDE_DECIMALS.divide(members["seconds"] * 10**9 + members["nanos"], 10**9)


def _json_value(members: Members) -> Any:
    if "null_value" in members:
        return None
    value = next(iter(members.values()), None)
    return int(value) if type(value) is float and value.is_integer() and abs(value) <= 2**53 else value


_VALUES: dict[str, Callable[[Members], Any]] = {
    TIMESTAMP: _timestamp,
    DURATION: _duration,
    DATE: lambda members: date(members["year"], members["month"], members["day"]),
    CONFLUENT_DECIMAL: lambda members: unscaled_decimal(members["value"], members["scale"]),
    "google.protobuf.Struct": lambda members: members["fields"],
    "google.protobuf.ListValue": lambda members: members["values"],
    "google.protobuf.Value": _json_value,
} | dict.fromkeys((*WRAPPERS, GOOGLE_DECIMAL), lambda members: members["value"])


def is_one_value(message: Descriptor) -> bool:
    return message.full_name in _VALUES


def one_value(message: Descriptor, members: Members) -> Any:
    """Returns the value that a message stands for. One that is none, such as a date with no year, stays an object."""
    try:
        return _VALUES[message.full_name](members)
    except (ValueError, LookupError, TypeError):  # A registry's schema may define these names in its own way.
        return members
