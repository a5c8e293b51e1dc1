"""A key's recent records, for captures to cut from."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import LogCell
from tocsin.engine.log import Log, WriteChunk
from tocsin.engine.records import Chunks, StateWriter
from tocsin.plugin import Field, Offset, Type

Bound = tuple[int, bool]
"""A position in a history or, if the flag is set, a time."""


class History(Log):
    """A stamp is the key's latest time. An item is the record's own time, its index, then its fields."""

    __slots__ = ("fields",)

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__()
        self.fields = fields

    def bound(self, offset: Offset) -> Bound:
        """Counts from the newest record."""
        return (self.stamps[-1] if offset.timed else self.end - 1) + offset.amount, offset.timed

    def position(self, bound: Bound) -> int:
        value, timed = bound
        return self.base + bisect_left(self.stamps, value, self.head) if timed else max(value, self.first)

    def has_all_from(self, bound: Bound) -> bool:
        value, timed = bound
        began_with_the_key = self.items[self.head][1] == 0
        return began_with_the_key or (self.stamps[self.head] < value if timed else self.first <= value)

    def has_all_before(self, bound: Bound) -> bool:
        value, timed = bound
        return (self.stamps[-1] if timed else self.end) >= value

    def cut(self, start: Bound, end: Bound) -> list[Any]:
        return self.items[self.position(start) - self.base : self.position(end) - self.base]

    def trim(self, needed: Sequence[Bound]) -> None:
        # One more than is needed, by which `has_all_from` knows that nothing is missing.
        keep = min(self.end, *map(self.position, needed)) - 1
        self.head = max(self.head, keep - self.base)
        if self.head * 4 > len(self.stamps):
            self.compact()

    def save(self, write: WriteChunk) -> list[Any]:
        return [*super().save(write), [(field.name, field.type.name) for field in self.fields]]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        super().load(saved, chunks)
        self.fields = [Field(name, Type[type]) for name, type in saved[3]]


class HistoryCell(LogCell[History]):
    """History goes by the stream's name, and follows its fields through an edit of the plan."""

    def __init__(self, stream: str, fields: Sequence[Field], writer: StateWriter) -> None:
        super().__init__(history_name(stream), partial(History, fields), writer)
        self._fields = fields

    def holds(self, number: int) -> bool:
        return bool(self.values[number].end)

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        super().load(number, key, saved, chunks)
        history: History = self.values[number]
        if list(history.fields) == list(self._fields):
            history.fields = self._fields
            return
        old = {(field.name, field.type.widest): n for n, field in enumerate(history.fields, start=2)}
        places = [0, 1, *(old.get((field.name, field.type.widest)) for field in self._fields)]
        history.items = [tuple(None if n is None else item[n] for n in places) for item in history.items]
        history.fields = self._fields
        # Marked as holding nothing, the old chunks are deleted when the key is next saved.
        history.chunks = [(start, history.first) for start, _ in history.chunks]


def history_name(stream: str) -> str:
    return f"history:{stream}"
