"""What the parts of one slot's code share."""

import ast
from collections.abc import Callable, Iterable
from typing import LiteralString

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import NO_RESULT, Column, Runtime
from tocsin.compiler.values import Values
from tocsin.compiler.windows import compile_window
from tocsin.language.expressions import KEY, Expression, Window
from tocsin.language.flows import Flow
from tocsin.language.relations import Index
from tocsin.language.streams import Stream
from tocsin.plugin import format_duration


class Slot:
    """Its code is flat. A stream that may have no record has a flag, which guards all that reads it."""

    def __init__(self, flow: Flow, runtime: Runtime) -> None:
        self.flow = flow
        self.runtime = runtime
        self.code = code = Code()
        self.expressions = ExpressionCompiler(code, runtime.counter(NO_RESULT))
        self.values = Values(code, self.expressions, runtime)
        self.prologue = Block()
        """It runs once, where the body may have to be gone through again."""
        self.body = Block()
        self.expiring = {index: code.local("expiring") for index in flow.all_of(Index)}
        """Whether the slot is for an expiry of this index, and has no record from outside."""
        self.timelines: dict[tuple[str, ...], tuple[ast.expr, Column]] = {}
        self.cases: dict[Stream, list[int]] = {}
        self.null_counts: dict[str, list[int]] = {}
        self.emptied: dict[Stream | None, ast.expr] = {}
        """For live groups: whether the group has no entry left."""
        self.rechecks: list[Callable[[int, int], None]] = []
        """Filled while a slot runs, by the rules that a record out of order has opened an episode of."""
        self.behind: dict[Stream, ast.expr] = {}
        """Whether the key has had a newer record of the stream."""
        self.flags: dict[Stream, ast.expr | None] = {}
        self.indexes: dict[Stream, ast.expr] = {}
        """These three are by the stream's sequence."""
        several = len(flow.key_types) > 1
        for n in range(len(flow.key_types)):
            self.expressions.fields[KEY, n] = code.expression("key[N]", N=n) if several else code.expression("key")

    def flag(self, stream: Stream) -> ast.expr:
        return self.flags[stream.sequence] or self.code.node(True)

    def index(self, stream: Stream) -> ast.expr:
        return self.indexes[stream.sequence]

    def find_key(self) -> Block:
        find: LiteralString = "number = CHANGED.get(key)\nif number is None: number = TOUCH(key, time)"
        return Block(self.code.statements(find, CHANGED=self.runtime.changed, TOUCH=self.runtime.touch))

    def now(self, stream: Stream) -> ast.expr:
        """The key's latest time, for the stream."""
        if (column := self.runtime.timeline(stream)) is self.runtime.latest:
            return self.code.expression("now")
        return self.timelines.setdefault(stream.timeline, (self.code.local("now"), column))[0]

    def symptom(self, name: str, subject: str, stream: Stream) -> list[int]:
        """Where to count those of the stream's records that show it."""
        if stream.sequence not in self.cases:
            cases = self.cases[stream.sequence] = [0]
            if self.flags[stream.sequence] is not None:
                self.add(stream, self.code.statements("CASES[0] += 1", CASES=cases))
        return self.runtime.symptom(name, subject, self.cases[stream.sequence])

    def add(self, stream: Stream, block: list[ast.stmt]) -> None:
        """Adds code that runs for each record of the stream."""
        flag = self.flags[stream.sequence]
        last = self.body[-1] if self.body else None
        if flag is None:
            self.body += block
        elif isinstance(last, ast.If) and last.test is flag and not last.orelse:
            last.body += block
        elif block:
            self.body.append(ast.If(flag, list(block), []))

    def add_windows(self, expressions: Iterable[Expression]) -> None:
        """Windows step on every record, so they go ahead of any expression that might skip them."""
        for expression in expressions:
            for node in expression.walk():
                if isinstance(node, Window) and node.fingerprint not in self.expressions.windows:
                    stream = self.flow.streams[node.stream]
                    now, subject = (
                        self.now(stream),
                        f"{node.name}(... : {format_duration(node.width)}) on {stream.title}",
                    )
                    too_old = self.symptom("too_old", subject, stream) if node.timed else [0]
                    self.add(stream, compile_window(node, now, too_old, self.code, self.expressions, self.runtime))

    def see(self, stream: Stream | None) -> list[ast.stmt]:
        """Notes that a lifetime's key has had a record. None is that of the sources."""
        if (seen := self.runtime.seen(stream)) is None:
            return []
        return self.code.statements(
            """
            seen = SEEN[number]
            if seen is None or seen > present:
                START_LIFE(number, STREAM, present)
            SEEN[number] = present
            """,
            SEEN=seen,
            START_LIFE=self.runtime.start_life,
            STREAM=stream,
        )

    def period(self, stream: Stream) -> int:
        """A signal's interval, in ticks."""
        assert stream.interval and self.flow.tick
        return int(stream.interval / self.flow.tick)

    def on_grid(self, stream: Stream) -> ast.expr:
        """Whether the slot is at one of the signal's own instants."""
        period = self.period(stream)
        return self.code.node(True) if period == 1 else self.code.expression("not tick % PERIOD", PERIOD=period)

    def number_on_grid(self, stream: Stream) -> ast.expr:
        period = self.period(stream)
        return self.code.expression("tick") if period == 1 else self.code.expression("tick // PERIOD", PERIOD=period)
