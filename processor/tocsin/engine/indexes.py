"""The latest record of each key: an index's entry, and the partner in `a + b`."""

from collections.abc import Callable, Sequence
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.keys import KeyTable
from tocsin.engine.records import Chunks
from tocsin.engine.timers import Timers
from tocsin.language import limits
from tocsin.language.relations import Index
from tocsin.language.streams import Stream
from tocsin.plugin import SECOND, TIME_MAX


def by_column(stream: Stream, row: Sequence[Any]) -> dict[str, Any]:
    """Saved so, a record follows its fields through an edit."""
    return dict(zip(stream.column_ids, row, strict=True))


def in_columns(stream: Stream, saved: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(saved.get(id, column.null) for id, column in zip(stream.column_ids, stream.columns, strict=True))


class PartnerCell(Cell):
    def __init__(self, partner: Stream, pair: str) -> None:
        super().__init__(f"partner:{pair}", precious=True)
        self.stream = partner

    def save(self, number: int, key: Key) -> Any:
        return (row := self.values[number]) and by_column(self.stream, row)

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = in_columns(self.stream, saved)


class Entries(Cell):
    """An entry is its record's time, the present just after it, and its columns. This is the alarm for its expiry."""

    def __init__(self, index: Index, table: KeyTable, timers: Timers, expire: Callable[[Index, Key, int, int], None]):
        """`expire` runs a slot for the key, at a time and a present."""
        super().__init__(self.name_for(index), precious=True)
        self.index = index
        self._table, self._timers, self._expire = table, timers, expire
        self._kind = timers.add(self, in_idle_time=True)
        self.early_periods: Cell | None = None
        """For an index over flushes: each key's periods that idle time has shown ahead of their flush."""

    @staticmethod
    def name_for(index: Index) -> str:
        return f"entry:{index.name}"

    def watch(self, number: int) -> None:
        if (deadline := self.deadline(number)) is not None:
            self._timers.set(deadline, self._table.keys[number], self._kind)

    def time_at(self, number: int, clock: int) -> int:
        """The entry's own time, moved on as far as the clock has since."""
        entry = self.values[number]
        return int(min(entry[0] + max(clock - entry[1], 0), TIME_MAX)) if entry else clock

    def deadline(self, number: int) -> int | None:
        entry = self.values[number]
        return None if entry is None or self.index.ttl is None else int(entry[1] + self._ttl(entry[2]))

    def ring(self, number: int, present: int) -> None:
        """A period that is yet to be flushed keeps the entry alive, as its flush would have."""
        (time, seen, row), key = self.values[number], self._table.keys[number]
        early = [early[0] for early in self.early_periods.values[number] or ()] if self.early_periods else []
        if starts := [start for start in early if seen < start <= seen + self._ttl(row)]:
            self.values[self._table.touch(key)] = time, starts[-1], row
            self.watch(number)
            return
        time = max([time, *(start for start in early if start <= seen)])
        self._expire(self.index, key, min(time + self._ttl(row), TIME_MAX), present)

    def save(self, number: int, key: Key) -> Any:
        return (entry := self.values[number]) and (entry[0], entry[1], by_column(self.index.inputs[0], entry[2]))

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = saved[0], saved[1], in_columns(self.index.inputs[0], saved[2])

    def _ttl(self, row: Sequence[Any]) -> int:
        place = self.index.ttl_column
        if place is None or row[place] is None:
            return self.index.ttl or 0
        return round(min(max(float(row[place]), 0.0) * SECOND, limits.DURATION))
