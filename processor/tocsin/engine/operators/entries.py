"""This module has the state of an INDEX: each key's entry, and its expiry. The operator is in `indexes.py`."""

from collections.abc import Callable, Sequence
from typing import Any

from tocsin.engine.operators.storing import KeptColumns
from tocsin.engine.planning.turns import Turn, run_turn
from tocsin.engine.program.values import NULL_WORD, TIME
from tocsin.engine.state.key_index import Part, record_at, reset
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.engine.time.agenda import Agenda
from tocsin.engine.time.timers import Timers
from tocsin.kernels import Ints, Many, Struct, kernel
from tocsin.language import limits
from tocsin.language.model.relations import Index
from tocsin.language.model.streams import Stream
from tocsin.plugin import SECOND, TIME_MAX


def by_column(stream: Stream, row: Sequence[Any]) -> dict[str, Any]:
    """Returns a record as a dict by column id. Saved so, it follows its fields through an edit of the plan."""
    return dict(zip(stream.column_ids, row, strict=True))


def in_columns(stream: Stream, saved: dict[str, Any]) -> tuple[Any, ...]:
    """Returns the record that `by_column` saved, with NULL for each column that it lacks."""
    return tuple(saved.get(id, column.null) for id, column in zip(stream.column_ids, stream.columns, strict=True))


class Expiry(Struct):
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

    def __init__(self, index: Index, kept: KeptColumns, timers: Timers, expiry: Expiry) -> None:
        fields = [StateField("time", TIME), StateField("seen", TIME), *kept.fields]
        super().__init__(self.name_for(index), fields, pins_key=True, from_key=kept.from_key)
        self.index, self._kept, self._timers, self._expiry = index, kept, timers, expiry
        self.kind = timers.add(self, in_idle_time=True)
        self.early_times: Callable[[int], Sequence[int]] = lambda slot: ()
        """For an index over flushes, this returns the times of a key's windows that idle time has shown early."""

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
        return self._times(slot)[1] + self.ttl(slot) if self.is_used(slot) and self.index.ttl is not None else None

    def on_timer(self, slot: int, present: int) -> None:
        """Expires the entry, unless a tumbling window that is yet to be flushed keeps it alive, as its flush would."""
        time, seen = self._times(slot)
        ttl = self.ttl(slot)
        early = self.early_times(slot)
        if starts := [start for start in early if seen < start <= seen + ttl]:
            self._table.words[self._table.touch(slot) * self._table.width + self.offset + 1] = starts[-1]
            self.watch(slot)
            return
        time = max([time, *(start for start in early if start <= seen)])
        _expire.raw(self._expiry.address, slot, time + ttl, present)

    def _times(self, slot: int) -> list[int]:
        start = slot * self._table.width + self.offset
        return self._table.words[start : start + 2].tolist()  # type: ignore[no-any-return]

    def ttl(self, slot: int) -> int:
        place = self.index.ttl_column
        given = None if place is None else self._kept.row(self.row(slot)[2:], self._table.values_of(slot))[place]
        return self.ttl_given(given)

    def ttl_given(self, given: Any) -> int:
        """Returns the TTL of an entry whose TTL field has this value."""
        return self.index.ttl or 0 if given is None else round(min(max(float(given), 0.0) * SECOND, limits.DURATION))


@kernel
def _expire(expiry: Expiry, slot: int, time: int, present: int) -> None:
    run_turn(expiry.turn, expiry.chain[0], slot, min(time, TIME_MAX), min(present, expiry.timers.watermark), present)
    reset(expiry.turn.cursor.index, slot, expiry.parts)


@kernel
def expire_by_ttl(expiry: Expiry, slot: int, present: int) -> int:
    _expire(expiry, slot, record_at(expiry.turn.cursor.index, slot)[expiry.offset] + expiry.ttl, present)
    return 1
