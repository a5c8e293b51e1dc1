"""The saved form of keys' state. Workers, the server and moves between partitions all read it through this module.

A space's state is a series of blocks, each of which is one record of the state topic. A block has some keys that
changed, with a column for each of their fields. Applied in order, the blocks give every key's present state.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack, unpack, unpacker

FIRST, START, SIZE, ENTRIES, ABOUT = "first", "start", "size", "entries", "about"
"""What a cell with entries has besides its fields.

They are the position of a key's first entry, how many entries from there on an earlier block has, and how many follow
in this one. Read for one key, it has its entries' columns in place of the last, and its `about`.
"""
FIRST_BLOCK = 2
"""The lowest number in the name of a block's record."""
KeyState = dict[str, Any]
"""One key's saved cells by name. A typed one is a dict of its fields."""


@dataclass
class SavedColumns:
    """One typed cell of some keys."""

    length: int
    columns: dict[str, Column]
    entries: dict[str, Column] | None = None
    """The columns of all those keys' entries, end to end."""
    from_key: Mapping[str, int] = field(default_factory=dict)
    """Further fields or, if it has entries, further fields of those. Each equals this part of the key."""
    about: Any = None

    @staticmethod
    def of(values: Sequence[dict[str, Any]]) -> "SavedColumns":
        """This is the reverse of `values`. A field that a key lacks is NULL."""
        names = dict.fromkeys(name for value in values for name in value if name not in (ENTRIES, ABOUT))
        saved = SavedColumns(len(values), {name: [value.get(name) for value in values] for name in names})
        if FIRST in names:
            sizes = [max(map(len, value[ENTRIES].values()), default=0) for value in values]
            saved.columns |= {START: [0] * len(values), SIZE: sizes}
            saved.entries = {
                id: [
                    x for value, size in zip(values, sizes, strict=True) for x in value[ENTRIES].get(id, [None] * size)
                ]
                for id in dict.fromkeys(id for value in values for id in value[ENTRIES])
            }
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
        """Gives a dict for each key."""
        saved = self.with_key_parts(keys)
        values = [dict(zip(saved.columns, row, strict=True)) for row in zip(*saved.columns.values(), strict=True)]
        if saved.entries is not None:
            entries = {id: as_list(column) for id, column in saved.entries.items()}
            ends = accumulate((value.pop(SIZE) for value in values), initial=0)
            for value, (start, stop) in zip(values, pairwise(ends), strict=True):
                value |= {ENTRIES: {id: column[start:stop] for id, column in entries.items()}, ABOUT: self.about}
        return values

    def take(self, places: Array) -> "SavedColumns":
        entries = None
        if self.entries is not None:
            ends = offsets_of(whole_array(self.columns[SIZE])).tolist()
            rows = np.fromiter(chain.from_iterable(range(ends[n], ends[n + 1]) for n in places.tolist()), np.int64)
            entries = {id: taken(column, rows) for id, column in self.entries.items()}
        columns = {id: taken(column, places) for id, column in self.columns.items()}
        return replace(self, length=len(places), columns=columns, entries=entries)

    def encode(self) -> msgspec.Raw:
        columns, entries = (
            {id: pack_column(c) for id, c in (some or {}).items()} for some in (self.columns, self.entries)
        )
        return msgspec.Raw(pack((columns, None if self.entries is None else entries, self.from_key, self.about)))

    @staticmethod
    def decode(data: msgspec.Raw, length: int) -> "SavedColumns":
        columns, entries, from_key, about = unpack(data)
        saved = SavedColumns(
            length, {id: unpack_column(length, *c) for id, c in columns.items()}, None, from_key, about
        )
        if entries is not None:
            count = int(whole_array(saved.columns[SIZE]).sum())
            saved.entries = {id: unpack_column(count, *column) for id, column in entries.items()}
        return saved


class SavedValue(msgspec.Struct, array_like=True):
    """What a cell of Python values has for one key."""

    place: int
    """The key's, in its block."""
    value: msgspec.Raw
    is_more: bool = False
    """Whether it is a list that goes on from the one that the key had."""


class Block(msgspec.Struct, array_like=True):
    sequence: int
    """It rises from each block of a space to the next."""
    weight: int
    """About how many words it holds."""
    removed: list[Any]
    """The keys that have gone. One that is among the keys below has come back."""
    length: int
    key_bytes: bytes
    typed: dict[str, msgspec.Raw]
    packed: dict[str, list[SavedValue]]
    """A key has none of the cells that these two lack."""

    @property
    def keys(self) -> Keys:
        return Keys.split(self.key_bytes, self.length)

    @property
    def removed_keys(self) -> list[Key]:
        return [tuple(key) if isinstance(key, list) else key for key in self.removed]

    def columns(self, name: str) -> SavedColumns:
        return SavedColumns.decode(self.typed[name], self.length)

    def encode(self) -> bytes:
        """Kernels trust the positions and sizes in a block, so it goes with a checksum."""
        body = pack(self)
        return avro.encode_state(pack((zlib.crc32(body), msgspec.Raw(body))))

    @staticmethod
    def decode(value: bytes) -> "Block":
        try:
            checksum, body = _unpack_checked(avro.decode_state(value))
            if zlib.crc32(body) != checksum:
                raise ValueError("its checksum is wrong")
            return _unpack_block(body)  # type: ignore[no-any-return]
        except (msgspec.DecodeError, ValueError) as error:
            raise RunError(f"a block of state is damaged: {error}") from None

    def only(self, is_wanted: Callable[[Key], bool], sequence: int) -> "Block":
        """Gives the part of it that is about some of the keys."""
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
    """Takes a space's blocks by the numbers in their records' names."""
    return sorted(
        ((number, Block.decode(value)) for number, value in values.items()), key=lambda pair: pair[1].sequence
    )


class SavedKeyStates:
    """Follows blocks, and keeps some of each key's cells as plain values. Keys with none of those take no room."""

    def __init__(self, is_wanted: Callable[[str], bool], all_packed: bool = False) -> None:
        """With `all_packed`, it keeps every cell of Python values too."""
        self.by_key: dict[Key, KeyState] = {}
        self.is_wanted, self._all_packed = is_wanted, all_packed

    def apply(self, block: Block) -> tuple[list[Key], list[Key]]:
        """Gives the keys that have such cells in this block, and those that had some before and now have none."""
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
                key, value = keys[each.place], unpack(each.value)
                earlier = before.get(key, {}).get(name, []) if each.is_more else None
                found.setdefault(key, {})[name] = value if earlier is None else _extended(earlier, value)
        held |= found
        return list(found), [key for key in (*gone, *before) if key not in found]


def _extended(items: list[Any], more: Iterable[Any]) -> list[Any]:
    items += more
    return items


def _spliced(earlier: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
    start, count = max(value[FIRST] - earlier[FIRST], 0), value[START]
    for id, more in value[ENTRIES].items():
        kept = earlier[ENTRIES].get(id, [])[start : start + count]
        value[ENTRIES][id] = kept + [None] * (count - len(kept)) + more
    return value | {START: 0}
