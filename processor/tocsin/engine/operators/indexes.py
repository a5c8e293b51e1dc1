"""INDEX keeps the latest record of each key as its entry, and emits a record when that entry expires."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tocsin.engine.operators.storing import KeptColumns, KeyPart, field_at
from tocsin.engine.planning.turns import Turn, run_turn
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import NULL_WORD, TIME, TRUTH, Register
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.state.key_index import Cursor, Part, record_at, reset
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.engine.time.agenda import Agenda
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers
from tocsin.kernels import Ints, Many, Struct, kernel
from tocsin.language import limits
from tocsin.language.model.relations import Index
from tocsin.language.model.streams import Stream
from tocsin.plugin import SECOND, TIME_MAX

if TYPE_CHECKING:
    from tocsin.engine.planning.pipeline import Pipeline


def by_column(stream: Stream, row: Sequence[Any]) -> dict[str, Any]:
    """Returns a record as a dict by column id. Saved so, it follows its fields through an edit of the plan."""
    return dict(zip(stream.column_ids, row, strict=True))


def in_columns(stream: Stream, saved: dict[str, Any]) -> tuple[Any, ...]:
    """Returns the record that `by_column` saved, with NULL for each column that it lacks."""
    return tuple(saved.get(id, column.null) for id, column in zip(stream.column_ids, stream.columns, strict=True))


class _Expiry(Struct):
    turn: Turn
    chain: Ints
    """This points to the first instruction of the turn for an expiry."""
    timers: Agenda
    parts: Many[Part]
    offset: int
    ttl: int


class Entries(WordColumn):
    """This column holds each key's entry, and is the timer handler for its expiry.

    An entry is its record's time, the present just after that record, and the record's columns.
    """

    def __init__(self, index: Index, kept: KeptColumns, timers: Timers, expiry: _Expiry) -> None:
        fields = [StateField("time", TIME), StateField("seen", TIME), *kept.fields]
        super().__init__(self.name_for(index), fields, pins_key=True, from_key=kept.from_key)
        self.index, self._kept, self._timers, self._expiry = index, kept, timers, expiry
        self.kind = timers.add(self, in_idle_time=True)
        self.early_windows: SparseColumn | None = None
        """For an index over flushes, this has each key's tumbling windows that idle time has shown before their flush.
        """

    @staticmethod
    def name_for(index: Index) -> str:
        return f"entry:{index.name}"

    def is_used(self, slot: int) -> bool:
        return self._times(slot)[0] != NULL_WORD

    def waiting(self) -> range:
        return range(len(self._table) if self.index.ttl is not None else 0)

    def watch(self, slot: int) -> None:
        """Sets the timer for the expiry of the key's entry, if that has one."""
        if (deadline := self.deadline(slot)) is not None:
            self._timers.set(deadline, self._table.keys[slot], self.kind)

    def time_at(self, slot: int, watermark: int) -> int:
        """Returns the entry's own time, moved on as far as the watermark has moved since."""
        time, seen = self._times(slot)
        return watermark if time == NULL_WORD else min(time + max(watermark - seen, 0), TIME_MAX)

    def deadline(self, slot: int) -> int | None:
        return self._times(slot)[1] + self._ttl(slot) if self.is_used(slot) and self.index.ttl is not None else None

    def on_timer(self, slot: int, present: int) -> None:
        """Expires the entry, unless a tumbling window that is yet to be flushed keeps it alive, as its flush would."""
        time, seen = self._times(slot)
        ttl = self._ttl(slot)
        early = [early[0] for early in self.early_windows.values[slot] or ()] if self.early_windows else []
        if starts := [start for start in early if seen < start <= seen + ttl]:
            self._table.words[self._table.touch(slot) * self._table.width + self.offset + 1] = starts[-1]
            self.watch(slot)
            return
        time = max([time, *(start for start in early if start <= seen)])
        _expire.raw(self._expiry.address, slot, time + ttl, present)

    def _times(self, slot: int) -> list[int]:
        start = slot * self._table.width + self.offset
        return self._table.words[start : start + 2].tolist()  # type: ignore[no-any-return]

    def _ttl(self, slot: int) -> int:
        place = self.index.ttl_column
        given = None if place is None else self._kept.row(self.row(slot)[2:], self._table.values_of(slot))[place]
        return self.index.ttl or 0 if given is None else round(min(max(float(given), 0.0) * SECOND, limits.DURATION))


def add_index(index: Index, pipeline: "Pipeline") -> None:
    """Adds the steps that store each record as its key's entry, and that watch for the entry's expiry."""
    program, state, cursor, parent = pipeline.program, pipeline.state, pipeline.cursor, index.inputs[0]
    values, expired = pipeline.expressions.columns(parent), pipeline.expiring[index]
    kept = KeptColumns(parent, range(len(values)), values)
    with pipeline.operator(f"index {index.title}"):
        expiry = _Expiry(turn=pipeline.turn, chain=pipeline.expiries[index].start, timers=state.timers)
        column = state.add_entries(Entries(index, kept, state.timers, expiry))
        expiry.parts, expiry.offset, expiry.ttl = column.parts, column.offset, index.ttl or 0
        flag = pipeline.flags[index] = program.result(TRUTH, basics.move, expired)
        given = [pipeline.time, pipeline.present, *kept.values]
        with program.if_true(pipeline.flag(parent)), program.when(_enters, cursor, column.offset, column.fields, given):
            program.move(program.true, flag)
            if index.ttl_column is not None:
                program.call(column.watch, cursor.slot)
            elif index.ttl is not None:
                deadlines = Deadlines(state.table, state.timers, column.offset + 1, index.ttl)
                deadlines.arm(column.kind)
                if not column.early_windows:
                    deadlines.fire_by(_expire_by_ttl, expiry)
                deadlines.add_steps(program, cursor, pipeline.present)
    stored = (field_at(cursor, column, position) for position in range(2, len(column.fields.kinds)))
    columns: list[Value] = [*(value if isinstance(value, KeyPart) else next(stored) for value in values), expired]
    pipeline.expressions.fields |= {(index.name, position): value for position, value in enumerate(columns)}


@step
def _enters(cursor: Cursor, offset: int, fields: Layout, values: Many[Register]) -> bool:
    """Stores the record as the entry. Fails, and stores nothing, if the record is older than the entry."""
    if values[0].word < cursor.record[offset]:
        return False
    store(cursor.record + offset, fields, 0, values)
    return True


@kernel
def _expire(expiry: _Expiry, slot: int, time: int, present: int) -> None:
    run_turn(expiry.turn, expiry.chain[0], slot, min(time, TIME_MAX), min(present, expiry.timers.watermark), present)
    reset(expiry.turn.cursor.index, slot, expiry.parts)


@kernel
def _expire_by_ttl(expiry: _Expiry, slot: int, present: int) -> int:
    _expire(expiry, slot, record_at(expiry.turn.cursor.index, slot)[expiry.offset] + expiry.ttl, present)
    return 1
