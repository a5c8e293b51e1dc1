"""One rule and the SELECTs that lead to it, as a function that computes them again and changes nothing."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import Key, Runtime
from tocsin.compiler.values import Values
from tocsin.language.expressions import KEY, Expression, VariableValue, Window
from tocsin.language.recomputing import recomputed
from tocsin.language.relations import LookedUp, Paired
from tocsin.language.rules import Rule
from tocsin.language.streams import Select, Stream


class Judged(NamedTuple):
    """By default, what there is when a WHERE keeps the record out."""

    met: bool | None = None
    over: bool | None = None
    row: tuple[Any, ...] | None = None
    values: Callable[[], tuple[Any, ...]] = tuple
    """Gives those of the actions' expressions."""


Again = Callable[[int, Key, Sequence[Any], Callable[[str, Any], Any]], Judged]
"""Takes a key's number, the key, the columns that the first stream carries, and what stands in for the windows.

That gets each window's fingerprint and operand, and gives its value.
"""


def compile_again(rule: Rule, runtime: Runtime) -> Again:
    """The flow's own loop must have been compiled, since this only reads the state that that has asked for."""
    return _Builder(runtime).function(rule)


class _Builder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._code = code = Code()
        self._expressions = ExpressionCompiler(code, lambda: None)
        self._values = Values(code, self._expressions, runtime)
        self._body = Block()

    def function(self, rule: Rule) -> Again:
        code, expressions, (first, *derived) = self._code, self._expressions, recomputed(rule.stream)
        several = len(first.keys) > 1
        for n in range(len(first.keys)):
            expressions.fields[KEY, n] = code.expression("key[N]", N=n) if several else code.expression("key")
        self._assign(first, self._runtime.carried(first), code.expression("row"))
        for stream in derived:
            if isinstance(stream, Select):
                self._select(stream)
            else:
                self._widen(stream)
        self._prepare(rule.expressions)
        return code.function(
            code.statements(
                """
                def again(number, key, row, window):
                    BODY
                    met = WHEN
                    return JUDGED(met, OVER, ROW, lambda: VALUES)
                """,
                BODY=self._body,
                JUDGED=Judged,
                WHEN=expressions.compile(rule.condition),
                OVER=expressions.compile(rule.until) if rule.until else code.expression("met is False"),
                ROW=code.tuple(self._values.fields(rule.stream)),
                VALUES=code.tuple([expressions.compile(e) for step in rule.steps for e in step.expressions.values()]),
            )
        )

    def _select(self, select: Select) -> None:
        if select.where:
            self._prepare([select.where])
            passes = self._expressions.holds(select.where)
            self._body += self._code.statements("if not PASSES: return JUDGED()", PASSES=passes, JUDGED=Judged)
        self._prepare(select.expressions)
        for position, expression in enumerate(select.expressions):
            self._values.define(select, position, expression, self._body)

    def _widen(self, stream: Stream) -> None:
        """A LOOKUP or a pair, which add columns to those of their first input."""
        code, parent = self._code, stream.inputs[0]
        if isinstance(stream, LookedUp):
            self._prepare(stream.match.values)
            values = list(map(self._expressions.compile, stream.match.values))
            self._body += code.statements(
                "found = FIND(PROBE) or NULLS",
                FIND=self._runtime.finder(stream),
                PROBE=values[0] if len(values) == 1 else code.tuple(values),
                NULLS=tuple(column.null for column in stream.table.columns),
            )
            added: Any = code.tuple([code.expression("found[N]", N=n) for n in stream.places])
        else:
            assert isinstance(stream, Paired)
            nulls = tuple(column.null for column in stream.inputs[1].columns)
            added = code.expression("PARTNERS[number] or NULLS", PARTNERS=self._runtime.partners(stream), NULLS=nulls)
        for position, column in enumerate(parent.columns):
            self._values.define(stream, position, column.value, self._body)
        self._assign(stream, range(len(parent.columns), len(stream.columns)), added)

    def _assign(self, stream: Stream, positions: Sequence[int], row: Any) -> None:
        if names := self._values.new_locals(stream, positions):
            self._body += self._code.statements("FIELDS = ROW", FIELDS=self._code.tuple(names), ROW=row)

    def _prepare(self, wanted: Iterable[Expression]) -> None:
        """Reads the variables and windows in these expressions into locals."""
        code, expressions = self._code, self._expressions
        for node in (node for expression in wanted for node in expression.walk()):
            if isinstance(node, VariableValue) and node.name not in expressions.variables:
                local = expressions.variables[node.name] = code.local("variable")
                self._body += code.statements("L = VALUES[number]", L=local, VALUES=self._runtime.variable(node.name))
            elif isinstance(node, Window) and node.fingerprint not in expressions.windows:
                operand = expressions.compile(node.operands[0])
                value = code.expression("window(NAME, OPERAND)", NAME=node.fingerprint, OPERAND=operand)
                local = expressions.windows[node.fingerprint] = code.local("window")
                self._body += code.statements("L = VALUE", L=local, VALUE=expressions.fitting(value, node.type))
