"""This module compiles a rule and the SELECTs before it into a function that computes them with no side effect."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.expressions import arithmetic
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.operators.pairs import define_pair
from tocsin.engine.operators.storing import field_at
from tocsin.engine.program import basics
from tocsin.engine.program.program import Block, Function, Lazy, Program, Value
from tocsin.engine.program.values import OBJECT, TRUTH, Register
from tocsin.engine.rules.judging import Again, Judged
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.tables.operator import look_up
from tocsin.engine.task_state import TaskState
from tocsin.language.analysis.recomputing import recomputed
from tocsin.language.model.expressions import KEY, Expression, FunctionCall, VariableValue, Window
from tocsin.language.model.relations import LookedUp, Paired
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Select, Stream


def compile_again(rule: Rule, state: TaskState) -> Again:
    """Compiles the rule. The task's own pipeline must be planned first, since this reads its state columns."""
    return _Again(rule, state)


class _Again:
    def __init__(self, rule: Rule, state: TaskState) -> None:
        self._state, self._cursor, self._program = state, Cursor(), Program()
        self._expressions = expressions = Expressions(self._program)
        expressions.batch_steps = self._add_batch_call
        self._window: Callable[[str, Any], Any] = lambda *_: None
        program, argument, (first, *derived) = self._program, Register.of(OBJECT), recomputed(rule.stream)
        key, row = (Lazy(OBJECT, basics.item, argument, place) for place in (0, 1))
        for n, part in enumerate(first.keys.values()):
            expressions.fields[KEY, n] = Lazy(kind_of_value(part), basics.item, key, n)
        expressions.define_items(first, state.plan.carried(first), row)
        result = program.result(OBJECT, basics.move, Register.of(OBJECT))
        with program.block() as block:
            for stream in derived:
                self._compute(stream, block, result)
            self._prepare(rule.expressions)
            met = program.fetch(expressions.value(rule.condition))
            over = expressions.value(rule.until) if rule.until else program.result(TRUTH, arithmetic.falsity, met)
            program.move(program.tuple([met, over, expressions.record(rule.stream)]), result)
        self._judge = Function(program, program.chain, argument, result)
        with program.writing() as chain:
            values = program.tuple([expressions.value(e) for step in rule.steps for e in step.expressions.values()])
            self._values = Function(program, chain, Register.of(OBJECT), program.fetch(values))

    def __call__(self, slot: int, key: Key, row: Sequence[Any], window: Callable[[str, Any], Any]) -> Judged:
        """Computes the rule for one key. The result's `values` are right only until the next call."""
        table = self._state.table
        self._cursor.record, self._window = table.start + slot * table.width * 8, window
        found = self._judge((key if isinstance(key, tuple) else (key,), row))
        if not isinstance(found, tuple):
            return Judged(fails_having=bool(found))
        return Judged(*found, values=self._values)  # type: ignore[misc]

    def _compute(self, stream: Stream, block: Block, result: Register) -> None:
        """Computes a stream's record. If a filter keeps it out, the result is whether that is a HAVING."""
        expressions = self._expressions
        if isinstance(stream, Select):
            if stream.where:
                self._prepare([stream.where])
                self._program.move(Register.of(OBJECT, stream.is_having), result)
                block.leave_unless(basics.is_true, expressions.value(stream.where))
            self._prepare(stream.expressions)
            expressions.define(stream, stream.expressions)
        elif isinstance(stream, LookedUp):
            self._prepare(stream.match.values)
            look_up(stream, self._state.finder(stream), expressions)
        else:
            assert isinstance(stream, Paired)
            define_pair(stream, self._state.partners[stream], self._cursor, expressions)

    def _add_batch_call(self, call: FunctionCall, values: list[Value]) -> Value:
        results = self._state.results_of(call)
        return results.add_steps(self._expressions, self._cursor, values, results.settle)

    def _prepare(self, wanted: Iterable[Expression]) -> None:
        """Reads the variables and windows in these expressions."""
        program, expressions = self._program, self._expressions
        for node in (node for expression in wanted for node in expression.walk()):
            if isinstance(node, VariableValue) and node.name not in expressions.variables:
                column = self._state.variable(node.name)
                expressions.variables[node.name] = program.fetch(field_at(self._cursor, column))
            elif isinstance(node, Window) and node.fingerprint not in expressions.windows:
                operands = node.fingerprint, expressions.value(node.operands[0])
                found = program.call(lambda *given: self._window(*given), *operands, gives=kind_of_value(node))
                expressions.windows[node.fingerprint] = found
