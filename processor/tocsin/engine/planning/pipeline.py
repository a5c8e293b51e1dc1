"""A pipeline is a stage's operators as one program, which takes each record through all of them in order."""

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
from tocsin.engine.windows.fading import FadingWindow
from tocsin.engine.windows.fold_windows import FoldWindow
from tocsin.engine.windows.offsets import DelayLine, Earliest
from tocsin.engine.windows.rings import RingColumn, fits_ring
from tocsin.engine.windows.sliding import WindowColumn
from tocsin.engine.windows.stateful import StatefulWindow
from tocsin.engine.windows.tally_windows import TallyWindow
from tocsin.engine.windows.window_input import WindowInput
from tocsin.guards.states import StatefulCode
from tocsin.language.model.expressions import Expression, Window
from tocsin.language.model.streams import Stream
from tocsin.plugin import Fold

TOO_OLD = "records too old for a window"


@dataclass
class Operator:
    """This is what `check --explain` says of one operator."""

    name: str
    state_columns: list[str]
    steps: int


class Pipeline:
    """A pipeline holds what a stage's operators share while they are planned.

    A *turn* is the work for one record, expiry or instant. No record is passed from one operator to the next. Each one
    reads its inputs' values, and leaves these for the operators after it:

    - `expressions.fields[stream.name, position]` has the value of each of its stream's columns.
    - `flags[stream]` says whether the stream has a record in this turn. None means that it always has one. Only a
      stream that is its own `sequence` sets this. One that has a record whenever its input has shares that input's.

    `cursor` points to the state of the turn's key, and `time`, `watermark` and `present` hold the turn's times.
    """

    def __init__(self, state: TaskState) -> None:
        self.state, self.stage, self.program = state, state.stage, Program()
        self.expressions = Expressions(self.program, state.outputs.counter(NO_RESULT))
        self.cursor = Cursor(index=state.table.index, slot=Register.of(BARE, 0))
        self.time, self.watermark, self.present, self.idled_to = (Register.of(BARE, 0) for _ in range(4))
        self.turn = Turn(cursor=self.cursor, time=self.time, watermark=self.watermark, present=self.present)
        self.turn.idled_to = self.idled_to
        self.key: Lazy
        timed = [stream for stream in self.stage.streams.values() if stream.makes_records]
        self.expiring = {stream: Register.of(TRUTH, False) for stream in timed}
        """Each of these says whether the turn is for a timer of that stream, and has no record from outside."""
        self.expiries = {stream: Chain() for stream in timed}
        """Each of these chains starts the turn for a timer of that stream. Its handler passes it to `run_turn`."""
        self.deleting = Register.of(TRUTH, False)
        """This says whether the record from outside is a delete, which no index takes as an entry."""
        self.again, self.first_pass = Register.of(TRUTH, False), Register.of(TRUTH, True)
        """An operator raises `again` if it has a further record in this turn. All operators then get another pass."""
        self.flags: dict[Stream, Register | None] = {}
        self.indexes: dict[Stream, Value] = {}
        """Each of these is the number of the record among its key's records of that sequence."""
        self.behind: dict[Stream, Register] = {}
        """Each of these says whether the key has had a newer record of that sequence."""
        self.emptied: dict[Stream | None, Value] = {}
        """For live groups, each of these says whether the group has no entry left."""
        self.timelines: dict[tuple[str, ...], WholeColumn] = {}
        """These are the keys' latest times for streams that go by only some of the stage's records."""
        self.cases: dict[Stream, Count] = {}
        """These count the records of each sequence that a symptom is measured against."""
        self.riders: dict[tuple[str, str], Value] = {}
        """These are the riders' values, by their root's name and their id. Read one only in a turn of that root."""
        self.coordinates: list[Register] = []
        """Where a dump needs them, these are the partition and offset of the turn's message."""
        self.operators: list[Operator] = []

    @contextmanager
    def operator(self, name: str, stream: Stream | None = None) -> Iterator[None]:
        """Groups the steps and state columns that are added within it as one operator, for `check --explain`.

        Given a stream, the steps run only in the turns in which that stream has a record.
        """
        program, state_columns = self.program, self.state.table.state_columns
        known, length = len(state_columns), program.length
        with program.if_true(self.flags[stream.sequence] if stream else None):
            yield
        added = list(islice(reversed(state_columns), len(state_columns) - known))[::-1]
        self.operators.append(Operator(name, added, program.length - length))

    def flag(self, stream: Stream) -> Register:
        """Returns the register that says whether the stream has a record in this turn."""
        return self.flags[stream.sequence] or self.program.true

    def index(self, stream: Stream) -> Value:
        """Returns the number of this turn's record among the key's records of the stream."""
        return self.indexes[stream.sequence]

    def now(self, stream: Stream) -> Value:
        """Returns the key's latest time for the stream, and enters it in `timelines`, so that it is kept up to date."""
        if (column := self.state.timeline(stream)) is not self.state.table.latest:
            self.timelines[stream.timeline] = column
        return field_at(self.cursor, column)

    def symptom(self, name: str, subject: str, stream: Stream) -> Count:
        """Returns the counter for those of the stream's records that show the symptom."""
        return self.state.outputs.watch(name, subject, self.cases.setdefault(stream.sequence, Count()))

    def add_windows(self, expressions: Iterable[Expression]) -> None:
        """Adds the expressions' windows. They take every record, so they go ahead of any step that might skip them."""
        for expression in expressions:
            for node in expression.walk():
                if isinstance(node, Window) and node.fingerprint not in self.expressions.windows:
                    self._add_window(node)

    def see(self, stream: Stream | None) -> None:
        """Adds the steps that restart the key's FORGET AFTER for this stream, or for the sources if it is None."""
        if lifetime := self.state.lifetimes.of(stream):
            self.program.add(write_fields, self.cursor, lifetime.seen.offset, lifetime.seen.fields, [self.present])
            lifetime.deadlines.add_steps(self.program, self.cursor, self.present)

    def _add_window(self, window: Window) -> None:
        state, stream, aggregate = self.state, self.stage.streams[window.stream], window.aggregate
        subject = f"{window.name}(... : {window.extent}) on {stream.title}"
        now, too_old = self.now(stream), []
        if window.timed:
            too_old = [state.outputs.counter(TOO_OLD), self.symptom("too_old", subject, stream)]
        title = f"state of {window.name.lower()}(...) on {stream.title}" if window.is_function else f"window {subject}"
        with self.operator(title, stream):
            column: WindowColumn
            if isinstance(aggregate, StatefulCode):
                column = StatefulWindow(window, aggregate)
            elif isinstance(aggregate, Fold) and aggregate.fades:
                column = FadingWindow(window, aggregate)
            elif isinstance(aggregate, Fold):
                column = RingColumn(window) if fits_ring(window) else FoldWindow(window, aggregate)
            else:
                column = TallyWindow(window, aggregate)
            if window.delay or window.held_back:
                column.line = state.add(DelayLine(window), stream)
            if window.full:
                column.earliest = state.add(Earliest(window), stream)
            state.windows[window.fingerprint], column.latest = state.add(column, stream), state.timeline(stream)
            value = self.expressions.value(window.operands[0])
            result = column.aggregate(self.expressions, WindowInput(self.cursor, [value], self.time, now, too_old))
        self.expressions.windows[window.fingerprint] = result
