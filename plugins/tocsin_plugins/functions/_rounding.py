"""These functions round a number, or take a remainder. Each keeps the kind of number that it is given."""

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.plugin import WIDE_DECIMALS, Function, Type
from tocsin_plugins.functions._signatures import Bound, only_number

_MOST_DIGITS = 310
"""No number is as large as ten to this power, so rounding any further to the left changes nothing."""
_ANY_FLOAT = Context(800, ROUND_HALF_UP)
"""This holds all the digits of a float's exact value."""


def _half_away(value: Any) -> int:
    whole: int = math.trunc(value)
    away = 1 if value > 0 else -1
    return whole + away if abs(value - whole) * 2 >= 1 else whole


def _to_whole(code: Callable[[Any], int], rounding: str, types: Sequence[Type]) -> Bound:
    type = only_number(types)
    if type is Type.RATIONAL:
        return type, lambda ratio: (code(Fraction(*ratio)), 1)
    if type is Type.DECIMAL:
        return type, lambda number: number.to_integral_value(rounding)
    return type, (lambda value: float(code(value))) if type.is_float else code


def _round_exactly(value: int | Fraction, digits: int) -> Fraction:
    scale = Fraction(10) ** max(-_MOST_DIGITS, min(digits, _MOST_DIGITS))
    return _half_away(value * scale) / scale


def _round_decimal(number: Decimal, digits: int) -> Decimal:
    if digits >= -int(number.as_tuple().exponent):
        return number
    return number.quantize(Decimal((0, (1,), min(-digits, _MOST_DIGITS))), context=_ANY_FLOAT)


def _round_float(value: float, digits: int) -> float:
    """Rounds a float's exact value. Adding zero turns -0.0 into 0.0."""
    # Python's `round` is quicker, and differs only at an exact half, which is an odd multiple of 2 ** -(digits + 1).
    if 0 <= digits < 60 and value * (2 << digits) % 2 != 1:
        return round(value, digits) + 0.0
    return float(_round_decimal(Decimal(value), digits)) + 0.0


_ROUNDERS: dict[Type, Callable[[Any, int], Any]] = {
    Type.BIGINT: lambda whole, digits: whole if digits >= 0 else int(_round_exactly(whole, digits)),
    Type.DOUBLE: _round_float,
    Type.DECIMAL: _round_decimal,
    Type.RATIONAL: lambda ratio, digits: _round_exactly(Fraction(*ratio), digits).as_integer_ratio(),
}


def _round(types: Sequence[Type]) -> Bound:
    if len(types) not in (1, 2) or not types[0].is_number or not all(type.is_whole for type in types[1:]):
        raise TypeError("write round(x) or round(x, digits), with a number and a whole number of digits")
    if len(types) == 1:
        return _to_whole(_half_away, ROUND_HALF_UP, types)
    return types[0].widest, _ROUNDERS[types[0].widest]


def _remainder(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) if a >= 0 else 0 - abs(a) % abs(b)


def _mod(types: Sequence[Type]) -> Bound:
    if len(types) != 2 or not types[0].is_number:
        raise TypeError("it takes two numbers")
    if (type := types[0].widest) is Type.RATIONAL:
        return type, lambda a, b: _remainder(Fraction(*a), Fraction(*b)).as_integer_ratio()
    return type, WIDE_DECIMALS.remainder if type is Type.DECIMAL else _remainder


def rounding_functions() -> list[Function]:
    exact = partial(Function, takes_rationals=True, takes_decimals=True)
    return [
        exact("Ceil", partial(_to_whole, math.ceil, ROUND_CEILING)),
        exact("Floor", partial(_to_whole, math.floor, ROUND_FLOOR)),
        exact("trunc", partial(_to_whole, math.trunc, ROUND_DOWN)),
        exact("round", _round),
        exact("mod", _mod, takes_alike=True),
    ]
