"""These functions convert values to numbers and to text. concat and concat_ws also join the texts."""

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


def _writer(type: Type, floats: Callable[[float], str]) -> Callable[[Any], str]:
    if type.is_collection:
        return partial(_as_json, Field("", type).json_spelling)
    writers: dict[Type, Callable[..., str]] = {
        Type.DOUBLE: floats,
        Type.RATIONAL: lambda ratio: "{}/{}".format(*Fraction(*ratio).as_integer_ratio()),
        Type.DECIMAL: "{:f}".format,
        Type.BOOLEAN: lambda truth: "true" if truth else "false",
        Type.TIMESTAMP: format_time,
    }
    return writers.get(type.widest, str)


def _to_string(types: Sequence[Type]) -> Bound:
    if len(types) not in (1, 2) or not all(width.is_whole for width in types[1:]):
        raise TypeError("write to_string(x) or to_string(x : length)")
    write = _writer(types[0], "{:.6f}".format)
    return Type.STRING, write if len(types) == 1 else lambda value, length: write(value)[: max(length, 0)]


def _joined(writers: Sequence[Callable[[Any], str]], separator: str | None, *values: Any) -> str | None:
    if separator is None:
        return None
    texts = [write(value) for write, value in zip(writers, values, strict=True) if value is not None]
    check_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


def _concat(types: Sequence[Type]) -> Bound:
    if not types:
        raise TypeError("it takes one or more values")
    return Type.STRING, partial(_joined, [_writer(type, repr) for type in types], "")


def _concat_with_separator(types: Sequence[Type]) -> Bound:
    if len(types) < 2 or types[0] is not Type.STRING:
        raise TypeError("write concat_ws(separator, value, ...), where the separator is a STRING")
    return Type.STRING, partial(_joined, [_writer(type, repr) for type in types[1:]])


@hookimpl
def register_functions() -> list[Function]:
    return [
        Function("to_integer", _to_integer, takes_rationals=True, takes_decimals=True),
        Function("concat", _concat, takes_null=True, takes_rationals=True, takes_decimals=True),
        Function("concat_ws", _concat_with_separator, takes_null=True, takes_rationals=True, takes_decimals=True),
        Function("to_float", partial(_to_real, Type.FLOAT)),
        Function("to_double", partial(_to_real, Type.DOUBLE)),
        Function("to_decimal", _to_decimal, takes_rationals=True, takes_decimals=True),
        Function(
            "to_string", _to_string, takes_width=True, takes_rationals=True, takes_decimals=True, takes_collections=True
        ),
    ]
