"""A key's recent records, for captures to cut from."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any, cast

import msgspec

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import LogCell
from tocsin.engine.log import Log, WriteChunk, describe_fields, read_fields, refitting
from tocsin.engine.records import Chunks, StateWriter, pack, unpack
from tocsin.plugin import Field, Offset

Bound = tuple[int, bool]
"""A position in a history or, if the flag is set, a time."""

_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class History(Log):
    """A stamp is the key's latest time. A record is its own time, its index, then its fields.

    Few records are ever read again, so each is packed onto `data` as it comes, and its item is where it ends.
    """

    __slots__ = ("data", "dropped", "fields")

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__()
        self.stamps, self.items = cast(Any, array("q")), cast(Any, array("q"))
        self.fields = fields
        self.data = bytearray()
        self.dropped = 0  # The bytes that went before `data`.

    def bound(self, offset: Offset, latest: int, ahead: int = 0) -> Bound:
        """Counts from the key's latest time, or from the record that comes `ahead` after the newest."""
        return (latest if offset.timed else self.end - 1 + ahead) + offset.amount, offset.timed

    def position(self, bound: Bound) -> int:
        value, timed = bound
        return self.base + bisect_left(self.stamps, value, self.head) if timed else max(value, self.first)

    def has_all_from(self, bound: Bound, first_index: int) -> bool:
        value, timed = bound
        if not self.items or self._records(self.head, self.head + 1)[0][1] == first_index:
            return True
        return self.stamps[self.head] < value if timed else self.first <= value

    def has_all_before(self, bound: Bound) -> bool:
        value, timed = bound
        return bool(self.stamps) and self.stamps[-1] >= value if timed else self.end >= value

    def missing(self, start: Bound, end: Bound) -> int:
        last = self.first if end[1] else min(self.first, end[0])
        return 0 if start[1] else max(0, last - start[0])

    def cut(self, start: Bound, end: Bound) -> list[Any]:
        return self._records(self.position(start) - self.base, self.position(end) - self.base)

    def trim(self, needed: Sequence[Bound]) -> None:
        # One more than is needed, by which `has_all_from` knows that nothing is missing.
        keep = min(self.end, *map(self.position, needed)) - 1
        self.head = max(self.head, keep - self.base)
        if self.head * 4 > len(self.stamps):
            self.compact()

    def compact(self) -> None:
        gone = self._offset(self.head)
        del self.data[:gone]
        self.dropped += gone
        super().compact()

    def refit(self, old: Sequence[Field], new: Sequence[Field]) -> None:
        if fit := refitting(old, new):
            records = [(*record[:2], *fit(record[2:])) for record in self._records(0, len(self.items))]
            del self.items[:], self.data[:]
            self._extend(b"", b"".join(map(pack, records)), len(records))
            self.unseal()

    def save(self, write: WriteChunk) -> list[Any]:
        return [*super().save(write), describe_fields(self.fields)]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        super().load(saved, chunks)
        self.fields = read_fields(saved[3])

    def _part(self, start: int, stop: int) -> tuple[Any, Any]:
        return bytes(self.stamps[start:stop]), self.data[self._offset(start) : self._offset(stop)]

    def _extend(self, stamps: bytes, items: bytes, count: int = 0) -> None:
        sizes = map(len, _split(_as_array(items, count or len(stamps) // 8)))
        self.items.extend(islice(accumulate(sizes, initial=self.dropped + len(self.data)), 1, None))
        self.stamps.extend(array("q", stamps))
        self.data += items

    def _offset(self, place: int) -> int:
        return int(self.items[place - 1] - self.dropped) if place else 0

    def _records(self, start: int, end: int) -> list[Any]:
        if start >= (end := min(end, len(self.items))):
            return []
        return list(map(tuple, unpack(_as_array(self.data[self._offset(start) : self._offset(end)], end - start))))


class HistoryCell(LogCell[History]):
    """History goes by the stream's name, and follows its fields through an edit of the plan."""

    def __init__(self, stream: str, fields: Sequence[Field], writer: StateWriter) -> None:
        super().__init__(history_name(stream), partial(History, fields), writer, precious=True)
        self._fields = fields

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        super().load(number, key, saved, chunks)
        history: History = self.values[number]
        history.refit(history.fields, self._fields)
        history.fields = self._fields


def _as_array(items: bytes | bytearray, count: int) -> bytes:
    """With MessagePack's header for that many."""
    return b"\xdd" + count.to_bytes(4) + items


def history_name(stream: str) -> str:
    return f"history:{stream}"
