"""The engine's state as the keys and values of a compacted topic. `schemas/state.avsc` has the format."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any, cast

import msgspec

from tocsin.columns import Key
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack, pack_any, unpack

Changes = dict[bytes, bytes | None]
"""None deletes."""

Chunks = Mapping[int, Any]
"""In version 1: the sealed parts of one log, by the position of their first entry."""

Watermarks = Sequence[Any]
"""A space's own, that of each source, and for each GROUP BY the start of the first period that isn't closed.

Last, and only if there is any, comes what the wall has decided, by name.
"""

BLOCK_RECORD = b'["block",'
"""How the name of a block's record begins."""
STEP = 2000
"""How many records are saved or restored at once. A restore pauses between steps."""

_name = msgspec.json.Encoder().encode


class StateWriter:
    """Writes the records of one key space."""

    def __init__(self, task_name: str, changes: Changes) -> None:
        self._task = task_name
        self._changes = changes

    def watermarks(self, watermarks: Watermarks | None) -> None:
        self._put(("clock", self._task), watermarks)

    def shuffle(self, body: list[Any] | None, *part: Any) -> None:
        self._put(("shuffle", self._task, *part), body)

    def keys(self, keys: Iterable[Key], state_columns: Sequence[dict[str, Any]]) -> None:
        try:
            bodies = list(map(pack, state_columns))
        except OverflowError:
            bodies = list(map(pack_any, state_columns))
        names = map(_name, zip(repeat("key"), repeat(self._task), keys))
        self._changes.update(zip(names, avro.encode_states(bodies), strict=True))

    def delete_key(self, key: Key, chunks: Iterable[tuple[str, int]] = ()) -> None:
        """Also deletes these chunks of version 1, each given by its cell and its position."""
        self._put(("key", self._task, key), None)
        for chunk in chunks:
            self._put(("chunk", self._task, key, *chunk), None)

    def block(self, number: int, value: bytes | None) -> None:
        self._changes[_name(("block", self._task, number))] = value

    def _put(self, name: tuple[Any, ...], body: Any) -> None:
        self._changes[_name(name)] = None if body is None else avro.encode_state(pack_any(body))


@dataclass
class SavedTask:
    """The records of one key space, with their values still encoded."""

    watermarks: Watermarks | None = None
    shuffle: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    keys: list[Key] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    """Of each of the keys. A flow has these and chunks only in version 1, and now has blocks instead."""
    chunks: dict[Key, dict[str, dict[int, bytes]]] = field(default_factory=dict)
    blocks: dict[int, bytes] = field(default_factory=dict)

    def key_states_from(self, place: int, count: int) -> list[dict[str, Any]]:
        return list(map(unpack, avro.decode_states(self.values[place : place + count])))

    def chunks_of(self, key: Key, column: str) -> Chunks:
        chunks = self.chunks.get(key, {}).get(column, {})
        return {start: _body(value) for start, value in chunks.items()}

    def chunk_names(self, key: Key) -> list[tuple[str, int]]:
        return [(column, start) for column, chunks in self.chunks.get(key, {}).items() for start in chunks]


def sort_records(records: Mapping[bytes, bytes]) -> Generator[None, None, dict[str, SavedTask]]:
    """By their space, in small steps."""
    tasks: defaultdict[str, SavedTask] = defaultdict(SavedTask)
    names, values = iter(records), iter(records.values())
    while some := list(islice(names, STEP)):
        for name, value in zip(msgspec.json.decode(b"[%b]" % b",".join(some)), values, strict=False):
            kind, saved = name[0], tasks[name[1]]
            if kind == "clock":
                saved.watermarks = _body(value)
            elif kind == "shuffle":
                saved.shuffle[tuple(name[2:])] = _body(value)
            elif kind == "block":
                saved.blocks[name[2]] = value
            else:
                key = tuple(name[2]) if type(name[2]) is list else name[2]
                if kind == "key":
                    saved.keys.append(key)
                    saved.values.append(value)
                else:
                    saved.chunks.setdefault(key, {}).setdefault(name[3], {})[name[4]] = value
        yield
    return dict(tasks)


def tasks_in(records: Mapping[bytes, bytes]) -> dict[str, SavedTask]:
    """The same, all at once."""
    steps = sort_records(records)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(dict[str, SavedTask], end.value)


def _body(value: bytes) -> Any:
    return unpack(avro.decode_state(value))
