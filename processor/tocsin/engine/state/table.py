"""A key table holds the keys of one task, with their state columns."""

from typing import TypeVar

import numpy as np

from tocsin.columns import Key
from tocsin.columns.keys import encode_key
from tocsin.engine.state import key_index
from tocsin.engine.state.columns import SparseColumn, StateColumn
from tocsin.engine.state.removal import remove_key
from tocsin.engine.state.slots import FEWEST, KeySlots
from tocsin.engine.state.typed_columns import WholeColumn, WordColumn
from tocsin.kernels import Many

C = TypeVar("C", bound=StateColumn)


class KeyTable(KeySlots):
    """A key table gives each key a slot, by which the state columns hold its values.

    Operators add their columns first. `seal` then fixes the width of a record, and keys can be added. A slot is valid
    only until a key is removed. Whoever changes a key's state must `touch` it, or no checkpoint will write it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.state_columns: dict[str, StateColumn] = {}
        self.typed: list[WordColumn] = []
        self.sparse: list[SparseColumn] = []
        self.latest = self.add_column(WholeColumn("latest"))

    def add_column(self, column: C) -> C:
        self.state_columns[column.name] = column
        column.join(self)
        if isinstance(column, WordColumn):
            self.typed.append(column)
        elif isinstance(column, SparseColumn):
            self.sparse.append(column)
        return column

    def seal(self) -> None:
        index = self.index
        index.width, index.blank = self.width, np.zeros(self.width, np.int64)
        index.parts = Many([part for column in self.typed for part in column.parts])
        for part in (part for part in index.parts if not part.is_log):
            part.shape.set_row(index.blank_address + part.offset * 8, [field.initial for field in part.shape.fields])
        index.records, index.notes, index.buckets = (np.zeros(0, np.int64) for _ in range(3))
        index.changed, index.key_bytes = np.zeros(0, np.uint8), np.zeros(0, np.uint8)
        self.sparse_values = Many([id(column.values) for column in self.sparse])
        self._grow(0)
        key_index.release_all.load()

    @property
    def saved_typed(self) -> list[WordColumn]:
        """Returns the typed columns that checkpoints write."""
        return [column for column in self.typed if column.is_saved]

    def add(self, key: Key, time: int = 0) -> int:
        """Returns a key's slot, and marks it as changed. If the key is new, `time` is its latest."""
        count, data = self.index.count, encode_key(key)
        slot: int = key_index.find_bytes.raw(self.index.address, data, len(data), True)
        if slot == count:
            self.latest[slot] = time
        return self.touch(slot)

    def remove(self, slot: int) -> None:
        """Removes a key with all its state. The last key takes its slot."""
        remove_key.raw(self.index.address, self.sparse_values.address, slot)

    def trim(self) -> None:
        """Frees the memory of keys that have gone. No program may be running."""
        index = self.index
        if index.count * 4 + FEWEST < index.capacity:
            self._resize(index.count + FEWEST)
            self._rehash()
            for column in self.sparse:  # A dict keeps its largest size until it is cleared.
                items = list(column.values.items())
                column.values.clear()
                column.values.update(items)
        self._pack_keys()

    def take_over(self, old: "KeyTable") -> None:
        """Takes another table's slots, and the state of each column that both have. This must be sealed and empty."""
        self.find_all(old.keys_at(old.slots), adds=True)
        count, self.index.changes = len(old), old.index.changes
        self.index.changed[:count], self.index.notes[:count] = old.index.changed[:count], old.index.notes[:count]
        self.removed += old.removed
        for name, column in self.state_columns.items():
            if name in old.state_columns:
                column.take_over(old.state_columns[name])
            elif isinstance(column, WordColumn):
                column.restore_missing(self.slots)

    def __del__(self) -> None:
        index = self.index
        if index.width:
            key_index.release_all(index.records, index.count, self.width, index.parts)
            key_index.release_all(index.blank, 1, self.width, index.parts)
            index.count = 0
