"""A sequence that grows at its end and is trimmed at its start, saved a piece at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tocsin.engine.records import Chunks, pack
from tocsin.plugin import Field, Type

_TAIL_BYTES = 1024
_RESEALED_ENTRIES = 512

WriteChunk = Callable[[int, msgspec.Raw | None], None]


class Log:
    """Entries are a stamp and an item. A position counts all there ever were.

    The newest entries are saved with their key. Once they pass a size, they are sealed in a chunk
    that is written again only if an entry is inserted there, so a commit's size follows what was
    added and not what is held.
    """

    __slots__ = ("base", "chunks", "head", "items", "stamps", "unsealed")

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.items: list[Any] = []
        self.base = 0  # The position of the lists' first entry.
        self.head = 0  # How many entries at the lists' start are no longer in the log.
        self.chunks: list[tuple[int, int]] = []
        self.unsealed: tuple[int, ...] = ()  # The starts of the chunks that the next save deletes.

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
            self.unseal()

    def refit(self, old: Sequence[Field], new: Sequence[Field]) -> None:
        """For a log of records: keeps the fields that an edit has kept."""
        if fit := refitting(old, new):
            self.items = list(map(fit, self.items))
            self.unseal()

    def unseal(self, position: int = -1) -> None:
        """Gives up the chunks from this position on, or else all of them, since their entries have changed."""
        while self.chunks and self.chunks[-1][1] > position:
            self.unsealed += (self.chunks.pop()[0],)

    def save(self, write: WriteChunk) -> list[Any]:
        first, end, chunks = self.first, self.end, self.chunks
        gone = 0
        while gone < len(chunks) and chunks[gone][1] <= first:
            write(chunks[gone][0], None)
            gone += 1
        del chunks[:gone]
        start = chunks[-1][1] if chunks else first
        if self.unsealed:
            start = self._reseal(start, write)
        tail = msgspec.Raw(pack(self._part(start - self.base, len(self.items))))
        if len(tail) <= _TAIL_BYTES:
            return [first, start, tail]
        write(start, tail)
        chunks.append((start, end))
        return [first, end, self._part(len(self.items), len(self.items))]

    def _reseal(self, start: int, write: WriteChunk) -> int:
        """Writes small chunks, so that the next insertion rewrites little. Gives where the tail starts."""
        for old in self.unsealed:
            write(old, None)
        self.unsealed = ()
        while (stop := start + _RESEALED_ENTRIES) < self.end:
            write(start, msgspec.Raw(pack(self._part(start - self.base, stop - self.base))))
            self.chunks.append((start, stop))
            start = stop
        return start

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        first, tail_start, tail = saved[:3]
        self.chunks = []
        for start in sorted(chunks):
            before = len(self.items)
            self._extend(*chunks[start])
            self.chunks.append((start, start + len(self.items) - before))
        self._extend(*tail)
        self.base = self.chunks[0][0] if chunks else tail_start
        self.head = first - self.base
        self.compact()

    def _part(self, start: int, stop: int) -> tuple[Any, Any]:
        """The stamps and items between these places in the lists, as they are saved."""
        return self.stamps[start:stop], self.items[start:stop]

    def _extend(self, stamps: Any, items: Any) -> None:
        self.stamps += stamps
        self.items += items


def refitting(old: Sequence[Field], new: Sequence[Field]) -> Callable[[Sequence[Any]], tuple[Any, ...]] | None:
    """What turns a record of the old fields into one of the new. None if they are the same."""
    before, after = ([(f.name, f.type.widest, f.length) for f in fields] for fields in (old, new))
    places = {field: n for n, field in enumerate(before)}
    moves = [(places.get(wanted), field.null) for wanted, field in zip(after, new, strict=True)]
    return None if before == after else lambda record: tuple(null if n is None else record[n] for n, null in moves)


def describe_fields(fields: Sequence[Field]) -> list[Any]:
    return [(field.name, field.type.name, field.length, field.size) for field in fields]


def read_fields(described: list[Any]) -> list[Field]:
    return [Field(name, Type[type], length, size) for name, type, length, size in described]
