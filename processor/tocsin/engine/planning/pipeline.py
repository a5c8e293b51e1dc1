"""A flow's operators as one program, which takes each record of a batch through all of them in turn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from tocsin.engine.expressions.planner import Expressions
from tocsin.engine.operators.storing import field_at, write_fields
from tocsin.engine.outputs import NO_RESULT, Count
from tocsin.engine.planning.turns import Turn
from tocsin.engine.program.program import Chain, Lazy, Program, Value
from tocsin.engine.program.values import BARE, TRUTH, Register
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.engine.task_state import TaskState
from tocsin.engine.windows.fold_windows import FoldWindow
from tocsin.engine.windows.rings import RingColumn, fits_ring
from tocsin.engine.windows.sliding import WindowColumn
from tocsin.engine.windows.tally_windows import TallyWindow
from tocsin.language.model.expressions import Expression, Window
from tocsin.language.model.relations import Index
from tocsin.language.model.streams import Stream
from tocsin.plugin import Fold, format_duration

TOO_OLD = "records too old for a window"


@dataclass
class Operator:
    """What `check --explain` says of one operator."""

    name: str
    state_columns: list[str]
    steps: int


class Pipeline:
    """It holds what the operators share while they are planned.

    A *turn* is the work for one record, expiry or instant. A stream that may have no record in a turn has a flag.
    """

    def __init__(self, state: TaskState) -> None:
        self.state, self.stage, self.program = state, state.stage, Program()
        self.expressions = Expressions(self.program, state.outputs.counter(NO_RESULT))
        self.cursor = Cursor(index=state.table.index, slot=Register.of(BARE, 0))
        self.time, self.watermark, self.present, self.idled_to = (Register.of(BARE, 0) for _ in range(4))
        self.turn = Turn(cursor=self.cursor, time=self.time, watermark=self.watermark, present=self.present)
        self.turn.idled_to = self.idled_to
        self.key: Lazy
        self.expiring = {index: Register.of(TRUTH, False) for index in self.stage.all_of(Index)}
        """Whether the turn is for an expiry of this index, and has no record from outside."""
        self.expiries = {index: Chain() for index in self.expiring}
        self.again, self.first_pass = Register.of(TRUTH, False), Register.of(TRUTH, True)
        """A turn in which a stream may have several records goes through the operators again until it has no more."""
        self.flags: dict[Stream, Register | None] = {}
        self.indexes: dict[Stream, Value] = {}
        self.behind: dict[Stream, Register] = {}
        """Whether the key has had a newer record of the stream. These three are by the stream's sequence."""
        self.emptied: dict[Stream | None, Value] = {}
        """For live groups: whether the group has no entry left."""
        self.timelines: dict[tuple[str, ...], WholeColumn] = {}
        self.cases: dict[Stream, Count] = {}
        self.operators: list[Operator] = []

    @contextmanager
    def operator(self, name: str, stream: Stream | None = None) -> Iterator[None]:
        """What is added within this is one operator. Given a stream, it runs only for that stream's records."""
        program, state_columns = self.program, self.state.table.state_columns
        known, length = len(state_columns), program.length
        with program.if_true(self.flags[stream.sequence] if stream else None):
            yield
        added = list(islice(reversed(state_columns), len(state_columns) - known))[::-1]
        self.operators.append(Operator(name, added, program.length - length))

    def flag(self, stream: Stream) -> Register:
        return self.flags[stream.sequence] or self.program.true

    def index(self, stream: Stream) -> Value:
        return self.indexes[stream.sequence]

    def now(self, stream: Stream) -> Value:
        """Gives the key's latest time, for the stream. Asking for it also keeps it up to date."""
        if (column := self.state.timeline(stream)) is not self.state.table.latest:
            self.timelines[stream.timeline] = column
        return field_at(self.cursor, column)

    def symptom(self, name: str, subject: str, stream: Stream) -> Count:
        """Gives where to count those of the stream's records that show it."""
        return self.state.outputs.watch(name, subject, self.cases.setdefault(stream.sequence, Count()))

    def add_windows(self, expressions: Iterable[Expression]) -> None:
        """Windows step on every record, so they go ahead of any expression that might skip them."""
        for expression in expressions:
            for node in expression.walk():
                if isinstance(node, Window) and node.fingerprint not in self.expressions.windows:
                    self._add_window(node)

    def see(self, stream: Stream | None) -> None:
        """Notes that a lifetime's key has had a record. None is that of the sources."""
        if lifetime := self.state.lifetimes.of(stream):
            self.program.add(write_fields, self.cursor, lifetime.seen.offset, lifetime.seen.fields, [self.present])
            self.state.lifetimes.watch(lifetime).add_steps(self.program, self.cursor, self.present)

    def _add_window(self, window: Window) -> None:
        state, stream, aggregate = self.state, self.stage.streams[window.stream], window.aggregate
        subject = (
            f"{window.name}(... : {format_duration(window.width) if window.timed else window.width}) on {stream.title}"
        )
        now, too_old = self.now(stream), []
        if window.timed:
            too_old = [state.outputs.counter(TOO_OLD), self.symptom("too_old", subject, stream)]
        with self.operator(f"window {subject}", stream):
            column: WindowColumn
            if isinstance(aggregate, Fold):
                column = RingColumn(window) if fits_ring(window) else FoldWindow(window, aggregate)
            else:
                column = TallyWindow(window, aggregate)
            state.windows[window.fingerprint], column.latest = state.add(column, stream), state.timeline(stream)
            value = self.expressions.value(window.operands[0])
            result = column.aggregate(self.expressions, self.cursor, value, self.time, now, too_old)
        self.expressions.windows[window.fingerprint] = result
