"""Writes a table's changed keys as blocks, and lets old blocks go.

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
from tocsin.engine.state.columns import Journal, SparseColumn
from tocsin.engine.state.records import StateWriter
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import SequenceColumn
from tocsin.schemas.msgpack import pack_any

# Weights are in words.
_BLOCK_WEIGHT = 100_000
_WEIGHT_OF_ANY_BLOCK = 64
_MOST_BLOCKS = 1000
"""Of those that aren't full. Each takes a moment to load, however small it is."""
_OLD_KEYS_A_COMMIT = 20_000
UNSAVED, VERSION_1 = 0, 1
"""The bases of keys that no block has. The numbers of blocks come after these."""


@dataclass
class _Stored:
    number: int
    weight: int
    owners: int = 0
    """How many keys are based on it."""


class Checkpoints:
    """A key's note in the table has its base in the low half, and its weight in the high half."""

    def __init__(self, table: KeyTable, writer: StateWriter) -> None:
        self.table, self._writer = table, writer
        self._blocks: deque[_Stored] = deque()
        self._by_number = {VERSION_1: _Stored(VERSION_1, 0)}
        self._free: list[int] = []
        """The numbers of deleted blocks. Using them again spares the topic their tombstones."""
        self._sequence = self._stored_weight = self._state_weight = 0
        self._old_chunks: dict[Key, list[tuple[str, int]]] = {}

    @property
    def unsaved(self) -> int:
        """How many keys the next checkpoint writes."""
        old = min(self._by_number[VERSION_1].owners, _OLD_KEYS_A_COMMIT)
        return self.table.index.changes + len(self.table.removed) + old

    def save(self) -> None:
        table, index = self.table, self.table.index
        if not self.unsaved:
            self._drop_oldest()  # A move between partitions may have taken all of a block's keys.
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
        for start, stop in pairwise(sorted({0, *ends.tolist(), len(slots)}) if len(slots) else (0, 0)):
            some = slots[start:stop]
            typed = {
                column.name: column.export(some, whole=False).encode() for column in table.typed if column.is_saved
            }
            values = {name: _between(found, start, stop) for name, found in packed.items()}
            values = {name: found for name, found in values.items() if found}
            keys, self._sequence = table.keys_at(some).used.tobytes(), self._sequence + 1
            gone = [] if start else removed
            block = Block(
                self._sequence, int(written[start:stop].sum()) + len(gone), gone, len(some), keys, typed, values
            )
            number = self._free.pop() if self._free else len(self._by_number) + 1
            stored = self._add_block(number, block.weight)
            self._writer.block(number, block.encode())
            self._note(some, weights[start:stop], self._is_whole(some, values), stored)
        for column in table.typed:
            if isinstance(column, SequenceColumn):
                column.set_saved(slots, True)

    def _all_packed(self, slots: Array) -> dict[str, list[tuple[SavedValue, int]]]:
        state_columns = [column for column in self.table.sparse if column.is_saved and column.values and len(slots)]
        return {column.name: self._packed(column, slots) for column in state_columns}

    def _packed(self, column: SparseColumn, slots: Array) -> list[tuple[SavedValue, int]]:
        """Gives what the cell has for those of the keys, each with the weight of all of it."""
        held = np.sort(np.fromiter(column.values, np.int64)) if len(column.values) < len(slots) else slots
        places, found = np.searchsorted(slots, held).clip(max=len(slots) - 1), []
        for place in places[slots[places] == held].tolist():
            if (value := column.values[int(slots[place])]) is not None:
                news = value.news if isinstance(value, Journal) else None
                data = pack_any(column.save(value) if news is None else news)
                weight = len(data) // 8 + 1 if news is None else value.weight
                if isinstance(value, Journal):
                    value.news, value.weight = [], weight
                found.append((SavedValue(place, msgspec.Raw(data), news is not None), weight))
        return found

    def _weights(self, slots: Array, packed: Mapping[str, list[tuple[SavedValue, int]]]) -> tuple[Array, Array]:
        """Gives how much of each key is to be written, and how much there is of it."""
        state_columns = [column for column in self.table.typed if column.is_saved]
        written = np.full(len(slots), 2 + sum(column.fields.width for column in state_columns))
        weights = written.copy()
        for column in (column for column in state_columns if isinstance(column, SequenceColumn)):
            firsts, starts, ends = column.spans(slots)
            written += (ends - starts) * column.entries.width
            weights += (ends - firsts) * column.entries.width
        for each, weight in (pair for found in packed.values() for pair in found):
            written[each.place] += len(each.value) // 8 + 1
            weights[each.place] += weight
        return written, weights

    def _is_whole(self, slots: Array, packed: Mapping[str, list[SavedValue]]) -> Array:
        whole = np.ones(len(slots), bool)
        for column in self.table.typed:
            if isinstance(column, SequenceColumn):
                firsts, starts, _ = column.spans(slots)
                whole &= firsts == starts
        whole[[each.place for found in packed.values() for each in found if each.is_more]] = False
        return whole

    def _note(self, slots: Array, weights: Array, whole: Array, stored: _Stored) -> None:
        notes = self.table.index.notes
        before, moved = notes[slots], slots[whole]
        self._leave_bases(before[whole], lambda places: self.table.keys_at(moved[places]).tolist())
        stored.owners += len(moved)
        self._state_weight += int(weights.sum() - (before >> 32).sum())
        notes[slots] = weights << 32 | np.where(whole, stored.number, before & 0xFFFFFFFF)

    def _leave_bases(self, notes: Array, keys_at: Callable[[list[int]], list[Key]]) -> None:
        bases = notes & 0xFFFFFFFF
        for base in (counts := np.bincount(bases)).nonzero()[0].tolist():
            if base != UNSAVED:
                self._by_number[base].owners -= int(counts[base])
            for key in keys_at((bases == base).nonzero()[0].tolist()) if base == VERSION_1 else ():
                self._writer.delete_key(key, self._old_chunks.pop(key, ()))

    def _add_block(self, number: int, weight: int) -> _Stored:
        self._by_number[number] = stored = _Stored(number, weight + _WEIGHT_OF_ANY_BLOCK)
        self._blocks.append(stored)
        self._stored_weight += stored.weight
        return stored

    def _clean(self, most: int) -> None:
        """`most` is how many blocks' worth may be written again, so that no one commit has to write all."""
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
            self._unsave(slots := self._based_on(numbers))
            if len(slots):
                self._write(slots, [])
            self._drop_oldest()

    def _unsave(self, slots: Array) -> None:
        for column in self.table.typed:
            self.table.unsave(column, slots)
        for values in (column.values for column in self.table.sparse if column.values):
            for value in map(values.get, slots.tolist()) if isinstance(next(iter(values.values())), Journal) else ():
                if value is not None:
                    value.news = None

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
