"""A stream's columns, as the locals and lazy lists that later code reads."""

import ast
from collections.abc import Sequence
from functools import partial

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.reducers import Reducer, RunningSum, Slider
from tocsin.compiler.runtime import Runtime
from tocsin.compiler.vectors import Lazy, Vector, View
from tocsin.language.expressions import Constant, Element, Expression, FieldValue, Mapped, Op, Operation, Reduction
from tocsin.language.streams import Stream
from tocsin.plugin import Type

# Up to these widths, going through a window in C is quicker than keeping a running result.
_WIDEST_FOLDED_ANEW = 64
_WIDEST_SUMMED_ANEW = 8


class Values:
    """A method that takes a block appends the statements that its result needs."""

    def __init__(self, code: Code, expressions: ExpressionCompiler, runtime: Runtime) -> None:
        self._code = code
        self._expressions = expressions
        self._runtime = runtime

    def define(self, stream: Stream, position: int, expression: Expression, block: Block) -> None:
        place = stream.name, position
        if expression.length:
            self._expressions.vectors[place] = self._vector(expression, block)
            return
        if isinstance(expression, Reduction):
            value = self._reduce(expression, stream, block)
        else:
            value = self._expressions.compile(expression)
        if not isinstance(value, ast.Name | ast.Constant):
            local = self._code.local("field")
            block += self._code.statements("LOCAL = VALUE", LOCAL=local, VALUE=value)
            value = local
        self._expressions.fields[place] = value

    def new_locals(self, stream: Stream, positions: Sequence[int]) -> list[ast.expr]:
        """For the caller to assign these columns to."""
        names: list[ast.expr] = []
        for position in positions:
            names.append(self._code.local("field"))
            if stream.columns[position].value.length:
                self._expressions.vectors[stream.name, position] = Vector(names[-1])
            else:
                self._expressions.fields[stream.name, position] = names[-1]
        return names

    def whole(self, expression: Expression, block: Block) -> ast.expr:
        return self._vector(expression, block).whole if expression.length else self._expressions.compile(expression)

    def flattened(self, expressions: Sequence[Expression], block: Block) -> ast.expr:
        if len(expressions) == 1 and expressions[0].length:
            return self.whole(expressions[0], block)
        return ast.List([_spread(self.whole(e, block), bool(e.length)) for e in expressions], ast.Load())

    def fields(self, stream: Stream) -> list[ast.expr]:
        """The items of a tuple with one value for each field."""
        return [_spread(self.whole(column.value, Block()), column.first is not None) for column in stream.columns]

    def _vector(self, expression: Expression, block: Block) -> Vector:
        if isinstance(expression, FieldValue):
            return self._expressions.vectors[expression.stream, expression.position]
        if isinstance(expression, Constant):
            return Vector(self._code.node(expression.value))
        assert isinstance(expression, Mapped)
        code, body = self._code, expression.operands[0]
        operands = {e.fingerprint: self._built(e.operands[0], block) for e in expression.elements}
        self._expressions.each = {fingerprint: code.local("item") for fingerprint in operands}
        parameters = ast.arguments([], [ast.arg(n.id) for n in self._expressions.each.values()], None, [], [], None, [])
        function = ast.Lambda(parameters, self._expressions.compile(body))
        mapped = code.call(map, [function, *(vector.whole for vector in operands.values())])
        local = code.local("list")
        block += code.statements("LOCAL = None", LOCAL=local)
        whole = code.expression("LOCAL or (LOCAL := list(MAPPED))", LOCAL=local, MAPPED=mapped)
        factors = None
        is_product = isinstance(body, Operation) and body.op is Op.MULTIPLY and body.type is not Type.RATIONAL
        if is_product and all(isinstance(factor, Element) and factor.position is None for factor in body.operands):
            factors = operands[body.operands[0].fingerprint], operands[body.operands[1].fingerprint]
        return Lazy(whole, local, factors)

    def _built(self, expression: Expression, block: Block) -> Vector:
        """Lazy lists don't nest, or a chain of them would grow the code without bound."""
        vector = self._vector(expression, block)
        if not isinstance(vector, Lazy):
            return vector
        block.append(ast.Expr(vector.whole))
        return Vector(vector.local)

    def _reduce(self, reduction: Reduction, stream: Stream, block: Block) -> ast.expr:
        code, reducer, operands = self._code, Reducer(reduction), reduction.operands
        only = self._vector(operands[0], block) if len(operands) == 1 and operands[0].length else None
        if isinstance(only, View) and (slider := _slider_for(only, reducer)):
            result = code.expression(
                "SLIDERS[number].reduce(ITEMS, BUFFER.base, END)",
                SLIDERS=self._runtime.scratch(stream, partial(slider, reducer, only.width)),
                ITEMS=only.items,
                BUFFER=only.buffer,
                END=only.end,
            )
        elif isinstance(only, View):
            result = code.call(reducer.reduce, [only.in_any_order(code)])
        else:
            result = code.call(reducer.reduce, [only.whole if only else self.flattened(operands, block)])
        if isinstance(only, Lazy) and only.factors and reducer.adds:
            dot = code.call(reducer.dot, [factor.whole for factor in only.factors])
            result = code.expression("T if (T := DOT) is not None else SLOWLY", T=code.local(), DOT=dot, SLOWLY=result)
        return self._expressions.fitting(result, reduction.type)


def _slider_for(window: View, reducer: Reducer) -> type[RunningSum | Slider] | None:
    if reducer.adds and reducer.of_wholes and window.step == 1 and window.width > _WIDEST_SUMMED_ANEW:
        return RunningSum
    return Slider if window.width > _WIDEST_FOLDED_ANEW else None


def _spread(value: ast.expr, is_run: bool) -> ast.expr:
    return ast.Starred(value, ast.Load()) if is_run else value
