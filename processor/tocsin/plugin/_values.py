"""This module defines the types of a plan, and how their values are held in Python."""

import builtins
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

from tocsin.plugin._collections import check_count
from tocsin.plugin._decimals import WIDE_DECIMALS, exact_decimal, fit_decimal
from tocsin.plugin._numpy import without_numpy
from tocsin.plugin._paths import Path
from tocsin.plugin._time import TIME_MAX, TIME_MIN, format_time, from_datetime, parse_time

WHOLE_MIN = -(2**63)
WHOLE_MAX = 2**63 - 1
LONGEST_STRING = 2**24
"""A STRING that a plan computes has at most this many characters."""

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_FRACTION = re.compile(r"[-+]?\d{1,20}/0*[1-9]\d{0,19}")


class NotANumber(ValueError):
    """A text doesn't spell a number at all."""


class Type(Enum):
    """This is the type of a field or an expression. A value is None, or an int, a float, a Decimal, a bool or a str.

    A TIMESTAMP is an int of microseconds. A RATIONAL is a numerator and a denominator above zero, as a
    tuple or a list, and need not be in its lowest terms.

    A list, such as STRING[], is a Python list of any length, and a MAP is a dict from str to str. Either may be None,
    and so may its items. They are shared between records, so they must never be changed.
    """

    BYTE = "BYTE"
    INTEGER = "INTEGER"
    UINT = "UINT"
    BIGINT = "BIGINT"
    RATIONAL = "RATIONAL"
    DECIMAL = "DECIMAL"
    FLOAT = "FLOAT"
    DOUBLE = "DOUBLE"
    BOOLEAN = "BOOLEAN"
    STRING = "STRING"
    TIMESTAMP = "TIMESTAMP"
    BYTE_LIST = "BYTE[]"
    INTEGER_LIST = "INTEGER[]"
    UINT_LIST = "UINT[]"
    BIGINT_LIST = "BIGINT[]"
    RATIONAL_LIST = "RATIONAL[]"
    DECIMAL_LIST = "DECIMAL[]"
    FLOAT_LIST = "FLOAT[]"
    DOUBLE_LIST = "DOUBLE[]"
    BOOLEAN_LIST = "BOOLEAN[]"
    STRING_LIST = "STRING[]"
    TIMESTAMP_LIST = "TIMESTAMP[]"
    MAP = "MAP"

    def __init__(self, name: str) -> None:
        self.is_whole = name in ("BYTE", "INTEGER", "UINT", "BIGINT")
        self.is_float = name in ("FLOAT", "DOUBLE")
        self.is_number = self.is_whole or self.is_float or name in ("RATIONAL", "DECIMAL")
        self.is_list = name.endswith("[]")
        self.is_collection = self.is_list or name == "MAP"

    @property
    def name(self) -> str:
        """Returns the type as a plan spells it. `Type(name)` is the way back."""
        return self._value_

    @property
    def item(self) -> "Type":
        """Returns the type of a list's items or a map's values. Any other type is its own item."""
        if not self.is_collection:
            return self
        return Type(self.name.removesuffix("[]")) if self.is_list else Type.STRING

    @property
    def listed(self) -> "Type":
        """Returns the type of a list of these."""
        return Type(f"{self.name}[]")

    @property
    def widest(self) -> "Type":
        """Returns the type that this one computes in: BIGINT for whole numbers, and DOUBLE for floats."""
        if self.is_whole:
            return Type.BIGINT
        if self.is_list:
            return self.item.widest.listed
        return Type.DOUBLE if self.is_float else self


_EXACT = {Type.BOOLEAN: bool, Type.STRING: str}


@dataclass(frozen=True, slots=True)
class Field:
    """A field describes one value of a record, and where a format finds it in a payload."""

    name: str
    type: Type
    length: int | None = None
    """If this is set, the field is an array: a list of this many items. The items may be NULL, but not the array.

    A list of any length, or a map, has no `length`. Its `type` says what it is.
    """
    size: int | None = None
    """A STRING takes this many bytes in a binary layout."""
    path: Path | None = None
    """This is where the field is in a payload, if not under its name."""
    unit: int | None = None
    """A TIMESTAMP that comes as a number counts units of this many nanoseconds. With None, the number's size tells."""
    base64_scale: int | None = None
    """A DECIMAL that comes as Kafka Connect writes it has this many decimals."""
    format: str | None = None
    """A TIMESTAMP is spelt by this pattern, whether it comes as text or as a number."""
    zone: str | None = None
    """A TIMESTAMP that has no offset is a local time in this zone. With None, it is UTC."""
    counts_local: bool = False
    """A TIMESTAMP's number counts from 1970 on the local clock, and not in UTC."""

    def counting(self, unit: int, is_local: bool = False) -> "Field":
        """Returns the TIMESTAMP field for numbers whose schema gives their unit, which overrules UNIT and FORMAT."""
        return replace(self, unit=unit, format=None, counts_local=is_local)

    @property
    def location(self) -> Path:
        return self.path or Path.of(self.name)

    @property
    def item(self) -> "Field":
        """Returns one item of an array, as a field. Any other field is its own item."""
        return self if self.length is None else replace(self, length=None)

    @property
    def element(self) -> "Field":
        """Returns one item of a list or an array, or one value of a map, as a field."""
        return replace(self, type=self.type.item, length=None)

    @property
    def null(self) -> Any:
        return None if self.length is None else [None] * self.length

    @property
    def json_spelling(self) -> Callable[[Any], Any] | None:
        """Returns the function that `to_json` applies to a value that isn't NULL, or None if it applies none."""
        if self.type not in _SPELT:
            return None
        spell = _SPELLERS[_SPELT.index(self.type) % len(_SPELLERS)]
        if self.length is None and not self.type.is_list:
            return spell
        return lambda items: [None if v is None else spell(v) for v in items]

    @property
    def type_name(self) -> str:
        return f"{self.type.name}[{n}]" if (n := self.length or self.size) else self.type.name


def scalar_from_text(text: str, type: Type) -> Any:
    """Does the work of `from_text` for a type that is no list or map."""
    if type is Type.STRING:
        return text
    text = text.strip()
    if type is Type.TIMESTAMP:
        return parse_time(text)
    if type is Type.BOOLEAN:
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"{quote(text)} is not true or false")
        return _BOOLEANS[text.lower()]
    if "/" in text and _FRACTION.fullmatch(text):
        return from_number(Fraction(text), type)
    try:
        if "_" in text:  # Python would read 1_000.
            raise ValueError
        if type.is_float:
            number: float | Decimal = float(text)
        else:
            number = int(text) if text.lstrip("+-").isdigit() else Decimal(text, WIDE_DECIMALS)
    except (ValueError, ArithmeticError):
        raise NotANumber(f"{quote(text)} is not a number") from None
    return from_number(number, type)


def from_number(number: float | Fraction | Decimal, type: Type) -> Any:
    """Returns a number as a value of a numeric type. Raises ValueError, with the reason, if it doesn't fit."""
    if isinstance(number, float) and not math.isfinite(number):
        number = Decimal(number)
    if isinstance(number, Decimal):
        if not number.is_finite():
            raise ValueError(f"the number {str(number)[:40]} is not finite")
        # An exponent of millions would take minutes to write out.
        if math.isinf(near := float(number)) or (number and not near and not type.is_float):
            raise ValueError("the number is out of range")
        number = number if number or type is Type.DECIMAL else 0
    if type is Type.DECIMAL:
        if isinstance(number, Fraction):
            return fit_decimal(WIDE_DECIMALS.divide(*number.as_integer_ratio()))
        return exact_decimal(Decimal(repr(number) if isinstance(number, float) else number))
    if type.is_float:
        try:
            return float(number)
        except OverflowError:
            raise ValueError("the number is not finite") from None
    if type is Type.RATIONAL:
        exact = Fraction(str(number))  # 0.1 is a tenth, as it was written.
        return from_number(exact.numerator, Type.BIGINT), from_number(exact.denominator, Type.BIGINT)
    if number != int(number):
        raise ValueError(f"{str(number)[:40]} is not a whole number")
    if not WHOLE_MIN <= number <= WHOLE_MAX:
        raise ValueError("the number doesn't fit in 64 bits")
    return int(number)


def check_value(value: Any, type: Type) -> Any:
    """Returns a Python value in the form in which a field of this type holds it. Raises ValueError if it can't."""
    found = builtins.type(value)
    if value is None or found is _EXACT.get(type):
        return value
    if found is int and type is Type.TIMESTAMP and TIME_MIN <= value <= TIME_MAX:
        return value
    if found in (int, float, Decimal) and type.is_number:
        return from_number(value, type)
    if found is str and type is Type.DECIMAL:  # As `to_json` writes a long one.
        return scalar_from_text(value, type)
    if found in (tuple, list) and len(value) == 2 and type.is_number and all(isinstance(n, int) for n in value):
        if not value[1]:
            raise ValueError("the ratio divides by zero")
        return from_number(Fraction(*value), type)
    if found in (tuple, list) and type.is_list:
        check_count(value)
        item = type.item
        return [check_value(each, item) for each in value]
    if found is dict and type is Type.MAP and None not in value:
        check_count(value)
        return {check_value(key, Type.STRING): check_value(each, Type.STRING) for key, each in value.items()}
    if (plain := without_numpy(value)) is not value:
        is_time = type is Type.TIMESTAMP and isinstance(plain, datetime)
        return from_datetime(plain) if is_time else check_value(plain, type)
    raise ValueError(f"{quote(repr(value))} is not a {type.name}")


def to_json(fields: Sequence[Field], record: Sequence[Any]) -> dict[str, Any]:
    """Returns a record as Tocsin writes it in JSON."""
    shown = {}
    for field, value in zip(fields, record, strict=True):
        spell = field.json_spelling if field.type in _SPELT and value is not None else None
        shown[field.name] = spell(value) if spell else value
    return shown


def _as_number(rational: Any) -> float:
    numerator, denominator = rational
    number: float = numerator / denominator if numerator % denominator else numerator // denominator
    return number


def _as_plain(number: Decimal) -> Any:
    """Returns a number if a float spells the decimal exactly, and else text."""
    near = float(number)
    if Decimal(repr(near)) != number:
        return format(number, "f")
    return int(number) if number.as_tuple().exponent == 0 and abs(near) <= 2**53 else near


# Not a dict, since an enum's hash is computed in Python.
_SPELT = Type.TIMESTAMP, Type.RATIONAL, Type.DECIMAL, Type.TIMESTAMP_LIST, Type.RATIONAL_LIST, Type.DECIMAL_LIST
_SPELLERS: tuple[Callable[[Any], Any], ...] = format_time, _as_number, _as_plain


def quote(text: str) -> str:
    """Returns a user's text in quotes, shortened and escaped so that it is safe in a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
