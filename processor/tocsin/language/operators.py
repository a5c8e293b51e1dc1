"""Which types each operator takes and gives."""

from collections.abc import Sequence

from tocsin.language.errors import Mistake, Place
from tocsin.language.expressions import Constant, Expression, Op, Operation, constant, is_null
from tocsin.plugin import Type, parse_time

_ARITHMETIC = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "^": Op.POWER}
_COMPARISONS = {
    "=": Op.EQUAL,
    "!=": Op.UNEQUAL,
    "<": Op.LESS,
    "<=": Op.AT_MOST,
    ">": Op.GREATER,
    ">=": Op.AT_LEAST,
}
_CONVERT = "convert one side with to_integer, to_double or to_string"


def apply(symbol: str, operands: Sequence[Expression], place: Place) -> Expression:
    match symbol, operands:
        case "+" | "-", [operand]:
            if not operand.type.is_number:
                raise Mistake(place, f"{symbol} takes a number, not a {operand.type.name}")
            return operand if symbol == "+" else Operation(operand.type.widest, (operand,), Op.NEGATE)
        case _, [left, right] if symbol in _ARITHMETIC:
            return _arithmetic(symbol, left, right, place)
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
            if all(isinstance(choice, Constant) for choice in choices):
                return _test(Op.AMONG, value, *choices)
            return _test(Op.OR, *(_test(Op.EQUAL, value, choice) for choice in choices))
        case "LIKE", _:
            return _test(Op.LIKE, *(assignable(o, Type.STRING, place, "each side of LIKE") for o in operands))
    return _case(operands, place)


def condition(expression: Expression, place: Place) -> Expression:
    if expression.type is Type.BOOLEAN:
        return expression
    if not expression.type.is_number:
        raise Mistake(place, f"a {expression.type.name} is neither true nor false", "compare it with something")
    return _test(Op.NOT_ZERO, expression)


def assignable(expression: Expression, wanted: Type, place: Place, what: str) -> Expression:
    """The expression as a `wanted`, where that loses nothing."""
    found = expression.type
    if is_null(expression):
        return constant(None, wanted)
    if found.widest is wanted.widest:
        return expression
    if found.is_whole and wanted.is_float:
        if isinstance(expression, Constant):
            return constant(float(expression.value), wanted)
        return Operation(wanted, (expression,), Op.TO_FLOAT)
    if found is Type.STRING and wanted is Type.TIMESTAMP and isinstance(expression, Constant):
        try:
            return constant(parse_time(expression.value), wanted)
        except ValueError as error:
            raise Mistake(place, str(error)) from None
    hint = f"give it that type where it is defined ({what[1:]}: {found.name} = ...)" if what[0] == "?" else None
    raise Mistake(place, f"{what} is a {wanted.name}, but this is a {found.name}", hint)


def _test(op: Op, *operands: Expression) -> Operation:
    return Operation(Type.BOOLEAN, operands, op)


def _arithmetic(symbol: str, left: Expression, right: Expression, place: Place) -> Expression:
    if is_null(left) or is_null(right):
        return constant(None, (right if is_null(left) else left).type)
    match symbol, left.type, right.type:
        case _, a, b if a.is_number and b.is_number:
            whole = a.is_whole and b.is_whole and symbol != "/"
            if symbol == "^":
                whole = whole and isinstance(right, Constant) and right.value >= 0
            return Operation(Type.BIGINT if whole else Type.DOUBLE, (left, right), _ARITHMETIC[symbol])
        case "+", Type.STRING, Type.STRING:
            return Operation(Type.STRING, (left, right), Op.JOIN)
        case "-", Type.TIMESTAMP, Type.TIMESTAMP | Type.STRING:
            right = assignable(right, Type.TIMESTAMP, place, "what is taken from a TIMESTAMP")
            return Operation(Type.DOUBLE, (left, right), Op.SECONDS_BETWEEN)
        case "+" | "-", Type.TIMESTAMP, b if b.is_number:
            return Operation(Type.TIMESTAMP, (left, apply(symbol, [right], place)), Op.ADD_SECONDS)
        case "+", a, Type.TIMESTAMP if a.is_number:
            return Operation(Type.TIMESTAMP, (right, left), Op.ADD_SECONDS)
    raise Mistake(place, f"{symbol} can't take a {left.type.name} and a {right.type.name}", _CONVERT)


def _common_type(expressions: Sequence[Expression]) -> Type:
    types = [expression.type.widest for expression in expressions if not is_null(expression)]
    return next((wider for wider in (Type.TIMESTAMP, Type.DOUBLE, *types) if wider in types), Type.DOUBLE)


def _comparable(expressions: Sequence[Expression], place: Place) -> list[Expression]:
    type = _common_type(expressions)
    fitted = []
    for expression in expressions:
        found = expression.type
        written_time = type is Type.TIMESTAMP and found is Type.STRING and isinstance(expression, Constant)
        if written_time or is_null(expression):
            expression = assignable(expression, type, place, "the other side")
        # Whole numbers and floats are compared exactly, so neither is converted.
        elif found is not type and not (found.is_number and type.is_number):
            raise Mistake(place, f"a {type.name} can't be compared with a {found.name}", _CONVERT)
        fitted.append(expression)
    return fitted


def _case(operands: Sequence[Expression], place: Place) -> Expression:
    type = _common_type([*operands[1::2], operands[-1]])
    checked = [
        condition(operand, place)
        if n % 2 == 0 and n < len(operands) - 1
        else assignable(operand, type, place, "another result of this CASE")
        for n, operand in enumerate(operands)
    ]
    return Operation(type, tuple(checked), Op.CASE)
