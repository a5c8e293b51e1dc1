"""One source and all that is computed from it, as one loop over a batch.

The body of the loop is one slot, and is flat: the streams, parents first, then the rules in plan
order. A stream that may have no record in the slot has a flag, which guards all that reads it.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.rules import compile_rule
from tocsin.compiler.runtime import Key, Runtime
from tocsin.compiler.windows import compile_window
from tocsin.language.expressions import Expression, Window
from tocsin.language.plan import Flow, Select, Stream

NO_RESULT = "results that were NULL (overflow, division by zero or a failed conversion)"
_TRIM_EVERY = 32
_MOST_INLINE_FIELDS = 4096

Loop = Callable[[Sequence[Key], Sequence[int], Sequence[int], Sequence[Sequence[Any]], int], int]
"""Takes the records' keys, times, clock marks and fields, and the clock. Gives the new clock."""


def compile_flow(flow: Flow, runtime: Runtime) -> Loop:
    return _FlowCompiler(flow, runtime).compile()


class _FlowCompiler:
    def __init__(self, flow: Flow, runtime: Runtime) -> None:
        self._flow = flow
        self._runtime = runtime
        self._code = Code()
        self._expressions = ExpressionCompiler(self._code, runtime.counter(NO_RESULT))
        self._flags: dict[Stream, ast.expr | None] = {flow.source: None}
        self._indexes: dict[Stream, ast.expr] = {}

    def compile(self) -> Loop:
        code, flow, runtime = self._code, self._flow, self._runtime
        fields = [code.local("field") for _ in flow.source.fields]
        self._expressions.fields |= {(flow.source.name, n): field for n, field in enumerate(fields)}
        slot = self._read_variables()
        slot += self._number(flow.source) + self._keep(flow.source)
        for select in flow.selects:
            slot += self._select(select)
        rows = {}
        for stream, rules in Counter(rule.stream for rule in flow.rules).items():
            rows[stream] = self._row(stream, rules, slot)
        for rule in flow.rules:
            index = self._indexes[rule.stream.sequence]
            block = self._windows(rule.expressions)
            block += compile_rule(rule, runtime.rule(rule), index, rows[rule.stream], code, self._expressions)
            slot += self._guard(rule.stream, block)
        if flow.spans:
            captures = runtime.captures
            slot += code.statements(
                "if OPEN[number] is not None: SETTLE(number, clock)",
                OPEN=captures.open,
                SETTLE=captures.settle,
            )
        return code.function(self._loop(fields, slot))

    def _loop(self, fields: Sequence[ast.expr], slot: Block) -> list[ast.stmt]:
        code, runtime = self._code, self._runtime
        if runtime.timers is None:
            before, tick = code.statements("clock = max(clock, max(marks))"), []
        else:
            before = []
            tick = code.statements(
                """
                if mark > clock:
                    clock = mark
                    if clock > TIMERS.due:
                        EXPIRE(clock)
                """,
                TIMERS=runtime.timers,
                EXPIRE=runtime.expire,
            )
        return code.statements(
            """
            def loop(keys, times, marks, columns, clock):
                BEFORE
                for RECORD in zip(keys, times, marks, *columns):
                    TICK
                    number = CHANGED.get(key)
                    if number is None:
                        number = TOUCH(key, time)
                    now = LATEST[number]
                    if time > now:
                        now = LATEST[number] = time
                    SLOT
                return clock
            """,
            BEFORE=Block(before),
            RECORD=code.tuple([*(ast.Name(name, ast.Load()) for name in ("key", "time", "mark")), *fields]),
            TICK=Block(tick),
            CHANGED=runtime.changed,
            TOUCH=runtime.touch,
            LATEST=runtime.latest,
            SLOT=slot,
        )

    def _read_variables(self) -> Block:
        # Reading them all first is what hides a slot's writes from the slot.
        block = Block()
        for name in self._flow.variable_users:
            local = self._expressions.variables[name] = self._code.local("variable")
            block += self._code.statements("LOCAL = VALUES[number]", LOCAL=local, VALUES=self._runtime.variable(name))
        return block

    def _select(self, select: Select) -> list[ast.stmt]:
        code, expressions = self._code, self._expressions
        before: list[ast.stmt] = []
        block = Block()
        if select.sequence is select:
            self._flags[select] = self._flags[select.parent.sequence]
            if select.where:
                flag = self._flags[select] = code.local("present")
                test = self._windows([select.where])
                test += code.statements("FLAG = WHERE", FLAG=flag, WHERE=expressions.compile(select.where))
                before = code.statements("FLAG = False", FLAG=flag) + self._guard(select.parent, test)
            block += self._number(select)
        block += self._windows(select.expressions)
        for position, expression in enumerate(select.expressions):
            value = expressions.compile(expression)
            if not isinstance(value, ast.Name | ast.Constant):
                local = code.local("field")
                block += code.statements("LOCAL = VALUE", LOCAL=local, VALUE=value)
                value = local
            expressions.fields[select.name, position] = value
        block += self._keep(select)
        return before + self._guard(select, block)

    def _number(self, stream: Stream) -> list[ast.stmt]:
        code, runtime = self._code, self._runtime
        index = self._indexes[stream] = code.local("index")
        block = code.statements(
            "INDEX = COUNTS[number]; COUNTS[number] = INDEX + 1", INDEX=index, COUNTS=runtime.counts(stream)
        )
        if (seen := runtime.seen(stream)) is not None:
            block += code.statements(
                """
                if SEEN[number] is None:
                    START_LIFE(number, NAME, clock)
                SEEN[number] = clock
                """,
                SEEN=seen,
                START_LIFE=runtime.start_life,
                NAME=stream.name,
            )
        return block

    def _keep(self, stream: Stream) -> list[ast.stmt]:
        """Hands the stream's record to its history and its tap."""
        code, captures = self._code, self._runtime.captures
        fields = [self._expressions.compile(value) for value in stream.values]
        block = []
        if (history := captures.history(stream)) is not None:
            index = self._indexes[stream.sequence]
            block += code.statements(
                """
                history = HISTORY[number]
                history.stamps.append(now)
                history.items.append(ITEM)
                if not INDEX % EVERY:
                    TRIM(number, NAME)
                """,
                HISTORY=history,
                ITEM=code.tuple([code.expression("time"), index, *fields]),
                INDEX=index,
                EVERY=_TRIM_EVERY,
                TRIM=captures.trim,
                NAME=stream.name,
            )
        if (tap := self._runtime.tap(stream)) is not None:
            block += code.statements("TAP.append((key, ROW))", TAP=tap, ROW=code.tuple(fields))
        return block

    def _row(self, stream: Stream, rules: int, slot: Block) -> ast.expr:
        """A rule builds the record only as it fires, unless spelling that out for each would bloat the code."""
        row = self._code.tuple([self._expressions.compile(value) for value in stream.values])
        if rules * len(stream.values) <= _MOST_INLINE_FIELDS:
            return row
        local = self._code.local("row")
        slot += self._guard(stream, Block(self._code.statements("LOCAL = ROW", LOCAL=local, ROW=row)))
        return local

    def _windows(self, expressions: Iterable[Expression]) -> Block:
        """Windows step on every record, so they go ahead of any expression that might skip them."""
        block = Block()
        for expression in expressions:
            for node in expression.walk():
                if isinstance(node, Window) and node.fingerprint not in self._expressions.windows:
                    block += compile_window(node, self._code, self._expressions, self._runtime)
        return block

    def _guard(self, stream: Stream, block: Block) -> list[ast.stmt]:
        flag = self._flags[stream.sequence]
        return block if flag is None else self._code.statements("if FLAG: BLOCK", FLAG=flag, BLOCK=block)
