"""These are the functions of numbers, and RQL's other functions of one value."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial

from tocsin.plugin import Function, Type, from_number, hookimpl
from tocsin_plugins.functions._rounding import rounding_functions
from tocsin_plugins.functions._signatures import Bound, only_argument, only_number


def _real(code: Callable[[float], float], types: Sequence[Type]) -> Bound:
    only_number(types)  # It refuses anything else.
    return Type.DOUBLE, code


def _absolute(types: Sequence[Type]) -> Bound:
    if (type := only_number(types)) is Type.RATIONAL:
        return type, lambda ratio: abs(Fraction(*ratio)).as_integer_ratio()
    return type, Decimal.copy_abs if type is Type.DECIMAL else abs


def _sign(types: Sequence[Type]) -> Bound:
    only_number(types)  # It refuses anything else.
    return Type.INTEGER, lambda value: (value > 0) - (value < 0)


def _is_zero(answer: bool, types: Sequence[Type]) -> Bound:
    only_number(types)  # It refuses anything else.
    return Type.INTEGER, lambda value: int((value == 0) == answer)


def _is_null(types: Sequence[Type]) -> Bound:
    only_argument(types)  # It refuses any other number of them.
    return Type.INTEGER, lambda value: int(value is None)


def _null_to_zero(types: Sequence[Type]) -> Bound:
    type = only_number(types)
    zero = from_number(0, type)
    return type, lambda value: zero if value is None else value


def _length(types: Sequence[Type]) -> Bound:
    if len(types) != 1 or not (types[0] is Type.STRING or types[0].is_collection):
        raise TypeError("it takes one STRING, list or map")
    return Type.INTEGER, len


@hookimpl
def register_functions() -> list[Function]:
    real: dict[str, Callable[[float], float]] = {"Sqrt": math.sqrt, "ln": math.log}
    real |= {name: getattr(math, name) for name in ("sin", "cos", "tan", "exp", "log", "log2", "log10")}
    exact_function = partial(Function, takes_rationals=True, takes_decimals=True)
    return [
        *(Function(name, partial(_real, code)) for name, code in real.items()),
        *rounding_functions(),
        exact_function("Abs", _absolute),
        Function("sign", _sign),
        Function("IsZero", partial(_is_zero, True)),
        Function("IsNonZero", partial(_is_zero, False)),
        Function("isnull", _is_null, takes_null=True, takes_collections=True),
        exact_function("null2zero", _null_to_zero, takes_null=True),
        Function("Length", _length, takes_collections=True),
    ]
