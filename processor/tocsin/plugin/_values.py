"""The types of a plan, and how their values are held in Python."""

import builtins
import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tocsin.plugin._time import TIME_MAX, TIME_MIN, format_time, parse_time

WHOLE_MIN = -(2**63)
WHOLE_MAX = 2**63 - 1

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


class Type(Enum):
    """A value is None, or an int (whole; TIMESTAMP, in microseconds), a float, a bool or a str."""

    BYTE = "BYTE"
    INTEGER = "INTEGER"
    UINT = "UINT"
    BIGINT = "BIGINT"
    FLOAT = "FLOAT"
    DOUBLE = "DOUBLE"
    BOOLEAN = "BOOLEAN"
    STRING = "STRING"
    TIMESTAMP = "TIMESTAMP"

    def __init__(self, name: str) -> None:
        self.is_whole = name in ("BYTE", "INTEGER", "UINT", "BIGINT")
        self.is_float = name in ("FLOAT", "DOUBLE")
        self.is_number = self.is_whole or self.is_float

    @property
    def widest(self) -> "Type":
        """The type that this one computes in."""
        return Type.BIGINT if self.is_whole else Type.DOUBLE if self.is_float else self


_EXACT = {Type.BOOLEAN: bool, Type.STRING: str}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: Type


def from_text(text: str, type: Type) -> Any:
    """Read a value as people write it. Raises ValueError, with the reason."""
    if type is Type.STRING:
        return text
    text = text.strip()
    if type is Type.TIMESTAMP:
        return parse_time(text)
    if type is Type.BOOLEAN:
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"{quote(text)} is not true or false")
        return _BOOLEANS[text.lower()]
    try:
        if "_" in text:  # Python would read 1_000.
            raise ValueError
        number = int(text) if type.is_whole and text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"{quote(text)} is not a number") from None
    return from_number(number, type)


def from_number(number: float, type: Type) -> int | float:
    """Fit a number to a numeric type without loss. Raises ValueError, with the reason."""
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError("the number is not finite")
    if type.is_float:
        try:
            return float(number)
        except OverflowError:
            raise ValueError("the number is not finite") from None
    if number != int(number):
        raise ValueError(f"{number} is not a whole number")
    if not WHOLE_MIN <= number <= WHOLE_MAX:
        raise ValueError("the number doesn't fit in 64 bits")
    return int(number)


def check_value(value: Any, type: Type) -> Any:
    """The value, if a field of the type can hold it. Raises ValueError."""
    if value is None or builtins.type(value) is _EXACT.get(type):
        return value
    if builtins.type(value) is int and type is Type.TIMESTAMP and TIME_MIN <= value <= TIME_MAX:
        return value
    if builtins.type(value) in (int, float) and type.is_number:
        return from_number(value, type)
    raise ValueError(f"{quote(repr(value))} is not a {type.name}")


def to_json(value: Any, type: Type) -> Any:
    """The value as Tocsin writes it in JSON."""
    return format_time(value) if type is Type.TIMESTAMP and value is not None else value


def quote(text: str) -> str:
    """Users' text, made short and harmless for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
