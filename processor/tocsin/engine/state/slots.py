"""This module has the part of a key table that its state columns use: the keys, and their records of words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tocsin.columns import Key, Keys
from tocsin.columns.flat import Array
from tocsin.columns.keys import decode_key, encode_key
from tocsin.columns.packed import gathered
from tocsin.engine.state import key_index
from tocsin.engine.state.key_index import SIZE_BITS, SIZE_MASK, KeyIndex

FEWEST, _MARKS_A_WORD = 16, 63


class KeySlots:
    """This base of `KeyTable` gives each key a slot and a record. It knows nothing of the columns in the records."""

    def __init__(self) -> None:
        self.width = 1
        self.removed: list[tuple[bytes, int]] = []
        """These are the bytes and the notes of the saved keys that have gone since the last checkpoint."""
        self.index = KeyIndex(removed=self.removed, grow=self._grow, seed=hash("differs from one process to the next"))
        self.keys, self.slot_of = _Keys(self), _Slots(self)
        self._marks: list[tuple[int, int]] = []

    def reserve(self, words: int) -> int:
        """Adds that many words to each record, and returns their offset."""
        self.width += words
        return self.width - words

    def new_mark(self) -> tuple[int, int]:
        """Reserves one bit in each record, and returns the offset of its word, and the bit."""
        bit = len(self._marks) % _MARKS_A_WORD
        self._marks.append((self._marks[-1][0] if bit else self.reserve(1), 1 << bit))
        return self._marks[-1]

    def __len__(self) -> int:
        return self.index.count

    @property
    def slots(self) -> Array:
        return np.arange(self.index.count)

    @property
    def matrix(self) -> Array:
        """Returns a view of the records, one in each row. It is valid until a key is added or the table is trimmed."""
        return self.index.records[: self.index.count * self.width].reshape(-1, self.width)  # type: ignore[no-any-return]

    def keys_at(self, slots: Array) -> Keys:
        words = self.matrix[:, 0][slots]
        return Keys(*gathered(self.index.key_bytes, words >> SIZE_BITS, words & SIZE_MASK))

    def find_all(self, keys: Keys, adds: bool = False) -> Array:
        """Returns each key's slot. A key that isn't there is added if `adds` is set, and otherwise gets -1."""
        slots = np.empty(len(keys), np.int64)
        key_index.find_all(self.index, keys.offsets, keys.data, len(keys), adds, slots)
        return slots

    def values_of(self, slot: int) -> list[Any]:
        """Returns the values of the key's fields."""
        key = self.keys[slot]
        return list(key) if isinstance(key, tuple) else [key]

    def touch(self, slot: int) -> int:
        """Marks a key as changed, and returns its slot."""
        key_index.touch.raw(self.index.address, slot)
        return slot

    def touch_all(self, slots: Array) -> None:
        """Marks keys as changed. No slot may be given twice."""
        self.index.changes += len(slots) - int(np.count_nonzero(self.index.changed[slots]))
        self.index.changed[slots] = True

    def _grow(self, key_size: int) -> None:
        index = self.index
        if index.count == index.capacity:
            self._resize(index.count + min(index.count, max(index.count // 16, 1024)) + FEWEST)
        self._pack_keys()
        if index.used + key_size > index.room:
            index.room = index.used + index.used // 8 + key_size + 256
            index.key_bytes = _resized(index.key_bytes, index.room)
        if index.count == index.most:
            self._rehash()

    def _resize(self, capacity: int) -> None:
        index = self.index
        index.capacity, index.records = capacity, _resized(index.records, capacity * self.width)
        index.changed, index.notes = _resized(index.changed, capacity), _resized(index.notes, capacity)
        self.words: Any = memoryview(index.records)
        self.start: int = index.records_address

    def _rehash(self) -> None:
        index = self.index
        # While the buckets take little memory, most are left empty, so that a key is found at the first try.
        share = 0.25 if index.count < 2**15 else 0.75
        buckets = np.zeros(1 << int(index.count / share + FEWEST).bit_length(), np.int64)
        index.most = int(len(buckets) * share)
        key_index.rehash(index.buckets, len(index.buckets), buckets, len(buckets) - 1)
        index.buckets, index.mask = buckets, len(buckets) - 1

    def _pack_keys(self) -> None:
        """Drops the bytes of the keys that have gone, if those are most of them."""
        index = self.index
        if index.garbage * 2 <= index.used + 1024:
            return
        keys = self.keys_at(self.slots)
        self.matrix[:, 0] = keys.offsets[:-1] << SIZE_BITS | keys.sizes
        index.key_bytes, index.used, index.room, index.garbage = keys.data, len(keys.data), len(keys.data), 0


def _resized(array: Array, length: int) -> Array:
    """Resizes the array in place, which spares a copy of a large one. So no view of it may be in use."""
    array.resize(length, refcheck=False)
    return array


class _Keys(Sequence[Key]):
    """This is a view of the keys by slot."""

    def __init__(self, table: KeySlots) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, slot: Any) -> Key:
        table = self._table
        word = table.words[slot * table.width]
        start = word >> SIZE_BITS
        return decode_key(table.index.key_bytes.data[start : start + (word & SIZE_MASK)])

    def __iter__(self) -> Iterator[Key]:
        return iter(self._table.keys_at(self._table.slots))


class _Slots(Mapping[Key, int]):
    """This is a view of the slots by key."""

    def __init__(self, table: KeySlots) -> None:
        self._table, self._index = table, table.index.address

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._table.keys)

    def get(self, key: Key, default: Any = None) -> Any:
        data = encode_key(key)
        slot = key_index.find_bytes.raw(self._index, data, len(data), False)
        return default if slot < 0 else slot

    def __getitem__(self, key: Key) -> int:
        if (slot := self.get(key)) is None:
            raise KeyError(key)
        return int(slot)
