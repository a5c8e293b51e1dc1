"""A sequence that grows at its end and is trimmed at its start, saved a piece at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tocsin.engine.records import Chunks, pack
from tocsin.plugin import Field, Type

_TAIL_BYTES = 1024

WriteChunk = Callable[[int, msgspec.Raw | None], None]


class Log:
    """Entries are a stamp and an item. A position counts all there ever were.

    The newest entries are saved with their key. Once they pass a size, they are sealed in a chunk
    that is never written again, so a commit's size follows what was added and not what is held.
    """

    __slots__ = ("base", "chunks", "head", "items", "stamps")

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.items: list[Any] = []
        self.base = 0  # The position of the lists' first entry.
        self.head = 0  # How many entries at the lists' start are no longer in the log.
        self.chunks: list[tuple[int, int]] = []

    @property
    def first(self) -> int:
        return self.base + self.head

    @property
    def end(self) -> int:
        return self.base + len(self.items)

    def compact(self) -> None:
        del self.stamps[: self.head], self.items[: self.head]
        self.base += self.head
        self.head = 0

    def pop(self) -> tuple[int, Any]:
        """Takes the oldest entry."""
        entry = self.stamps[self.head], self.items[self.head]
        self.head += 1
        if self.head * 2 >= len(self.items):
            self.compact()
        return entry

    def make_room(self, position: int, kept: int) -> None:
        """For a log with no stamps: drops all but the last `kept` items, or all if the next is not their sequel."""
        if position == self.end:
            self.head = max(0, len(self.items) - kept)
            self.compact()
        else:
            self.items.clear()
            self.base = position
            self._disown_chunks()

    def refit(self, old: Sequence[Field], new: Sequence[Field], leading: int = 0) -> None:
        """For a log of records, after `leading` other values: keeps the fields that an edit has kept."""
        before, after = ([(f.name, f.type.widest, f.length) for f in fields] for fields in (old, new))
        if before != after:
            places = {field: n for n, field in enumerate(before, start=leading)}
            moves = [(places.get(wanted), field.null) for wanted, field in zip(after, new, strict=True)]
            self.items = [
                (*item[:leading], *(null if n is None else item[n] for n, null in moves)) for item in self.items
            ]
            self._disown_chunks()

    def _disown_chunks(self) -> None:
        # Marked as holding nothing, they are deleted when the log is next saved.
        self.chunks = [(start, self.first) for start, _ in self.chunks]

    def save(self, write: WriteChunk) -> list[Any]:
        first, end, chunks = self.first, self.end, self.chunks
        gone = 0
        while gone < len(chunks) and chunks[gone][1] <= first:
            write(chunks[gone][0], None)
            gone += 1
        del chunks[:gone]
        start = chunks[-1][1] if chunks else first
        tail = msgspec.Raw(pack((list(self.stamps[start - self.base :]), list(self.items[start - self.base :]))))
        if len(tail) <= _TAIL_BYTES:
            return [first, start, tail]
        write(start, tail)
        chunks.append((start, end))
        return [first, end, ((), ())]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        first, tail_start, tail = saved[:3]
        self.chunks = [(start, start + len(chunks[start][1])) for start in sorted(chunks)]
        for stamps, items in [*(chunks[start] for start, _ in self.chunks), tail]:
            self.stamps.extend(stamps)
            self.items.extend(items)
        self.base = self.chunks[0][0] if chunks else tail_start
        self.head = first - self.base
        self.compact()


def describe_fields(fields: Sequence[Field]) -> list[Any]:
    return [(field.name, field.type.name, field.length, field.size) for field in fields]


def read_fields(described: list[Any]) -> list[Field]:
    return [Field(name, Type[type], length, size) for name, type, length, size in described]
