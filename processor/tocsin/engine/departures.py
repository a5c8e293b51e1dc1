"""Records that leave a flow for an inlet."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.keys import KeyTable
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Chunks
from tocsin.engine.rows import Rows
from tocsin.language import limits
from tocsin.language.relations import EntryOutlet, Inlet, Outlet

Row = tuple[Any, ...]
"""The sender's clock, the record's time and its key, then the columns that are carried. No time is a tombstone."""


class Sender:
    def __init__(self, inlet: Inlet, carried: Sequence[int], outputs: Outputs) -> None:
        assert isinstance(inlet.outlet, Outlet)
        self.inlet, self.outlet = inlet, inlet.outlet
        self.carried = [place for place in carried if place < len(inlet.outlet.values)]
        self.rows: list[Row] = []
        self._outputs = outputs

    def refuse(self, key: Key, time: int, parts: Sequence[Any], row: Sequence[Any]) -> None:
        for name, part in zip(self.inlet.keys, parts, strict=True):
            if part is None or len(str(part)) > limits.KEY_LENGTH:
                fault = "NULL" if part is None else f"over {limits.KEY_LENGTH:,} characters long"
                parent = self.outlet.inputs[0]
                self._outputs.refuse(self.outlet.owner, f"the key {name} is {fault}", parent, key, time, row)
                return

    def retire(self, key: Key, clock: int) -> None:
        if self.outlet.keeps_key:
            self.rows.append((clock, None, key, *[None] * len(self.carried)))

    def take(self) -> Rows:
        rows = self.rows[:]
        self.rows.clear()
        if self.outlet.rolled_up:
            rows = [(row[0], row[1], key, *row[3:]) for row in rows for key in levels(row[2])]
        return Rows.of(rows)

    def clock(self, own: int) -> int:
        """No later row has an earlier one."""
        return own


class EntrySender(Sender):
    """Remembers each entry's group, which it has to leave when it expires or moves."""

    def __init__(self, inlet: Inlet, carried: Sequence[int], outputs: Outputs, table: KeyTable) -> None:
        super().__init__(inlet, carried, outputs)
        self.groups = _GroupCell(f"member:{inlet.name}", precious=True)
        assert isinstance(self.outlet, EntryOutlet)
        self.index, self._table = self.outlet.index, table
        self._blank = [inlet.columns[place].null for place in self.carried]

    def send(self, number: int, clock: int, time: int, group: Key = None, row: Sequence[Any] | None = None) -> None:
        """With no row, the entry is in no group."""
        entry = msgspec.json.encode(self._table.keys[number]).decode()
        before, self.groups.values[number] = self.groups.values[number], None if row is None else (group,)
        joined = [] if row is None else self._levels(group)
        for left in self._levels(before[0]) if before else ():
            if left not in joined:
                self.rows.append((clock, time, left, *self._blank, entry, False))
        self.rows += [(clock, time, key, *(row or ()), entry, True) for key in joined]

    def retire(self, key: Key, clock: int) -> None:
        """Its groups hear of that through `send`."""

    def take(self) -> Rows:
        rows = Rows.of(self.rows)
        self.rows.clear()
        return rows

    def _levels(self, group: Key) -> list[Key]:
        return levels(group) if self.outlet.rolled_up else [group]


class _GroupCell(Cell):
    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = (tuple(saved[0]) if isinstance(saved[0], list) else saved[0],)


def levels(key: Key) -> list[Key]:
    if not isinstance(key, tuple):
        return [key, None]
    return [key[:kept] + (None,) * (len(key) - kept) for kept in range(len(key), -1, -1)]
