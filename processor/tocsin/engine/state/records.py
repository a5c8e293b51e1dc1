"""This module maps the engine's state to the records of a compacted topic. `schemas/state.avsc` has the format."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any, cast

import msgspec

from tocsin.columns import Key
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack_any, unpack

Changes = dict[bytes, bytes | None]
"""These are the records to write, by key. None deletes one."""

Watermarks = Sequence[Any]
"""These are a task's own watermark, each source's, and the start of each GROUP BY's first window that isn't closed.

Last, and only if there is any, comes what ticks have decided, by name.
"""

BLOCK_RECORD = b'["block",'
"""The name of a block's record begins with this."""
STEP = 2000
"""This many records are saved or restored at once. A restore pauses between steps."""

_name = msgspec.json.Encoder().encode


class StateWriter:
    """This adds one task's state records to a commit's changes. Each method writes one kind, and None deletes."""

    def __init__(self, task_name: str, changes: Changes) -> None:
        self._task_name = task_name
        self._changes = changes

    def watermarks(self, watermarks: Watermarks | None) -> None:
        self._put(("clock", self._task_name), watermarks)  # "clock" is the stored name of this record.

    def shuffle(self, body: list[Any] | None, *part: Any) -> None:
        self._put(("shuffle", self._task_name, *part), body)

    def keys(self, keys: Iterable[Key], key_states: Sequence[dict[str, Any]]) -> None:
        bodies = list(map(pack_any, key_states))
        names = map(_name, zip(repeat("key"), repeat(self._task_name), keys))
        self._changes.update(zip(names, avro.encode_states(bodies), strict=True))

    def delete_key(self, key: Key, chunks: Iterable[tuple[str, int]] = ()) -> None:
        """Deletes a key's record of version 1, and these chunks, each given by its state column and its position."""
        self._put(("key", self._task_name, key), None)
        for chunk in chunks:
            self._put(("chunk", self._task_name, key, *chunk), None)

    def block(self, number: int, value: bytes | None) -> None:
        self._changes[_name(("block", self._task_name, number))] = value

    def _put(self, name: tuple[Any, ...], body: Any) -> None:
        self._changes[_name(name)] = None if body is None else avro.encode_state(pack_any(body))


@dataclass
class SavedTask:
    """This has the state records of one task. Those of keys, chunks and blocks are still encoded."""

    watermarks: Watermarks | None = None
    shuffle: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    keys: list[Key] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    """These go with `keys`. A stage's task has them and chunks only in version 1, and now has blocks instead."""
    chunks: dict[Key, dict[str, dict[int, bytes]]] = field(default_factory=dict)
    blocks: dict[int, bytes] = field(default_factory=dict)

    def key_states_from(self, place: int, count: int) -> list[dict[str, Any]]:
        """Decodes the values of up to `count` keys, from this place in `keys` on."""
        return list(map(unpack, avro.decode_states(self.values[place : place + count])))

    def chunk_names(self, key: Key) -> list[tuple[str, int]]:
        return [(column, start) for column, chunks in self.chunks.get(key, {}).items() for start in chunks]


def sort_records(records: Mapping[bytes, bytes]) -> Generator[None, None, dict[str, SavedTask]]:
    """Returns the records sorted by the name of their task, and yields after each small step."""
    tasks: defaultdict[str, SavedTask] = defaultdict(SavedTask)
    names, values = iter(records), iter(records.values())
    while some := list(islice(names, STEP)):
        for name, value in zip(msgspec.json.decode(b"[%b]" % b",".join(some)), values, strict=False):
            kind, saved = name[0], tasks[name[1]]
            if kind == "clock":
                saved.watermarks = body_of(value)
            elif kind == "shuffle":
                saved.shuffle[tuple(name[2:])] = body_of(value)
            elif kind == "block":
                saved.blocks[name[2]] = value
            elif kind == "key":
                saved.keys.append(as_key(name[2]))
                saved.values.append(value)
            else:
                saved.chunks.setdefault(as_key(name[2]), {}).setdefault(name[3], {})[name[4]] = value
        yield
    return dict(tasks)


def tasks_in(records: Mapping[bytes, bytes]) -> dict[str, SavedTask]:
    """Returns what `sort_records` does, with no pauses."""
    steps = sort_records(records)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(dict[str, SavedTask], end.value)


def as_key(saved: Any) -> Key:
    """Returns a key that was read from JSON or MessagePack, where a tuple has become a list."""
    return tuple(saved) if isinstance(saved, list) else saved


def body_of(value: bytes) -> Any:
    """Decodes the value of a state record."""
    return unpack(avro.decode_state(value))
