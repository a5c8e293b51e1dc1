"""A sequence that grows at its end and is trimmed at its start, saved a piece at a time."""

from collections.abc import Callable
from typing import Any

import msgspec

from tocsin.engine.records import Chunks, pack

_TAIL_BYTES = 1024

WriteChunk = Callable[[int, msgspec.Raw | None], None]


class Log:
    """Entries are a stamp, which never decreases, and an item. A position counts all there ever were.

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
        return self.base + len(self.stamps)

    def compact(self) -> None:
        del self.stamps[: self.head], self.items[: self.head]
        self.base += self.head
        self.head = 0

    def save(self, write: WriteChunk) -> list[Any]:
        first, end, chunks = self.first, self.end, self.chunks
        gone = 0
        while gone < len(chunks) and chunks[gone][1] <= first:
            write(chunks[gone][0], None)
            gone += 1
        del chunks[:gone]
        start = chunks[-1][1] if chunks else first
        tail = msgspec.Raw(pack((self.stamps[start - self.base :], self.items[start - self.base :])))
        if len(tail) <= _TAIL_BYTES:
            return [first, start, tail]
        write(start, tail)
        chunks.append((start, end))
        return [first, end, ((), ())]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        first, tail_start, tail = saved[:3]
        self.chunks = [(start, start + len(chunks[start][0])) for start in sorted(chunks)]
        for stamps, items in [*(chunks[start] for start, _ in self.chunks), tail]:
            self.stamps += stamps
            self.items += items
        self.base = self.chunks[0][0] if chunks else tail_start
        self.head = first - self.base
        self.compact()
