"""This module has the state of an INDEX's EXPECT: which keys its roster lists, and which have yet to report.

A roster is compared with the state just before the task next moves, and not as the table changes. So only the net
change counts, and a replay, which gets the same rows in other steps, comes to the same state.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tocsin.columns import Key, Keys
from tocsin.engine.operators.entries import Entries, by_column
from tocsin.engine.shuffle.message_keys import Partitioner
from tocsin.engine.state.columns import MarkedColumn, SparseColumn
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.table import KeyTable
from tocsin.engine.tables.history import is_provisional
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.timers import Timers, in_key_order


class Roster:
    """A roster follows its table for the keys of one partition, and is the timer handler for those that have no entry.

    An expected key *waits* until it first reports, and expires if that takes longer than the TTL. A key that has left
    the roster waits too, until it has been silent for the TTL. Its records are ignored meanwhile, or a host that is
    taken off the list before it is switched off would come back, and then page.
    """

    def __init__(
        self,
        entries: Entries,
        rows: LookupTable,
        table: KeyTable,
        timers: Timers,
        lifetimes: Lifetimes,
        place: tuple[int, int],
    ) -> None:
        """`place` is the number of this partition, and how many there are."""
        self.entries, self._rows, self._table, self._timers, self._lifetimes = entries, rows, table, timers, lifetimes
        index = entries.index
        self._partition, self._partitioner = place[0], Partitioner(index.roots[0], place[1])
        self._changed = rows.watch()
        self._is_new = True
        self.expected = table.add_column(SparseColumn(f"expected:{index.name}"))
        self.waits = table.add_column(MarkedColumn(f"awaited:{index.name}"))
        """A key that waits has the present at which that began, and its TTL if a field gives that."""
        lifetimes.pinned += [self.expected, self.waits]
        if lifetime := lifetimes.of(index):
            lifetime.spared_by.append(self.expected)
        self._kind = timers.add(self, in_idle_time=True)

    def follow(self, present: int, retire: Callable[[Entries, int], None]) -> None:
        """Expects the keys that have joined the roster, and calls `retire` with the slot of each that has left it."""
        if not (self._is_new or self._changed.keys):
            return
        keys, self._changed.keys = self._changed.keys, set()
        if self._is_new:
            keys = {*self._rows.rows, *map(self._table.keys.__getitem__, self.expected.values)}
        self._is_new = False
        for key in in_key_order(self._own(list(keys))):
            slot, row = self._table.slot_of.get(key), self._rows.rows.get(key)
            if slot is None or not self.expected.values[slot]:
                if row is not None and not is_provisional(self._rows.table, row):
                    self._expect(key, present)
            elif row is None:
                self._drop(self._table.touch(slot), present)
                retire(self.entries, slot)
            elif wait := self.waits.values[slot]:
                self._wait(slot, wait[0], self._ttl_of(slot))

    def await_again(self, slot: int, present: int) -> None:
        """Starts the TTL afresh for a key whose entry a tombstone has removed, if the roster still lists it."""
        if self.expected.values[slot]:
            self._wait(slot, present, self._ttl_of(slot))

    def hear(self, slot: int, present: int) -> bool:
        """Takes a record of a key that waits. Returns whether the record may become its entry."""
        if is_expected := bool(self.expected.values[slot]):
            self.waits.reset(slot)
        else:
            self.waits.values[slot] = present, self.waits.values[slot][1]
        return is_expected

    def waiting(self) -> Iterable[int]:
        return self.waits.values

    def deadline(self, slot: int) -> int | None:
        if (wait := self.waits.values[slot]) is None:
            return None
        return int(wait[0] + (self.entries.index.ttl if wait[1] is None else wait[1]))

    def on_timer(self, slot: int, present: int) -> None:
        """Expires a key that has never reported, with an entry that is made of its row."""
        since = self.waits.values[slot][0]
        self.waits.reset(self._table.touch(slot))
        if not self.expected.values[slot]:
            self._lifetimes.release(slot)
        elif not self.entries.is_used(slot):  # A backfill may have brought its entry.
            record = by_column(self.entries.index.inputs[0], self._record_of(slot))
            self.entries.load_values([slot], [record | {"time": since, "seen": since}])
            self.entries.on_timer(slot, present)

    def _own(self, keys: list[Key]) -> list[Key]:
        owners = self._partitioner.partitions_of(Keys.of(keys)).tolist() if keys else []
        return [key for key, owner in zip(keys, owners, strict=True) if owner == self._partition]

    def _expect(self, key: Key, present: int) -> None:
        slot = self._table.touch(self._table.add(key, NO_WATERMARK))
        self.expected.values[slot] = True
        self._timers.fired += 1
        if not self.entries.is_used(slot):
            self._wait(slot, present, self._ttl_of(slot))

    def _drop(self, slot: int, present: int) -> None:
        self.expected.reset(slot)
        is_by_field = self.entries.index.ttl_column is not None and self.entries.is_used(slot)
        self._wait(slot, present, self.entries.ttl(slot) if is_by_field else None)

    def _wait(self, slot: int, since: int, ttl: int | None) -> None:
        if tuple(self.waits.values[slot] or ()) != (since, ttl):
            self.waits.values[self._table.touch(slot)] = since, ttl
            self._timers.fired += 1  # So that the tick which brought this on is journalled.
            self._timers.set(self.deadline(slot) or 0, self._table.keys[slot], self._kind)

    def _ttl_of(self, slot: int) -> int | None:
        place = self.entries.index.ttl_column
        return None if place is None else self.entries.ttl_given(self._record_of(slot)[place])

    def _record_of(self, slot: int) -> list[Any]:
        """Returns a record with the key and the fields of its row, and with NULL for all others."""
        stream, table = self.entries.index.inputs[0], self._rows.table
        row = zip(table.fields, self._rows.rows.get(self._table.keys[slot]) or (), strict=False)
        known: dict[str | None, Any] = {field.name: value for field, value in row if field.name not in table.keys}
        known |= zip(stream.keys, self._table.values_of(slot), strict=True)
        return [known.get(column.name, column.null) for column in stream.columns]
