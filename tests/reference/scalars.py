"""The operators and conversions, on Python's own values. NULL is None."""

import math
import operator
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from tests.reference.functions import FUNCTIONS, like, remainder

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def truth(value):
    return None if value is None else value != 0


def fit(value):
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    return None if type(value) is float and not math.isfinite(value) else value


def micros(value):
    """A duration in microseconds, or a time in microseconds since 1970. None is 0."""
    return (value - EPOCH if isinstance(value, datetime) else value or timedelta()) // timedelta(microseconds=1)


def rfc3339(time):
    fraction = f".{time.microsecond:06}".removesuffix("000").removesuffix(".000")
    return time.replace(microsecond=0, tzinfo=None).isoformat() + fraction + "Z"


def apply(symbol, *values):
    match symbol, values:
        case "AND" | "OR", _:
            truths, decisive = [truth(value) for value in values], symbol == "OR"
            return decisive if decisive in truths else None if None in truths else not decisive
        case _, [value] if symbol.startswith("AS "):
            return value
        case _, _ if symbol.startswith("IN ?"):
            return apply("IN", *values)
        case "IS NULL", [value]:
            return value is None
        case "IS NOT NULL", [value]:
            return value is not None
        case "concat", _:
            return apply("concat_ws", "", *values)
        case "concat_ws", [str() as separator, *parts]:
            return separator.join(repr(p) if type(p) is float else _text(p) for p in parts if p is not None)
        case "NOT IN" | "NOT BETWEEN" | "NOT LIKE" | "NOT ILIKE", _:
            return apply("NOT", apply(symbol.removeprefix("NOT "), *values))
        case "IN", [value, *choices]:
            return apply("OR", *(apply("=", value, choice) for choice in choices))
        case "BETWEEN", [value, low, high]:
            return apply("AND", apply(">=", value, low), apply("<=", value, high))
    if any(value is None for value in values):
        return None
    try:
        return fit(_strict(symbol, *values))
    except (ArithmeticError, ValueError):
        return None


def _strict(symbol, *values):
    match symbol, values:
        case "NOT", [value]:
            return not truth(value)
        case "+" | "-", [value]:
            return value if symbol == "+" else -value
        case "LIKE", _:
            return like(*values)
        case "ILIKE", _:
            return like(*map(str.lower, values))
        case "%", _:
            return remainder(*values)
        case _, _ if symbol in FUNCTIONS:
            return FUNCTIONS[symbol](*values)
        case "whole ^", [base, exponent]:
            return base**exponent
        case "^", [base, exponent]:
            return math.pow(base, exponent)
        case _, [left, right] if symbol in COMPARISONS:
            return COMPARISONS[symbol](left, right)
        case "-", [datetime() as left, datetime() as right]:
            return (left - right).total_seconds()
        case ("+" | "-", [datetime() as time, seconds]) | ("+", [seconds, datetime() as time]):
            return ARITHMETIC[symbol](time, timedelta(seconds=seconds))
        case _, [left, right] if symbol in ARITHMETIC:
            return ARITHMETIC[symbol](left, right)
        case "to_string", [value, length]:
            return _text(value)[:length]
        case "to_string", [value]:
            return _text(value)
        case "to_integer", [datetime() as time]:
            return math.floor(_number(time))
        case "to_integer", [value]:
            return math.trunc(_number(value))
        case "to_float" | "to_double", [value]:
            return float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else float(_number(value))
    raise NotImplementedError(symbol)


def _number(value):
    if isinstance(value, datetime):
        return Fraction(micros(value), 1000)
    if isinstance(value, str):
        # Fraction would spend for ever on an exponent that joined strings have made huge.
        if not NUMBER.fullmatch(value) or not math.isfinite(float(value)):
            raise ValueError(value)
        return Fraction(value) if float(value) else 0
    return value


def _text(value):
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:f}"
        case datetime():
            return rfc3339(value)
    return str(value)
