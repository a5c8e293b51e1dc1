"""This module defines the saved form of keys' state. Workers, the server and rescaling all read it through here.

A task's state is a series of blocks, each of which is one record of the state topic. A block has some keys that
changed, with a column for each of their fields. Applied in order, the blocks yield every key's present state.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import msgspec
import numpy as np

from tocsin.columns import Column, Key, Keys, as_list, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.columns.packed import offsets_of
from tocsin.common.errors import RunError
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.packed_columns import pack_column, unpack_column
from tocsin.engine.state.records import as_key
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack, unpack, unpacker

FIRST, START, SIZE, ENTRIES, ABOUT = "first", "start", "size", "entries", "about"
"""These name what a state column with entries saves besides its fields.

They are the position of a key's first entry, how many entries from there on an earlier block has, and how many follow
in this one. Read for one key, it has its entries' columns in place of the last, and its `about`.
"""
FIRST_BLOCK = 2
"""This is the lowest number in the name of a block's record."""
KeyState = dict[str, Any]
"""This has one key's saved values, by the names of their state columns. A typed column's is a dict of its fields."""


@dataclass
class SavedColumns:
    """This is the saved form of one typed state column, for some keys."""

    length: int
    columns: dict[str, Column]
    entries: dict[str, Column] | None = None
    """These are the columns of all those keys' entries, end to end."""
    from_key: Mapping[str, int] = field(default_factory=dict)
    """These are further fields, of the entries if there are any. Each equals this part of the key."""
    about: Any = None

    @staticmethod
    def of(values: Sequence[dict[str, Any]]) -> "SavedColumns":
        """Makes columns from a dict for each key, as `values` returns them. A field that a key lacks is NULL."""
        names = dict.fromkeys(name for value in values for name in value if name not in (ENTRIES, ABOUT))
        saved = SavedColumns(len(values), {name: [value.get(name) for value in values] for name in names})
        if FIRST in names:
            sizes = [max(map(len, value[ENTRIES].values()), default=0) for value in values]
            saved.columns |= {START: [0] * len(values), SIZE: sizes}
            saved.entries = {id: [] for value in values for id in value[ENTRIES]}
            for value, size in zip(values, sizes, strict=True):
                for id, column in saved.entries.items():
                    column += value[ENTRIES].get(id, [None] * size)
        return saved

    def with_key_parts(self, keys: Callable[[], Keys], layout: Layout | None = None) -> "SavedColumns":
        """Spells out the fields that equal a part of the key: all of them, or those that the layout stores."""
        stored = self.from_key if layout is None else {field.id for field in layout.fields}
        if not (wanted := {id: part for id, part in self.from_key.items() if id in stored}):
            return self
        whole = [key if isinstance(key, tuple) else (key,) for key in keys()]
        if self.entries is None:
            return replace(self, columns=self.columns | {id: [key[n] for key in whole] for id, n in wanted.items()})
        whole = [key for key, size in zip(whole, self.columns[SIZE], strict=True) for _ in range(size)]
        return replace(self, entries=self.entries | {id: [key[n] for key in whole] for id, n in wanted.items()})

    def values(self, keys: Callable[[], Keys]) -> list[dict[str, Any]]:
        """Returns a dict for each key."""
        saved = self.with_key_parts(keys)
        values = [dict(zip(saved.columns, row, strict=True)) for row in zip(*saved.columns.values(), strict=True)]
        if saved.entries is not None:
            entries = {id: as_list(column) for id, column in saved.entries.items()}
            ends = accumulate((value.pop(SIZE) for value in values), initial=0)
            for value, (start, stop) in zip(values, pairwise(ends), strict=True):
                value |= {ENTRIES: {id: column[start:stop] for id, column in entries.items()}, ABOUT: self.about}
        return values

    def take(self, places: Array) -> "SavedColumns":
        """Returns the part that is about the keys at these places."""
        entries = None
        if self.entries is not None:
            ends = offsets_of(whole_array(self.columns[SIZE])).tolist()
            rows = np.fromiter(chain.from_iterable(range(ends[n], ends[n + 1]) for n in places.tolist()), np.int64)
            entries = {id: taken(column, rows) for id, column in self.entries.items()}
        columns = {id: taken(column, places) for id, column in self.columns.items()}
        return replace(self, length=len(places), columns=columns, entries=entries)

    def encode(self) -> msgspec.Raw:
        columns = {id: pack_column(column) for id, column in self.columns.items()}
        entries = self.entries and {id: pack_column(column) for id, column in self.entries.items()}
        return msgspec.Raw(pack((columns, entries, self.from_key, self.about)))

    @staticmethod
    def decode(data: msgspec.Raw, length: int) -> "SavedColumns":
        columns, entries, from_key, about = unpack(data)
        columns = {id: unpack_column(length, *column) for id, column in columns.items()}
        if entries is not None:
            count = int(whole_array(columns[SIZE]).sum())
            entries = {id: unpack_column(count, *column) for id, column in entries.items()}
        return SavedColumns(length, columns, entries, from_key, about)


class SavedValue(msgspec.Struct, array_like=True):
    """This is what a sparse state column has for one key."""

    place: int
    """This is the key's place in its block."""
    value: msgspec.Raw
    is_more: bool = False
    """This says whether the value is a list that goes on from the one that the key had."""


class Block(msgspec.Struct, array_like=True):
    """A block has the state of some of a task's keys, and lists the keys that have gone."""

    sequence: int
    """This rises from each block of a task to the next."""
    weight: int
    """This is about how many words the block holds."""
    removed: list[Any]
    """These keys have gone. One that is also among the block's keys has come back since."""
    length: int
    key_bytes: bytes
    typed: dict[str, msgspec.Raw]
    packed: dict[str, list[SavedValue]]
    """`typed` and `packed` are by state column. A key has no value in a column that both lack."""

    @property
    def keys(self) -> Keys:
        return Keys.split(self.key_bytes, self.length)

    @property
    def removed_keys(self) -> list[Key]:
        return list(map(as_key, self.removed))

    def columns(self, name: str) -> SavedColumns:
        return SavedColumns.decode(self.typed[name], self.length)

    def encode(self) -> bytes:
        """Returns the record's value. It has a checksum, since kernels trust the positions and sizes in a block."""
        body = pack(self)
        return avro.encode_state(pack((zlib.crc32(body), msgspec.Raw(body))))

    @staticmethod
    def decode(value: bytes) -> "Block":
        """Reads a record's value. Raises RunError if it is damaged."""
        try:
            checksum, body = _unpack_checked(avro.decode_state(value))
            if zlib.crc32(body) != checksum:
                raise ValueError("its checksum is wrong")
            return _unpack_block(body)  # type: ignore[no-any-return]
        except (msgspec.DecodeError, ValueError) as error:
            raise RunError(f"a block of state is damaged: {error}") from None

    def only(self, is_wanted: Callable[[Key], bool], sequence: int) -> "Block":
        """Returns the part of the block that is about the wanted keys, under a new sequence number."""
        places = np.array([n for n, key in enumerate(self.keys) if is_wanted(key)], np.int64)
        moved = {old: new for new, old in enumerate(places.tolist())}
        packed = {
            name: [SavedValue(moved[each.place], each.value, each.is_more) for each in values if each.place in moved]
            for name, values in self.packed.items()
        }
        typed = {name: self.columns(name).take(places).encode() for name in self.typed}
        removed = list(filter(is_wanted, self.removed_keys))
        keys, weight = self.keys.take(places).used.tobytes(), self.weight * len(places) // max(self.length, 1)
        return Block(sequence, weight, removed, len(places), keys, typed, packed)


_unpack_block, _unpack_checked = unpacker(Block), unpacker(tuple[int, msgspec.Raw])


def in_order(values: Mapping[int, bytes]) -> list[tuple[int, Block]]:
    """Decodes a task's blocks, which are given by number, and returns them with their numbers, oldest first."""
    blocks = [(number, Block.decode(value)) for number, value in values.items()]
    return sorted(blocks, key=lambda pair: pair[1].sequence)


class SavedKeyStates:
    """This follows blocks, and keeps some state columns of each key as plain values. Keys with none take no room."""

    def __init__(
        self,
        is_wanted: Callable[[str], bool],
        all_packed: bool = False,
        only_values: Callable[[msgspec.Raw], bool] | None = None,
    ) -> None:
        """With `all_packed`, it keeps every sparse column too, whatever `is_wanted` says.

        `only_values` picks among the sparse values before they are unpacked. It doesn't suit a list that grows.
        """
        self.by_key: dict[Key, KeyState] = {}
        self.is_wanted, self._all_packed, self._only_values = is_wanted, all_packed, only_values

    def apply(self, block: Block) -> tuple[list[Key], list[Key]]:
        """Takes the next block. Returns the keys that have wanted state in it, and those that have lost all theirs."""
        typed = [name for name in block.typed if self.is_wanted(name)]
        packed = [name for name in block.packed if self._all_packed or self.is_wanted(name)]
        if not (typed or packed or self.by_key):
            return [], []
        keys, held = block.keys.tolist(), self.by_key
        gone = [key for key in block.removed_keys if held.pop(key, None) is not None]
        before = {key: held.pop(key) for key in held.keys() & keys}
        found: dict[Key, KeyState] = {}
        for name in typed:
            for key, value in zip(keys, block.columns(name).values(lambda: block.keys), strict=True):
                earlier = before.get(key, {}).get(name) if ENTRIES in value and value[START] else None
                found.setdefault(key, {})[name] = _spliced(earlier, value) if earlier else value
        for name in packed:
            for each in block.packed[name]:
                if self._only_values and not self._only_values(each.value):
                    continue
                key, value = keys[each.place], unpack(each.value)
                if each.is_more:
                    more, value = value, before.get(key, {}).get(name, [])
                    value += more
                found.setdefault(key, {})[name] = value
        held |= found
        return list(found), [key for key in (*gone, *before) if key not in found]


def _spliced(earlier: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
    """Returns a log's new value, with the entries that an earlier block had put in front of its own."""
    start, count = max(value[FIRST] - earlier[FIRST], 0), value[START]
    for id, more in value[ENTRIES].items():
        kept = earlier[ENTRIES].get(id, [])[start : start + count]
        value[ENTRIES][id] = kept + [None] * (count - len(kept)) + more
    return value | {START: 0}
