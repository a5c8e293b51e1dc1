"""What the parts of one slot's code share."""

import ast
from collections.abc import Iterable

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import Runtime
from tocsin.compiler.values import Values
from tocsin.compiler.windows import compile_window
from tocsin.language.expressions import KEY, Expression, Window
from tocsin.language.plan import Flow
from tocsin.language.streams import Stream

NO_RESULT = "results that were NULL (overflow, division by zero or a failed conversion)"


class Slot:
    """Its code is flat. A stream that may have no record has a flag, which guards all that reads it."""

    def __init__(self, flow: Flow, runtime: Runtime) -> None:
        self.flow = flow
        self.runtime = runtime
        self.code = code = Code()
        self.expressions = ExpressionCompiler(code, runtime.counter(NO_RESULT))
        self.values = Values(code, self.expressions, runtime)
        self.body = Block()
        self.flags: dict[Stream, ast.expr | None] = {}
        self.indexes: dict[Stream, ast.expr] = {}
        """Both are by the stream's sequence."""
        several = len(flow.key_types) > 1
        for n in range(len(flow.key_types)):
            self.expressions.fields[KEY, n] = code.expression("key[N]", N=n) if several else code.expression("key")

    def flag(self, stream: Stream) -> ast.expr:
        return self.flags[stream.sequence] or self.code.node(True)

    def index(self, stream: Stream) -> ast.expr:
        return self.indexes[stream.sequence]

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
                    self.add(
                        self.flow.streams[node.stream], compile_window(node, self.code, self.expressions, self.runtime)
                    )

    def see(self, stream: Stream | None) -> list[ast.stmt]:
        """Notes that a lifetime's key has had a record. None is that of the sources."""
        if (seen := self.runtime.seen(stream)) is None:
            return []
        return self.code.statements(
            """
            if SEEN[number] is None:
                START_LIFE(number, STREAM, clock)
            SEEN[number] = clock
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
