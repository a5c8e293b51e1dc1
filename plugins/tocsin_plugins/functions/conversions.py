"""These functions convert between types: to_integer, to_float, to_double, to_decimal and to_string."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.plugin import MILLISECOND, Field, Function, Type, format_time, from_number, from_text, hookimpl, show
from tocsin_plugins.functions._signatures import Bound, check_length, only_argument


def _text_to_integer(text: str) -> int:
    if abs(from_text(text, Type.DOUBLE)) < 0.5:  # Also refuses what is no finite number.
        return 0
    return int(Fraction(text) if "/" in text else Decimal(text))


def _to_integer(types: Sequence[Type]) -> Bound:
    special: dict[Type, Callable[..., int]] = {
        Type.STRING: _text_to_integer,
        Type.TIMESTAMP: lambda time: time // MILLISECOND,
        Type.RATIONAL: lambda ratio: ratio[0] // ratio[1] if ratio[0] >= 0 else -(-ratio[0] // ratio[1]),
    }
    wide = only_argument(types) in (Type.BIGINT, Type.TIMESTAMP)
    return Type.BIGINT if wide else Type.INTEGER, special.get(types[0], int)


def _to_real(result: Type, types: Sequence[Type]) -> Bound:
    special: dict[Type, Callable[..., float]] = {
        Type.STRING: partial(from_text, type=Type.DOUBLE),
        Type.TIMESTAMP: lambda time: time / MILLISECOND,
    }
    return result, special.get(only_argument(types), float)


def _to_decimal(types: Sequence[Type]) -> Bound:
    if not (only_argument(types).is_number or types[0] is Type.STRING):
        raise TypeError("it takes a number or a STRING")
    if types[0] is Type.RATIONAL:
        return Type.DECIMAL, lambda ratio: from_number(Fraction(*ratio), Type.DECIMAL)
    convert: Callable[..., Any] = from_text if types[0] is Type.STRING else from_number
    return Type.DECIMAL, partial(convert, type=Type.DECIMAL)


def _as_json(spell: Callable[[Any], Any] | None, items: Any) -> str:
    check_length(len(text := show(spell(items) if spell else items)))
    return text


def _to_string(types: Sequence[Type]) -> Bound:
    writers: dict[Type, Callable[..., str]] = {
        Type.DOUBLE: "{:.6f}".format,
        Type.RATIONAL: lambda ratio: "{}/{}".format(*Fraction(*ratio).as_integer_ratio()),
        Type.DECIMAL: "{:f}".format,
        Type.BOOLEAN: lambda truth: "true" if truth else "false",
        Type.TIMESTAMP: format_time,
    }
    if len(types) not in (1, 2) or not all(width.is_whole for width in types[1:]):
        raise TypeError("write to_string(x) or to_string(x : length)")
    write = writers.get(types[0].widest, str)
    if types[0].is_collection:
        write = partial(_as_json, Field("", types[0]).json_spelling)
    return Type.STRING, write if len(types) == 1 else lambda value, length: write(value)[: max(length, 0)]


@hookimpl
def register_functions() -> list[Function]:
    return [
        Function("to_integer", _to_integer, takes_rationals=True, takes_decimals=True),
        Function("to_float", partial(_to_real, Type.FLOAT)),
        Function("to_double", partial(_to_real, Type.DOUBLE)),
        Function("to_decimal", _to_decimal, takes_rationals=True, takes_decimals=True),
        Function(
            "to_string", _to_string, takes_width=True, takes_rationals=True, takes_decimals=True, takes_collections=True
        ),
    ]
