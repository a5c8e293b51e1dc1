"""This module decides which types each operator takes and returns, and inserts the conversions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import (
    WIDEN_LIST,
    Constant,
    Expression,
    FunctionCall,
    Mapped,
    Op,
    Operation,
    constant,
    element,
    is_null,
    largest_size,
)
from tocsin.language.model.like import pieces_of
from tocsin.plugin import WIDE_DECIMALS, Type, fit_decimal, from_number, parse_time

_ARITHMETIC = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "%": Op.REMAINDER, "^": Op.POWER}
_COMPARISONS = {
    "=": Op.EQUAL,
    "!=": Op.UNEQUAL,
    "<": Op.LESS,
    "<=": Op.AT_MOST,
    ">": Op.GREATER,
    ">=": Op.AT_LEAST,
}
_CONVERT = "convert one side with to_integer, to_double or to_string"
_OF_ANY_TYPE = ("=", "!=", "IS", "CASE")
_EXACT = (Type.RATIONAL, Type.DECIMAL)
_NARROW_TO_WIDE = (Type.BYTE, Type.INTEGER, Type.UINT, Type.BIGINT, *_EXACT, Type.FLOAT, Type.DOUBLE)


@dataclass(frozen=True, eq=False)
class Written(Constant):
    """This is a number that the plan spells with a point. It is a float, except beside a DECIMAL."""

    digits: Decimal


def apply(symbol: str, operands: Sequence[Expression], place: Place, signal: bool = False) -> Expression:
    """Returns the typed result of an operator, or raises Mistake.

    On a signal, whole numbers stay whole, and results keep a declared width for binary layouts.
    """
    if symbol != "CASE":
        operands = _beside_decimals(operands, operands, place)
    match symbol, operands:
        case _, _ if symbol not in _OF_ANY_TYPE and any(operand.type.is_collection for operand in operands):
            type = next(operand.type for operand in operands if operand.type.is_collection)
            raise Mistake(place, f"{symbol} can't take a {type.name} here", hint_for(type))
        case "+" | "-", [operand]:
            if not operand.type.is_number:
                raise Mistake(place, f"{symbol} takes a number, not a {operand.type.name}")
            return operand if symbol == "+" else Operation(_result(signal, operand.type), (operand,), Op.NEGATE)
        case _, [left, right] if symbol in _ARITHMETIC:
            return _arithmetic(symbol, left, right, place, signal)
        case _, [left, right] if symbol in _COMPARISONS:
            return _test(_COMPARISONS[symbol], *_comparable([left, right], place))
        case "AND" | "OR" | "NOT", _:
            return _test(Op[symbol], *(condition(operand, place) for operand in operands))
        case "IS", _:
            return _test(Op.IS_NULL, *operands)
        case "BETWEEN", [value, low, high]:
            return _test(Op.AND, apply(">=", [value, low], place), apply("<=", [value, high], place))
        case "IN", _:
            value, *choices = _comparable(operands, place)
            if value.type is not Type.RATIONAL and all(isinstance(choice, Constant) for choice in choices):
                return _test(Op.AMONG, value, *choices)
            return _test(Op.OR, *(_test(Op.EQUAL, value, choice) for choice in choices))
        case "LIKE" | "ILIKE", _:
            return _like(symbol, [assignable(o, Type.STRING, place, f"each side of {symbol}") for o in operands], place)
    return _case(operands, place)


def _like(symbol: str, operands: Sequence[Expression], place: Place) -> Expression:
    if operands[2:]:
        pattern, escape = (operand.value or "" if isinstance(operand, Constant) else "" for operand in operands[1:])
        try:
            pieces_of(pattern, escape, symbol == "ILIKE")
        except ValueError as error:
            raise Mistake(place, str(error)) from None
    return _test(Op[symbol], *operands)


def hint_for(type: Type) -> str:
    """Returns what a plan can do with a list or a map, for one that has tried something else."""
    if type is Type.MAP:
        return "of a map m, write m['key'], 'key' IN m or length(m)"
    whole = {Type.STRING: "array_join(x, ',')", Type.BOOLEAN: "to_string(x)"}.get(type.item, "array_max(x)")
    return f"of a list x, write x[0], value IN x with no parentheses, length(x) or {whole}"


def _beside_decimals(operands: Sequence[Expression], peers: Sequence[Expression], place: Place) -> list[Expression]:
    if not any(peer.type is Type.DECIMAL for peer in peers):
        return list(operands)
    return [_as_written(operand, place) if isinstance(operand, Written) else operand for operand in operands]


def _as_written(number: Written, place: Place) -> Constant:
    try:
        return constant(from_number(number.digits, Type.DECIMAL), Type.DECIMAL)
    except ValueError as error:
        raise Mistake(place, f"as a DECIMAL, {error}") from None


def condition(expression: Expression, place: Place) -> Expression:
    """Returns the expression as a BOOLEAN. A number is true unless it is zero."""
    if expression.type is Type.BOOLEAN:
        return expression
    if not expression.type.is_number:
        hint = hint_for(expression.type) if expression.type.is_collection else "compare it with something"
        raise Mistake(place, f"a {expression.type.name} is neither true nor false", hint)
    return _test(Op.NOT_ZERO, expression)


def assignable(expression: Expression, wanted: Type, place: Place, what: str) -> Expression:
    """Returns the expression in the `wanted` type. Raises Mistake if the conversion would lose something."""
    found = expression.type
    if is_null(expression):
        return constant(None, wanted)
    if found.widest is wanted.widest:
        return expression
    if wanted is Type.DECIMAL and isinstance(expression, Written):
        return _as_written(expression, place)
    if found.is_number and wanted.is_number and widest_of([found, wanted]) is wanted:
        return widened(expression, wanted)
    if found is Type.STRING and wanted is Type.TIMESTAMP and isinstance(expression, Constant):
        try:
            return constant(parse_time(expression.value), wanted)
        except ValueError as error:
            raise Mistake(place, str(error)) from None
    hint = f"give it that type where it is defined ({what[1:]}: {found.name} = ...)" if what[0] == "?" else None
    hint = hint_for(found) if found.is_collection else hint
    raise Mistake(place, f"{what} is a {wanted.name}, but this is a {found.name}", hint)


def widest_of(numbers: Iterable[Type]) -> Type:
    return max(numbers, key=_NARROW_TO_WIDE.index)


def widened(number: Expression, wanted: Type) -> Expression:
    """Returns a number, or a list of numbers, converted to a type that is no narrower."""
    if number.type.widest is wanted.widest:
        return number
    if number.length:
        return Mapped(wanted, (widened(element(number, None), wanted),), length=number.length)
    if wanted.is_list:
        code = partial(_each, _widener(number.type.item, wanted.item))
        return FunctionCall(wanted, (number,), WIDEN_LIST, code, takes_null=False)
    if wanted is Type.DECIMAL:
        convert = _widener(number.type, wanted)
        if isinstance(number, Constant):
            return constant(None if number.value is None else convert(number.value), wanted)
        return FunctionCall(wanted, (number,), "DECIMAL", convert, takes_null=False)
    if not isinstance(number, Constant):
        return Operation(wanted, (number,), Op.TO_FLOAT if wanted.is_float else Op.TO_RATIONAL)
    if number.value is None or not wanted.is_float:
        return constant(None if number.value is None else (number.value, 1), wanted)
    return constant(number.value[0] / number.value[1] if number.type is Type.RATIONAL else float(number.value), wanted)


def _widener(found: Type, wanted: Type) -> Callable[[Any], Any]:
    if found is Type.RATIONAL:
        return _ratio_as_decimal if wanted is Type.DECIMAL else lambda ratio: ratio[0] / ratio[1]
    if wanted is Type.RATIONAL:
        return lambda whole: (whole, 1)
    return Decimal if wanted is Type.DECIMAL else float


def _each(convert: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [None if item is None else convert(item) for item in items]


def _ratio_as_decimal(ratio: Sequence[int]) -> Decimal:
    return fit_decimal(WIDE_DECIMALS.divide(*ratio))


def _result(signal: bool, *types: Type) -> Type:
    type = widest_of([Type.INTEGER, *types])
    return type if signal else type.widest


def _test(op: Op, *operands: Expression) -> Operation:
    return Operation(Type.BOOLEAN, operands, op)


def _arithmetic(symbol: str, left: Expression, right: Expression, place: Place, signal: bool) -> Expression:
    if is_null(left) or is_null(right):
        return constant(None, (right if is_null(left) else left).type)
    match symbol, left.type, right.type:
        case _, a, b if a.is_number and b.is_number:
            return _power(left, right, place, signal) if symbol == "^" else _numeric(symbol, left, right, signal)
        case "+", Type.STRING, Type.STRING:
            size = None if left.size is None or right.size is None else left.size + right.size
            return Operation(Type.STRING, (left, right), Op.JOIN, size=size)
        case "-", Type.TIMESTAMP, Type.TIMESTAMP | Type.STRING:
            right = assignable(right, Type.TIMESTAMP, place, "what is taken from a TIMESTAMP")
            return Operation(Type.DOUBLE, (left, right), Op.SECONDS_BETWEEN)
        case "+" | "-", Type.TIMESTAMP, b if b.is_number:
            return Operation(Type.TIMESTAMP, (left, apply(symbol, [_inexact(right)], place)), Op.ADD_SECONDS)
        case "+", a, Type.TIMESTAMP if a.is_number:
            return Operation(Type.TIMESTAMP, (right, _inexact(left)), Op.ADD_SECONDS)
    raise Mistake(place, f"{symbol} can't take a {left.type.name} and a {right.type.name}", _CONVERT)


def _inexact(number: Expression) -> Expression:
    return widened(number, Type.DOUBLE) if number.type in _EXACT else number


def _numeric(symbol: str, left: Expression, right: Expression, signal: bool) -> Expression:
    type = _result(signal, left.type, right.type)
    if symbol == "/" and type.is_whole and not signal:
        type = Type.DOUBLE
    operands = (widened(o, type) if type in _EXACT else _inexact(o) for o in (left, right))
    return Operation(type, tuple(operands), _ARITHMETIC[symbol])


def _power(base: Expression, exponent: Expression, place: Place, signal: bool) -> Expression:
    written = widened(exponent, Type.DOUBLE) if isinstance(exponent, Constant) else None
    if isinstance(written, Constant) and abs(written.value) > limits.EXPONENT:
        raise Mistake(place, f"an exponent is at most {limits.EXPONENT:,}")
    exact = exponent.type.is_whole and (written.value >= 0 if isinstance(written, Constant) else signal)
    if (exact or (base.type is Type.DECIMAL and exponent.type.is_whole)) and not base.type.is_float:
        return Operation(_result(signal, base.type, exponent.type), (base, exponent), Op.POWER)
    type = _result(signal, base.type, exponent.type)
    return Operation(type if type.is_float else Type.DOUBLE, (_inexact(base), _inexact(exponent)), Op.POWER)


def _common_type(expressions: Sequence[Expression]) -> Type:
    types = [expression.type.widest for expression in expressions if not is_null(expression)]
    candidates = (Type.TIMESTAMP, Type.DOUBLE, Type.DECIMAL, Type.RATIONAL, *types)
    return next((wider for wider in candidates if wider in types), Type.DOUBLE)


def _comparable(expressions: Sequence[Expression], place: Place) -> list[Expression]:
    type = _common_type(expressions)
    fitted = []
    for expression in expressions:
        found = expression.type
        written_time = type is Type.TIMESTAMP and found is Type.STRING and isinstance(expression, Constant)
        if written_time or is_null(expression):
            expression = assignable(expression, type, place, "the other side")
        elif found.is_number and type.is_number:
            # Whole numbers and floats are compared exactly, so neither is converted.
            expression = widened(expression, type) if found in _EXACT or type in _EXACT else expression
        elif found.widest is not type or type is Type.RATIONAL_LIST:  # Equal ratios need not be equal pairs.
            hint = next((hint_for(each) for each in (type, found) if each.is_collection), _CONVERT)
            raise Mistake(place, f"a {type.name} can't be compared with a {found.name}", hint)
        fitted.append(expression)
    return fitted


def alike(values: Sequence[Expression], place: Place, what: str) -> list[Expression]:
    """Returns the values, converted to the one type that holds them all."""
    values = _beside_decimals(values, values, place)
    type = _common_type(values)
    return [assignable(value, type, place, what) for value in values]


def _case(operands: Sequence[Expression], place: Place) -> Expression:
    operands = _beside_decimals(operands, [*operands[1::2], operands[-1]], place)
    type = _common_type([*operands[1::2], operands[-1]])
    checked = [
        condition(operand, place)
        if n % 2 == 0 and n < len(operands) - 1
        else assignable(operand, type, place, "another result of this CASE")
        for n, operand in enumerate(operands)
    ]
    size = largest_size([result for result in (*checked[1::2], checked[-1]) if not is_null(result)])
    return Operation(type, tuple(checked), Op.CASE, size=size)
