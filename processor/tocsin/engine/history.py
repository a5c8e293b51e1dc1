"""A key's recent records, for captures to cut from."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import LogCell
from tocsin.engine.log import Log, WriteChunk, describe_fields, read_fields
from tocsin.engine.records import Chunks, StateWriter
from tocsin.plugin import Field, Offset

Bound = tuple[int, bool]
"""A position in a history or, if the flag is set, a time."""


class History(Log):
    """A stamp is the key's latest time. An item is the record's own time, its index, then its fields."""

    __slots__ = ("fields",)

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__()
        self.fields = fields

    def bound(self, offset: Offset, latest: int) -> Bound:
        """Counts from the newest record, or from the key's latest time."""
        return (latest if offset.timed else self.end - 1) + offset.amount, offset.timed

    def position(self, bound: Bound) -> int:
        value, timed = bound
        return self.base + bisect_left(self.stamps, value, self.head) if timed else max(value, self.first)

    def has_all_from(self, bound: Bound, first_index: int) -> bool:
        value, timed = bound
        if not self.items or self.items[self.head][1] == first_index:
            return True
        return self.stamps[self.head] < value if timed else self.first <= value

    def has_all_before(self, bound: Bound) -> bool:
        value, timed = bound
        return bool(self.stamps) and self.stamps[-1] >= value if timed else self.end >= value

    def missing(self, start: Bound, end: Bound) -> int:
        last = self.first if end[1] else min(self.first, end[0])
        return 0 if start[1] else max(0, last - start[0])

    def cut(self, start: Bound, end: Bound) -> list[Any]:
        return self.items[self.position(start) - self.base : self.position(end) - self.base]

    def trim(self, needed: Sequence[Bound]) -> None:
        # One more than is needed, by which `has_all_from` knows that nothing is missing.
        keep = min(self.end, *map(self.position, needed)) - 1
        self.head = max(self.head, keep - self.base)
        if self.head * 4 > len(self.stamps):
            self.compact()

    def save(self, write: WriteChunk) -> list[Any]:
        return [*super().save(write), describe_fields(self.fields)]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        super().load(saved, chunks)
        self.fields = read_fields(saved[3])


class HistoryCell(LogCell[History]):
    """History goes by the stream's name, and follows its fields through an edit of the plan."""

    def __init__(self, stream: str, fields: Sequence[Field], writer: StateWriter) -> None:
        super().__init__(history_name(stream), partial(History, fields), writer, precious=True)
        self._fields = fields

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        super().load(number, key, saved, chunks)
        history: History = self.values[number]
        history.refit(history.fields, self._fields, leading=2)
        history.fields = self._fields


def history_name(stream: str) -> str:
    return f"history:{stream}"
