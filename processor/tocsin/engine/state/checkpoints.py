"""A checkpoint writes a table's changed keys as blocks, and deletes the old blocks that are no longer needed.

A key's *base* is the last block that has all of its state. Later ones may have only the entries that its logs have
gained. The oldest block is deleted once it is no key's base. If the blocks grow to twice the size of the state, the
keys that are based on the oldest are written again, so a commit's size follows what has changed.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from tocsin.columns import Key
from tocsin.columns.flat import Array
from tocsin.columns.keys import decode_key
from tocsin.engine.state.blocks import Block, SavedValue
from tocsin.engine.state.columns import Incremental, SparseColumn
from tocsin.engine.state.records import StateWriter
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import SequenceColumn
from tocsin.schemas.msgpack import pack_any

# Weights are in words.
_BLOCK_WEIGHT = 100_000
_WEIGHT_OF_ANY_BLOCK = 64
_MOST_BLOCKS = 1000
"""This limits the blocks that aren't full. Each takes a moment to load, however small it is."""
_OLD_KEYS_A_COMMIT = 20_000
UNSAVED, VERSION_1 = 0, 1
"""These are the bases of keys that no block has. The numbers of blocks come after them."""


@dataclass
class _Stored:
    """This describes a block that is in the state topic."""

    number: int
    weight: int
    owners: int = 0
    """This counts the keys whose base it is."""


class Checkpoints:
    """This writes one task's checkpoints. A key's note in the table has its base in the low half, its weight above."""

    def __init__(self, table: KeyTable, writer: StateWriter) -> None:
        self.table, self._writer = table, writer
        self._blocks: deque[_Stored] = deque()
        self._by_number = {VERSION_1: _Stored(VERSION_1, 0)}
        self._free: list[int] = []
        """These are the numbers of deleted blocks. Using them again spares the topic their tombstones."""
        self._sequence = self._stored_weight = self._state_weight = 0
        self._old_chunks: dict[Key, list[tuple[str, int]]] = {}

    @property
    def unsaved(self) -> int:
        """Returns how many keys the next checkpoint will write."""
        old = min(self._by_number[VERSION_1].owners, _OLD_KEYS_A_COMMIT)
        return self.table.index.changes + len(self.table.removed) + old

    @property
    def _sequences(self) -> list[SequenceColumn]:
        return [column for column in self.table.saved_typed if isinstance(column, SequenceColumn)]

    def save(self) -> None:
        """Hands the changed keys to the writer, and trims the table. It is called for a commit, between batches."""
        table, index = self.table, self.table.index
        if not self.unsaved:
            self._drop_oldest()  # Rescaling may have taken all of a block's keys.
            return
        removed = [decode_key(key) for key, _ in table.removed]
        notes = np.array([note for _, note in table.removed], np.int64)
        self._leave_bases(notes, lambda places: [removed[place] for place in places])
        self._state_weight -= int((notes >> 32).sum())
        table.removed.clear()
        if self._by_number[VERSION_1].owners:
            table.touch_all(self._based_on([VERSION_1])[:_OLD_KEYS_A_COMMIT])
        slots = index.changed[: len(table)].nonzero()[0]
        index.changed[slots], index.changes = False, 0
        before = self._sequence
        self._write(slots, removed)
        self._clean(most=2 * (self._sequence - before) + 2)
        table.trim()

    def adopt(self, weights: Mapping[int, int], sequence: int, old_chunks: dict[Key, list[tuple[str, int]]]) -> None:
        """Goes on from the blocks that the table was loaded from, which `weights` has in order, by their numbers.

        Each key's note has its base. Those that are marked as changed are to be written whole.
        """
        table, slots = self.table, self.table.slots
        self._sequence, self._old_chunks = sequence, old_chunks
        self._free = [number for number in range(max(weights, default=0), VERSION_1, -1) if number not in weights]
        self._by_number |= {number: _Stored(number, 0) for number in self._free}
        for number, weight in weights.items():
            self._add_block(number, weight)
        bases = table.index.notes[: len(table)].copy()
        for number, owners in enumerate(np.bincount(bases).tolist()):
            if number != UNSAVED:
                self._by_number[number].owners = owners
        _, own_weights = self._weights(slots, self._all_packed(slots))
        table.index.notes[: len(table)], self._state_weight = own_weights << 32 | bases, int(own_weights.sum())
        self._unsave((table.index.changed[: len(table)] | (bases <= VERSION_1)).nonzero()[0])

    def _write(self, slots: Array, removed: list[Key]) -> None:
        table = self.table
        packed = self._all_packed(slots)
        written, weights = self._weights(slots, packed)
        ends = np.searchsorted(written.cumsum(), np.arange(_BLOCK_WEIGHT, written.sum(), _BLOCK_WEIGHT), "right")
        cuts = sorted({0, *ends.tolist(), len(slots)}) if len(slots) else [0, 0]  # Removals alone need a block too.
        for start, stop in pairwise(cuts):
            some = slots[start:stop]
            typed = {column.name: column.export(some, whole=False).encode() for column in table.saved_typed}
            values = {name: _between(found, start, stop) for name, found in packed.items()}
            values = {name: found for name, found in values.items() if found}
            gone = [] if start else removed
            weight = int(written[start:stop].sum()) + len(gone)
            self._sequence += 1
            block = Block(self._sequence, weight, gone, len(some), table.keys_at(some).used.tobytes(), typed, values)
            number = self._free.pop() if self._free else len(self._by_number) + 1
            stored = self._add_block(number, block.weight)
            self._writer.block(number, block.encode())
            self._note(some, weights[start:stop], self._is_whole(some, values), stored)
        for column in table.typed:
            column.set_saved(slots, True)

    def _all_packed(self, slots: Array) -> dict[str, list[tuple[SavedValue, int]]]:
        columns = [column for column in self.table.sparse if column.is_saved and column.values and len(slots)]
        return {column.name: self._packed(column, slots) for column in columns}

    def _packed(self, column: SparseColumn, slots: Array) -> list[tuple[SavedValue, int]]:
        """Returns the column's values for those of the keys that have one, each with its weight when saved whole."""
        held = np.sort(np.fromiter(column.values, np.int64)) if len(column.values) < len(slots) else slots
        places, found = np.searchsorted(slots, held).clip(max=len(slots) - 1), []
        for place in places[slots[places] == held].tolist():
            if (value := column.values[int(slots[place])]) is not None:
                news = value.news if isinstance(value, Incremental) else None
                data = pack_any(column.save(value) if news is None else news)
                weight = len(data) // 8 + 1 if news is None else value.weight
                if isinstance(value, Incremental):
                    value.news, value.weight = [], weight
                found.append((SavedValue(place, msgspec.Raw(data), news is not None), weight))
        return found

    def _weights(self, slots: Array, packed: Mapping[str, list[tuple[SavedValue, int]]]) -> tuple[Array, Array]:
        """Returns how much of each key is to be written, and how much there is of it."""
        written = np.full(len(slots), 2 + sum(column.fields.width for column in self.table.saved_typed))
        weights = written.copy()
        for column in self._sequences:
            firsts, starts, ends = column.spans(slots)
            extra = column.extra_words(slots)
            written += (ends - starts) * column.entries.width + extra
            weights += (ends - firsts) * column.entries.width + extra
        for each, weight in (pair for found in packed.values() for pair in found):
            written[each.place] += len(each.value) // 8 + 1
            weights[each.place] += weight
        return written, weights

    def _is_whole(self, slots: Array, packed: Mapping[str, list[SavedValue]]) -> Array:
        """Returns, for each key, whether the block has all of its state, and so becomes its base."""
        whole = np.ones(len(slots), bool)
        for column in self._sequences:
            firsts, starts, _ = column.spans(slots)
            whole &= firsts == starts
        whole[[each.place for found in packed.values() for each in found if each.is_more]] = False
        return whole

    def _note(self, slots: Array, weights: Array, whole: Array, stored: _Stored) -> None:
        """Notes the keys' new weights, and makes the block the base of those that it has whole."""
        notes = self.table.index.notes
        before, moved = notes[slots], slots[whole]
        self._leave_bases(before[whole], lambda places: self.table.keys_at(moved[places]).tolist())
        stored.owners += len(moved)
        self._state_weight += int(weights.sum() - (before >> 32).sum())
        notes[slots] = weights << 32 | np.where(whole, stored.number, before & 0xFFFFFFFF)

    def _leave_bases(self, notes: Array, keys_at: Callable[[list[int]], list[Key]]) -> None:
        """Takes the keys with these notes off their bases, and deletes any records of version 1 that they had."""
        bases = notes & 0xFFFFFFFF
        for base in (counts := np.bincount(bases)).nonzero()[0].tolist():
            if base != UNSAVED:
                self._by_number[base].owners -= int(counts[base])
            if base == VERSION_1:
                for key in keys_at((bases == base).nonzero()[0].tolist()):
                    self._writer.delete_key(key, self._old_chunks.pop(key, ()))

    def _add_block(self, number: int, weight: int) -> _Stored:
        self._by_number[number] = stored = _Stored(number, weight + _WEIGHT_OF_ANY_BLOCK)
        self._blocks.append(stored)
        self._stored_weight += stored.weight
        return stored

    def _clean(self, most: int) -> None:
        """Rewrites the keys of the oldest blocks, up to `most` blocks' worth, so that no commit has to write all."""
        self._drop_oldest()
        numbers, weight, left = [], self._stored_weight, len(self._blocks)
        share, budget = self._state_weight / max(len(self.table), 1), most * _BLOCK_WEIGHT
        for stored in self._blocks:
            too_many = left > _MOST_BLOCKS + self._state_weight // _BLOCK_WEIGHT
            if budget <= 0 or not (too_many or weight > 2 * (self._state_weight + _WEIGHT_OF_ANY_BLOCK)):
                break
            numbers.append(stored.number)
            weight, left = weight - stored.weight + int(stored.owners * share), left - 1
            budget -= int(stored.owners * share)
        if numbers:
            slots = self._based_on(numbers)
            self._unsave(slots)
            if len(slots):
                self._write(slots, [])
            self._drop_oldest()

    def _unsave(self, slots: Array) -> None:
        """Makes the next write of these keys a whole one."""
        for column in self.table.typed:
            column.set_saved(slots, False)
        for values in (column.values for column in self.table.sparse):
            if isinstance(next(iter(values.values()), None), Incremental):
                for slot in values.keys() & slots.tolist():
                    values[slot].news = None

    def _drop_oldest(self) -> None:
        while self._blocks and not self._blocks[0].owners:
            stored = self._blocks.popleft()
            self._stored_weight -= stored.weight
            self._free.append(stored.number)
            self._writer.block(stored.number, None)

    def _based_on(self, numbers: list[int]) -> Array:
        is_wanted = np.zeros(max(self._by_number) + 1, bool)
        is_wanted[numbers] = True
        return is_wanted[self.table.index.notes[: len(self.table)] & 0xFFFFFFFF].nonzero()[0]  # type: ignore[no-any-return]


def _between(found: list[tuple[SavedValue, int]], start: int, stop: int) -> list[SavedValue]:
    first, last = (bisect_left(found, place, key=lambda pair: pair[0].place) for place in (start, stop))
    return [SavedValue(each.place - start, each.value, each.is_more) for each, _ in found[first:last]]
