"""These are the operations on text, decimals and rationals, and a few rare ones. Each raises where it has no result."""

import math
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tocsin.language.model.expressions import Op
from tocsin.plugin import LONGEST_STRING, SECOND, WHOLE_MAX, WHOLE_MIN, WIDE_DECIMALS, Type


def whole_power(base: int, exponent: int) -> int:
    """Returns a whole power. A negative exponent divides, and rounds toward zero."""
    if abs(base) <= 1:
        return int(base ** (exponent if base == 0 else exponent % 2))
    if exponent > 64:
        raise OverflowError
    return 0 if exponent < 0 else int(base**exponent)


def rational_power(base: Sequence[int], exponent: int) -> tuple[int, int]:
    numerator, denominator = (Fraction(*base) ** (-1 if exponent < 0 else 1)).as_integer_ratio()
    return whole_power(numerator, abs(exponent)), whole_power(denominator, abs(exponent))


def decimal_power(base: Decimal, exponent: int) -> Decimal:
    if not base and exponent <= 0:  # Decimal gives infinity, or refuses.
        return Decimal(whole_power(0, exponent))
    return WIDE_DECIMALS.power(base, exponent)


POWERS: dict[Type, Callable[..., Any]] = {
    Type.BIGINT: whole_power,
    Type.RATIONAL: rational_power,
    Type.DOUBLE: math.pow,
}


def reduced(rational: Sequence[int]) -> Sequence[int]:
    """Returns a rational in its lowest terms. A pair is reduced only once it no longer fits."""
    numerator, denominator = Fraction(*rational).as_integer_ratio()
    if not (WHOLE_MIN <= numerator <= WHOLE_MAX and denominator <= WHOLE_MAX):
        raise OverflowError
    return numerator, denominator


def _divide_rationals(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    if not b[0]:
        raise ZeroDivisionError
    return (a[0] * b[1], a[1] * b[0]) if b[0] > 0 else (-a[0] * b[1], a[1] * -b[0])


def _remainder_of_rationals(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    size = abs(a[0] * b[1]) % abs(b[0] * a[1])
    return size if a[0] >= 0 else -size, a[1] * b[1]


def join(first: str, second: str) -> str:
    if len(first) + len(second) > LONGEST_STRING:
        raise OverflowError
    return first + second


COMPARISONS: dict[Op, Callable[[Any, Any], Any]] = {
    Op.EQUAL: operator.eq,
    Op.UNEQUAL: operator.ne,
    Op.LESS: operator.lt,
    Op.AT_MOST: operator.le,
    Op.GREATER: operator.gt,
    Op.AT_LEAST: operator.ge,
}
ON_RATIONALS: dict[Op, Callable[..., Any]] = {
    **{op: lambda a, b, test=test: test(a[0] * b[1], b[0] * a[1]) for op, test in COMPARISONS.items()},
    Op.NOT_ZERO: lambda a: a[0] != 0,
    Op.TO_FLOAT: lambda a: a[0] / a[1],
    Op.ADD: lambda a, b: (a[0] * b[1] + b[0] * a[1], a[1] * b[1]),
    Op.SUBTRACT: lambda a, b: (a[0] * b[1] - b[0] * a[1], a[1] * b[1]),
    Op.MULTIPLY: lambda a, b: (a[0] * b[0], a[1] * b[1]),
    Op.DIVIDE: _divide_rationals,
    Op.REMAINDER: _remainder_of_rationals,
    Op.NEGATE: lambda a: (-a[0], a[1]),
}
ON_DECIMALS: dict[Op, Callable[..., Any]] = {
    Op.ADD: WIDE_DECIMALS.add,
    Op.SUBTRACT: WIDE_DECIMALS.subtract,
    Op.MULTIPLY: WIDE_DECIMALS.multiply,
    Op.DIVIDE: WIDE_DECIMALS.divide,
    Op.REMAINDER: WIDE_DECIMALS.remainder,
    Op.POWER: decimal_power,
    Op.NEGATE: WIDE_DECIMALS.minus,
    Op.NOT_ZERO: bool,
    Op.TO_FLOAT: float,
}


def add_seconds(time: int, seconds: float) -> int:
    return time + round(seconds * SECOND)
