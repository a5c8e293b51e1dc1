"""Checked expressions to Python expressions. NULL is None, and is handled here alone."""

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any, LiteralString

from tocsin.compiler import helpers
from tocsin.compiler.code import Block, Code
from tocsin.compiler.vectors import Vector
from tocsin.language.expressions import (
    Constant,
    Element,
    Expression,
    FieldValue,
    FunctionCall,
    Op,
    Operation,
    VariableValue,
    Window,
)
from tocsin.plugin import LONGEST_STRING, SECOND, TIME_MAX, TIME_MIN, WHOLE_MIN, WIDE_DECIMALS, Type, fit_decimal

_RANGES = {
    Type.DOUBLE: (-sys.float_info.max, sys.float_info.max),
    Type.TIMESTAMP: (TIME_MIN, TIME_MAX),
}
_ALWAYS_FIT: dict[Op, LiteralString] = {
    Op.EQUAL: "A == B",
    Op.UNEQUAL: "A != B",
    Op.LESS: "A < B",
    Op.AT_MOST: "A <= B",
    Op.GREATER: "A > B",
    Op.AT_LEAST: "A >= B",
    Op.NOT: "not A",
    Op.NOT_ZERO: "A != 0",
    Op.TO_FLOAT: "float(A)",
    Op.TO_RATIONAL: "(A, 1)",
    Op.SECONDS_BETWEEN: "(A - B) / SECOND",
    Op.JOIN: "A + B if len(A) + len(B) <= LONGEST else NO_RESULT()",
}
_ORDERINGS = (Op.LESS, Op.AT_MOST, Op.GREATER, Op.AT_LEAST)
# A pair is reduced only when it no longer fits.
_RATIONAL: dict[Op, LiteralString] = {
    Op.EQUAL: "A[0] * B[1] == B[0] * A[1]",
    Op.UNEQUAL: "A[0] * B[1] != B[0] * A[1]",
    Op.LESS: "A[0] * B[1] < B[0] * A[1]",
    Op.AT_MOST: "A[0] * B[1] <= B[0] * A[1]",
    Op.GREATER: "A[0] * B[1] > B[0] * A[1]",
    Op.AT_LEAST: "A[0] * B[1] >= B[0] * A[1]",
    Op.NOT_ZERO: "A[0] != 0",
    Op.TO_FLOAT: "A[0] / A[1]",
    Op.ADD: "(A[0] * B[1] + B[0] * A[1], A[1] * B[1])",
    Op.SUBTRACT: "(A[0] * B[1] - B[0] * A[1], A[1] * B[1])",
    Op.MULTIPLY: "(A[0] * B[0], A[1] * B[1])",
    Op.DIVIDE: "(A[0] * B[1], A[1] * B[0]) if B[0] > 0 else (-A[0] * B[1], A[1] * -B[0]) if B[0] else NO_RESULT()",
    Op.NEGATE: "(-A[0], A[1])",
}
_MAY_NOT_FIT: dict[Op, LiteralString] = {
    Op.ADD: "A + B",
    Op.SUBTRACT: "A - B",
    Op.MULTIPLY: "A * B",
    Op.NEGATE: "-A",
}
_DECIMAL: dict[Op, Callable[..., Any]] = {
    Op.ADD: WIDE_DECIMALS.add,
    Op.SUBTRACT: WIDE_DECIMALS.subtract,
    Op.MULTIPLY: WIDE_DECIMALS.multiply,
    Op.DIVIDE: WIDE_DECIMALS.divide,
    Op.POWER: helpers.decimal_power,
    Op.NEGATE: WIDE_DECIMALS.minus,
}


class ExpressionCompiler:
    """Fields, variables and windows are read from locals, which the caller fills first."""

    def __init__(self, code: Code, no_result: Callable[[], None]) -> None:
        self._code = code
        self._no_result = no_result
        self._no_result_name = code.node(no_result)
        self.fields: dict[tuple[str, int], ast.expr] = {}
        self.vectors: dict[tuple[str, int], Vector] = {}
        self.each: dict[str, ast.Name] = {}
        """The parameters of the `[_]` being compiled."""
        self.variables: dict[str, ast.expr] = {}
        self.windows: dict[str, ast.expr] = {}

    def compile(self, expression: Expression) -> ast.expr:
        match expression:
            case Constant():
                return self._code.node(expression.value)
            case FieldValue():
                return self.fields[expression.stream, expression.position]
            case Element(position=None):
                return self.each[expression.fingerprint]
            case Element(operands=[FieldValue() as values], position=int(position)):
                return self.vectors[values.stream, values.position].at(position, self._code)
            case VariableValue():
                return self.variables[expression.name]
            case Window():
                return self.windows[expression.fingerprint]
        operands = [self.compile(operand) for operand in expression.operands]
        if isinstance(expression, FunctionCall):
            return self._call(expression.name, expression.code, operands, expression.type, expression.takes_null)
        assert isinstance(expression, Operation)
        return self._operation(expression, operands)

    def holds(self, condition: Expression) -> ast.expr:
        """For an `if`, where NULL and false are the same. Python runs a comparison faster when it jumps on it."""
        return _for_branch(self.compile(condition))

    def branch(self, condition: Expression, if_true: Block, if_null: Block) -> list[ast.stmt]:
        match value := self.compile(condition):
            case ast.IfExp(test=is_null, body=ast.Constant(value=None), orelse=ast.Compare() as test):
                template: LiteralString = "if IS_NULL: IF_NULL\nelif TEST: IF_TRUE"
                return self._code.statements(template, IS_NULL=is_null, TEST=test, IF_TRUE=if_true, IF_NULL=if_null)
        template = "if met := VALUE: IF_TRUE\nelif met is None: IF_NULL"
        return self._code.statements(template, VALUE=value, IF_TRUE=if_true, IF_NULL=if_null)

    def fitting(self, value: ast.expr, type: Type, nullable: bool = True) -> ast.expr:
        """The value, or a counted NULL if its type can't hold it."""
        if type.is_whole or type is Type.RATIONAL:
            return self._fitting_exactly(value, type, nullable)
        if type is Type.DECIMAL:
            fit = helpers.guarded("DECIMAL", fit_decimal, self._no_result)
            return self._unless_null([value], lambda number: self._code.call(fit, [number]))
        if type.widest not in _RANGES:
            return value
        low, high = _RANGES[type.widest]
        return self._code.expression(
            "T if (T := VALUE) is None or LOW <= T <= HIGH else NO_RESULT()"
            if nullable
            else "T if LOW <= (T := VALUE) <= HIGH else NO_RESULT()",
            T=self._code.local(),
            VALUE=value,
            LOW=low,
            HIGH=high,
            NO_RESULT=self._no_result_name,
        )

    def _fitting_exactly(self, value: ast.expr, type: Type, nullable: bool) -> ast.expr:
        """Counting bits takes half as long as comparing with two 64-bit bounds."""
        template: LiteralString
        if type is Type.RATIONAL:
            template = (
                "T if (T := VALUE) is None or T[0].bit_length() < 64 and T[1].bit_length() < 64"
                " else REDUCE(T) or NO_RESULT()"
            )
        elif nullable:
            template = "T if (T := VALUE) is None or T.bit_length() < 64 or T == LOW else NO_RESULT()"
        else:
            template = "T if (T := VALUE).bit_length() < 64 or T == LOW else NO_RESULT()"
        holes = {"LOW": WHOLE_MIN, "REDUCE": helpers.lowest_terms, "NO_RESULT": self._no_result_name}
        return self._code.expression(template, T=self._code.local(), VALUE=value, **holes)

    def _operation(self, operation: Operation, operands: list[ast.expr]) -> ast.expr:
        op, type, code = operation.op, operation.type, self._code
        if op in _RATIONAL and operation.operands[0].type is Type.RATIONAL:
            return self._unless_null(operands, lambda *values: self._rational(_RATIONAL[op], values, type))
        if op in _DECIMAL and type is Type.DECIMAL:
            return self._call(op.name, _DECIMAL[op], operands, type)
        if op in _ORDERINGS and any(operand.type.is_float for operand in operation.operands):
            operands = list(map(_as_float, operands))
        if op in _ALWAYS_FIT:
            return self._unless_null(operands, lambda *values: self._fill(_ALWAYS_FIT[op], *values))
        if op in _MAY_NOT_FIT:
            return self._unless_null(
                operands,
                lambda *values: self.fitting(self._fill(_MAY_NOT_FIT[op], *values), type, nullable=False),
            )
        match op:
            case Op.DIVIDE:
                return self._unless_null(operands, lambda a, b: self._divide(a, b, type))
            case Op.POWER:
                return self._call("^", helpers.POWERS[type.widest], operands, type)
            case Op.ADD_SECONDS:
                return self._call("+", helpers.add_seconds, operands, type)
            case Op.LIKE:
                return self._unless_null(operands, lambda *values: code.call(helpers.like, values))
            case Op.AMONG:
                choices = frozenset(o.value for o in operation.operands[1:] if isinstance(o, Constant))
                test: LiteralString = "A in B or None" if None in choices else "A in B"
                return self._unless_null(operands[:1], lambda value: self._fill(test, value, choices))
            case Op.IS_NULL:
                return code.expression("(T := A) is None", T=code.local(), A=operands[0])
            case Op.AND | Op.OR:
                return self._logic(operands, decisive=op is Op.OR)
        result = operands[-1]
        for condition, value in reversed(list(zip(operands[:-1:2], operands[1::2], strict=True))):
            result = ast.IfExp(condition, value, result)
        return result

    def _fill(self, template: LiteralString, a: Any, b: Any = None) -> ast.expr:
        constants = {"SECOND": SECOND, "LONGEST": LONGEST_STRING}
        return self._code.expression(template, A=a, B=b, NO_RESULT=self._no_result_name, **constants)

    def _rational(self, template: LiteralString, values: Sequence[ast.expr], type: Type) -> ast.expr:
        result = self._fill(template, *values)
        return self.fitting(result, type) if type is Type.RATIONAL else result

    def _divide(self, a: ast.expr, b: ast.expr, type: Type) -> ast.expr:
        template: LiteralString = "A // B if (A >= 0) == (B > 0) else -(-A // B)" if type.is_whole else "A / B"
        quotient = self.fitting(self._fill(template, a, b), type, nullable=False)
        return self._fill("A if B else NO_RESULT()", quotient, b)

    def _call(
        self, name: str, code: Callable[..., Any], operands: list[ast.expr], type: Type, takes_null: bool = False
    ) -> ast.expr:
        function = helpers.guarded(name, code, self._no_result, unary=len(operands) == 1)
        if takes_null:
            return self.fitting(self._code.call(function, operands), type)
        return self._unless_null(operands, lambda *values: self.fitting(self._code.call(function, values), type))

    def _unless_null(self, operands: Sequence[ast.expr], build: Callable[..., ast.expr]) -> ast.expr:
        """`build` gets the operands as names or constants, none of them NULL."""
        tests: list[ast.expr] = []
        values: list[ast.expr] = []
        for operand in operands:
            if isinstance(operand, ast.Constant):
                if operand.value is None:
                    return operand
                values.append(operand)
            elif isinstance(operand, ast.Name):
                values.append(operand)
                tests.append(self._fill("A is None", operand))
            else:
                values.append(self._code.local())
                tests.append(self._code.expression("(T := A) is None", T=values[-1], A=operand))
        return ast.IfExp(_any(tests), ast.Constant(None), build(*values)) if tests else build(*values)

    def _logic(self, operands: Sequence[ast.expr], decisive: bool) -> ast.expr:
        code = self._code
        names = [code.local() for _ in operands]
        decided = [code.expression("(T := A) is B", T=n, A=o, B=decisive) for n, o in zip(names, operands, strict=True)]
        unknown = _any([self._fill("A is None", name) for name in names])
        otherwise = ast.IfExp(unknown, ast.Constant(None), ast.Constant(not decisive))
        return ast.IfExp(_any(decided), ast.Constant(decisive), otherwise)


def _for_branch(value: ast.expr) -> ast.expr:
    match value:
        case ast.IfExp(test=is_null, body=ast.Constant(value=None), orelse=test):
            return ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), is_null), test])
    return value


def _as_float(operand: ast.expr) -> ast.expr:
    """Python compares two floats much faster than a float and a whole number."""
    exact = isinstance(operand, ast.Constant) and type(operand.value) is int and abs(operand.value) <= 2**53
    return ast.Constant(float(operand.value)) if exact else operand  # type: ignore[attr-defined]


def _any(tests: list[ast.expr]) -> ast.expr:
    return tests[0] if len(tests) == 1 else ast.BoolOp(ast.Or(), tests)
