"""This module adds the steps that compute a checked expression to a program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from tocsin.engine.expressions import arithmetic, arrays, objects, remainders
from tocsin.engine.expressions.arithmetic import EQUAL, GREATER, LESS, PythonFunction
from tocsin.engine.expressions.arrays import View
from tocsin.engine.expressions.reducers import Reducer
from tocsin.engine.outputs import Count
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy, Program, Value
from tocsin.engine.program.values import FLOAT, OBJECT, TRUTH, WHOLE, Register, kind_of
from tocsin.guards.failures import Failure, report
from tocsin.language.model.expressions import (
    Arguments,
    Constant,
    Element,
    Expression,
    FieldValue,
    FunctionCall,
    Mapped,
    Op,
    Operation,
    Reduction,
    VariableValue,
    Window,
)
from tocsin.language.model.like import like, like_in_any_case
from tocsin.language.model.streams import Stream
from tocsin.plugin import Type, fit_decimal

_ARITHMETIC = {
    Op.ADD: {WHOLE: arithmetic.add_wholes, FLOAT: arithmetic.add_floats},
    Op.SUBTRACT: {WHOLE: arithmetic.subtract_wholes, FLOAT: arithmetic.subtract_floats},
    Op.MULTIPLY: {WHOLE: arithmetic.multiply_wholes, FLOAT: arithmetic.multiply_floats},
    Op.DIVIDE: {WHOLE: arithmetic.divide_wholes, FLOAT: arithmetic.divide_floats},
    Op.REMAINDER: {WHOLE: remainders.of_wholes, FLOAT: remainders.of_floats},
}
_IN_PYTHON: dict[Op, Callable[..., Any]] = {
    Op.JOIN: objects.join,
    Op.LIKE: like,
    Op.ILIKE: like_in_any_case,
    Op.ADD_SECONDS: objects.add_seconds,
    Op.TO_RATIONAL: lambda whole: (whole, 1),
}


def kind_of_value(expression: Expression) -> int:
    """Returns the kind of register that holds the expression's value."""
    return kind_of(expression.type, expression.length)


class Expressions:
    """This plans expressions. The caller first fills `fields`, `variables` and `windows` with the values that they
    read.
    """

    def __init__(self, program: Program, no_results: Count | None = None) -> None:
        self.program = program
        self.no_results = Count() if no_results is None else no_results
        self.fields: dict[tuple[str, int], Value] = {}
        self.variables: dict[str, Value] = {}
        self.windows: dict[str, Value] = {}
        self.batch_steps: Callable[[FunctionCall, list[Value]], Value] | None = None
        """This adds the steps that look up a batch function's result. Without it, each row is a call."""
        self._elements: dict[str, Value] = {}
        """These are the current items of the `[_]` that is being planned."""
        self._aliased: dict[Expression, Value] | None = None
        """While expressions are being planned, these are the values of their nodes that have an alias."""

    def value(self, expression: Expression) -> Value:
        """Adds the steps that compute an expression, and returns its value, in the kind that its type has."""
        if self._aliased is None:
            with self._sharing():
                self._add_aliased(expression)
                return self.value(expression)
        if expression in self._aliased:
            return self._aliased[expression]
        return self.as_kind(self._value(expression), kind_of_value(expression))

    def define(self, stream: Stream, expressions: Sequence[Expression], first: int = 0) -> None:
        """Adds the steps that compute the stream's columns, from the position `first` on."""
        with self._sharing():
            for position, expression in enumerate(expressions, start=first):
                self._add_aliased(expression)
                self.fields[stream.name, position] = self.value(expression)

    @contextmanager
    def _sharing(self) -> Iterator[None]:
        outer, self._aliased = self._aliased, {}
        yield
        self._aliased = outer

    def _add_aliased(self, expression: Expression) -> None:
        """Computes each node with an alias once, before any CASE, AND or OR can skip it. Windows have their own."""
        assert self._aliased is not None
        if expression not in self._aliased:
            for operand in () if isinstance(expression, Window) else expression.operands:
                self._add_aliased(operand)
            if expression.alias:
                self._aliased[expression] = self.value(expression)

    def define_items(self, stream: Stream, positions: Sequence[int], row: Value, places: Sequence[int] = ()) -> None:
        """Says that these columns are the items of a Python sequence: those at the `places`, or else the first."""
        for position, place in zip(positions, places or range(len(positions)), strict=True):
            kind = kind_of_value(stream.columns[position].value)
            self.fields[stream.name, position] = Lazy(kind, basics.item, row, place)

    def columns(self, stream: Stream) -> list[Value]:
        """Returns the values of a stream's columns."""
        return [self.value(column.value) for column in stream.columns]

    def record(self, stream: Stream) -> Value:
        """Returns a tuple with one value for each field, in which a run of fields is spread out."""
        row, runs = self.program.tuple(self.columns(stream)), [column.first is not None for column in stream.columns]
        return Lazy(OBJECT, basics.call_python, partial(spread, runs), [row]) if any(runs) else row

    def as_kind(self, value: Value, kind: int) -> Value:
        """Returns the value converted to another kind, or as it is if both kinds are whole numbers."""
        if value.kind == kind or (value.kind < TRUTH and kind < TRUTH):
            return value
        if isinstance(value, _Constant):
            return _constant(kind, value.get())
        is_widening = kind == FLOAT and value.kind < TRUTH
        return Lazy(kind, arithmetic.to_float if is_widening else arithmetic.convert, value)

    def call(
        self, name: str, code: Callable[..., Any], operands: Sequence[Value], type: Type, takes_null: bool = False
    ) -> Value:
        """Adds a call of Python code that may have no result or may fail. Either makes the value NULL."""
        function = self._function(name, code, takes_null)
        return self.fitted(self.program.result(kind_of(type), arithmetic.call_function, function, operands), type)

    def fitted(self, result: Register, type: Type) -> Register:
        """Fits a decimal or a rational that Python code has made, to a counted NULL if its type can't hold it."""
        if type is Type.DECIMAL:
            self.program.add(arithmetic.call_function, self._function(type.name, fit_decimal), [result], result)
        elif type is Type.RATIONAL:
            with self.program.when(arithmetic.is_wide_pair, result):
                self.program.add(arithmetic.call_function, self._function(type.name, objects.reduced), [result], result)
        return result

    def _function(self, name: str, code: Callable[..., Any], takes_null: bool = False) -> PythonFunction:
        failed = partial(_failed, name, self.no_results)
        return PythonFunction(code=code, takes_null=takes_null, failed=failed, no_results=self.no_results)

    def _value(self, expression: Expression) -> Value:
        match expression:
            case Constant():
                return _constant(kind_of_value(expression), expression.value)
            case FieldValue():
                return self.fields[expression.stream, expression.position]
            case Element(position=None):
                return self._elements[expression.fingerprint]
            case Element(operands=[values], position=int(position)):
                whole, kind = self.value(values), kind_of(expression.type)
                return whole.at(position) if isinstance(whole, View) else Lazy(kind, basics.item, whole, position)
            case VariableValue():
                return self.variables[expression.name]
            case Window():
                return self.windows[expression.fingerprint]
            case Arguments():
                return self._arguments(expression)
            case Mapped():
                return self._mapped(expression)
            case Reduction():
                return self._reduction(expression)
            case FunctionCall(takes_batch=True) if self.batch_steps:
                return self.batch_steps(expression, list(map(self.value, expression.operands)))
            case FunctionCall():
                operands = list(map(self.value, expression.operands))
                return self.call(expression.name, expression.code, operands, expression.type, expression.takes_null)
            case Operation(op=Op.AND | Op.OR):
                return self._logic(expression.operands, decisive=expression.op is Op.OR)
            case Operation(op=Op.CASE):
                return self._case(expression)
            case Operation(op=Op.AMONG):
                choices = expression.choices
                test: Any = (lambda value: value in choices or None) if None in choices else choices.__contains__
                return self.call("IN", test, [self.value(expression.operands[0])], Type.BOOLEAN)
        assert isinstance(expression, Operation)
        return self._operation(expression, list(map(self.value, expression.operands)))

    def _operation(self, operation: Operation, operands: list[Value]) -> Value:
        op, type, program, kind = operation.op, operation.type, self.program, kind_of(operation.type)
        given = operation.operands[0].type
        if op in objects.ON_RATIONALS and given is Type.RATIONAL:
            return self.call(op.name, objects.ON_RATIONALS[op], operands, type)
        if op in objects.ON_DECIMALS and Type.DECIMAL in (type, given) and (kind == OBJECT or op not in _ARITHMETIC):
            return self.call(op.name, objects.ON_DECIMALS[op], operands, type)
        if op in _IN_PYTHON or op is Op.POWER:
            return self.call(op.name, _IN_PYTHON.get(op) or objects.POWERS[type.widest], operands, type)
        if op is Op.NEGATE:
            op, operands = Op.MULTIPLY, [*operands, _constant(kind, -1)]
        if op in _ARITHMETIC:
            a, b = (self.as_kind(operand, kind) for operand in operands)
            return program.result(kind, _ARITHMETIC[op][kind], a, b, self.no_results)
        match op:
            case Op.NOT_ZERO:
                return self._comparison(Op.UNEQUAL, operands[0], _constant(operands[0].kind, 0))
            case Op.TO_FLOAT:
                return self.as_kind(operands[0], FLOAT)
            case Op.SECONDS_BETWEEN:
                return program.result(FLOAT, arithmetic.seconds_between, *operands)
            case Op.NOT:
                return program.result(TRUTH, arithmetic.negate_truth, *operands)
            case Op.IS_NULL:
                return program.result(TRUTH, arithmetic.nullity, *operands)
        return self._comparison(op, *operands)

    def _comparison(self, op: Op, a: Value, b: Value) -> Value:
        test = objects.COMPARISONS[op]
        if OBJECT in (a.kind, b.kind):
            return self.call(op.name, test, [a, b], Type.BOOLEAN)
        if_less, if_equal, if_greater = test(0, 1), test(0, 0), test(1, 0)
        if a.kind == FLOAT and b.kind != FLOAT:  # The step for mixed kinds takes the whole number first.
            a, b, if_less, if_greater = b, a, if_greater, if_less
        wanted = LESS * if_less + EQUAL * if_equal + GREATER * if_greater
        if b.kind != FLOAT:
            return self.program.result(TRUTH, arithmetic.compare_wholes, a, b, wanted)
        if a.kind != FLOAT and not (isinstance(a, _Constant) and abs(a.word) <= 2**53):
            return self.program.result(TRUTH, arithmetic.compare_whole_with_float, a, b, wanted)
        return self.program.result(TRUTH, arithmetic.compare_floats, self.as_kind(a, FLOAT), b, wanted)

    def _logic(self, operands: Sequence[Expression], decisive: bool) -> Value:
        program = self.program
        result = program.result(TRUTH, basics.move, program.false if decisive else program.true)
        with program.block() as block:
            for operand in operands:
                block.leave_unless(arithmetic.is_undecided, self.as_kind(self.value(operand), TRUTH), decisive, result)
        return result

    def _case(self, case: Operation) -> Value:
        program, kind = self.program, kind_of_value(case)
        result = Register.of(kind)
        with program.block() as block:
            for condition, value in zip(case.operands[:-1:2], case.operands[1::2], strict=True):
                with program.if_true(self.value(condition)):
                    program.move(self.as_kind(self.value(value), kind), result)
                    block.leave()
            program.move(self.as_kind(self.value(case.operands[-1]), kind), result)
        return result

    def _arguments(self, arguments: Arguments) -> Value:
        program, values = self.program, list(map(self.value, arguments.operands))
        result = program.result(OBJECT, basics.move, Register.of(OBJECT))
        with program.block() as block:
            for value, is_nullable in zip(values, arguments.nullable, strict=True):
                if not is_nullable:
                    block.leave_if(basics.is_null, value)
            program.move(program.tuple(values), result)
        return result

    def _mapped(self, mapped: Mapped) -> Value:
        """Adds the loop for a `[_]`, which computes each item of a list from the items of others."""
        program, length, outer = self.program, mapped.length or 0, self._elements
        lists = {each.fingerprint: (each, program.fetch(self.value(each.operands[0]))) for each in mapped.elements}
        position = program.number(0)
        result = program.result(OBJECT, arrays.begin_list, length, position)
        with program.loop() as loop:
            self._elements = {
                fingerprint: program.result(kind_of(each.type), arrays.item_at, values, position)
                for fingerprint, (each, values) in lists.items()
            }
            loop.leave_unless(arrays.has_more, self.value(mapped.operands[0]), result, position, length)
        self._elements = outer
        return result

    def _reduction(self, reduction: Reduction) -> Value:
        reducer, operands = Reducer(reduction), list(map(self.value, reduction.operands))
        are_lists = [bool(operand.length) for operand in reduction.operands]
        if are_lists != [True]:
            operands = [self.program.call(partial(spread, are_lists), self.program.tuple(operands), gives=OBJECT)]
        elif isinstance(operands[0], View) and (sliding := operands[0].sliding(reducer)):
            return self.call(reduction.name, *sliding, reduction.type, takes_null=True)
        return self.call(reduction.name, reducer.reduce, operands, reduction.type)


class _Constant(Register):
    """This register holds a number, a time or a truth value that never changes."""


def _constant(kind: int, value: Any) -> Register:
    register = Register.of(kind) if kind == OBJECT else _Constant(kind=kind)
    register.set(value)
    return register


def spread(are_lists: Sequence[bool], row: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the row with the items of each list in place of that list."""
    lists = (value if is_list else [value] for is_list, value in zip(are_lists, row, strict=True))
    return tuple(chain.from_iterable(lists))


def _failed(name: str, no_results: Count, error: BaseException) -> None:
    """Counts an error that only means that there is no result, and reports any other as the function's failure."""
    try:
        raise error  # `Failure.of` needs a traceback, which an error from a C function doesn't have yet.
    except (ValueError, ArithmeticError):
        no_results.value += 1
    except Exception:
        report(Failure.of(f"function {name.lower()}", error))
