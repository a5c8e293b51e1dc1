"""These are RQL's functions of one value."""

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.plugin import Function, Type, from_number, hookimpl
from tocsin_plugins.functions._signatures import Bound, only_argument


def _number(types: Sequence[Type]) -> Type:
    if len(types) != 1 or not types[0].is_number:
        raise TypeError("it takes one number")
    return types[0]


def _real(code: Callable[[float], float], types: Sequence[Type]) -> Bound:
    _number(types)  # It refuses anything else.
    return Type.DOUBLE, code


def _keeping_type(code: Callable[[Any], Any], types: Sequence[Type]) -> Bound:
    type = _number(types)
    if type is Type.RATIONAL:
        return type, lambda ratio: code(Fraction(*ratio)).as_integer_ratio()
    if type is Type.DECIMAL:
        return type, Decimal.copy_abs if code is abs else lambda number: number.to_integral_value(_ROUNDINGS[code])
    return type, (lambda value: float(code(value))) if type.is_float else code


def _round_half_away(value: Any) -> int:
    whole: int = math.trunc(value)
    away = 1 if value > 0 else -1
    return whole + away if abs(value - whole) * 2 >= 1 else whole


_ROUNDINGS: dict[Callable[..., Any], str] = {
    math.ceil: ROUND_CEILING,
    math.floor: ROUND_FLOOR,
    math.trunc: ROUND_DOWN,
    _round_half_away: ROUND_HALF_UP,
}


def _is_zero(answer: bool, types: Sequence[Type]) -> Bound:
    _number(types)  # It refuses anything else.
    return Type.INTEGER, lambda value: int((value == 0) == answer)


def _is_null(types: Sequence[Type]) -> Bound:
    only_argument(types)  # It refuses any other number of them.
    return Type.INTEGER, lambda value: int(value is None)


def _null_to_zero(types: Sequence[Type]) -> Bound:
    type = _number(types)
    zero = from_number(0, type)
    return type, lambda value: zero if value is None else value


def _length(types: Sequence[Type]) -> Bound:
    if len(types) != 1 or not (types[0] is Type.STRING or types[0].is_collection):
        raise TypeError("it takes one STRING, list or map")
    return Type.INTEGER, len


@hookimpl
def register_functions() -> list[Function]:
    real = {"Sqrt": math.sqrt} | {name: getattr(math, name) for name in ("sin", "cos", "tan", "exp", "log", "log2")}
    exact: dict[str, Callable[[Any], Any]] = {
        "Ceil": math.ceil,
        "Floor": math.floor,
        "trunc": math.trunc,
        "round": _round_half_away,
        "Abs": abs,
    }
    exact_function = partial(Function, takes_rationals=True, takes_decimals=True)
    return [
        *(Function(name, partial(_real, code)) for name, code in real.items()),
        *(exact_function(name, partial(_keeping_type, code)) for name, code in exact.items()),
        Function("IsZero", partial(_is_zero, True)),
        Function("IsNonZero", partial(_is_zero, False)),
        Function("isnull", _is_null, takes_null=True, takes_collections=True),
        exact_function("null2zero", _null_to_zero, takes_null=True),
        Function("Length", _length, takes_collections=True),
    ]
