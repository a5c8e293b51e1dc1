"""A sender holds the rows that an outlet has made, until the shuffle takes them."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tocsin.columns import Key, Keys, taken, whole_array
from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.outputs import Outputs
from tocsin.engine.shuffle.rows import NO_ROWS, TOMBSTONE, Rows
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import Buffer
from tocsin.engine.state.table import KeyTable
from tocsin.language import limits
from tocsin.language.model.carried import Rider
from tocsin.language.model.relations import EntryOutlet, Inlet, Outlet


class Sender:
    """A sender collects an outlet's rows while a batch runs. `Shuffle.pass_on` takes them afterwards."""

    def __init__(self, inlet: Inlet, carried: Sequence[int], outputs: Outputs, riders: Sequence[Rider] = ()) -> None:
        assert isinstance(inlet.outlet, Outlet)
        self.inlet, self.outlet, self._outputs = inlet, inlet.outlet, outputs
        self.carried = [place for place in carried if place < len(inlet.outlet.values)]
        columns = [*(self.outlet.values[place] for place in self.carried), *(rider.like for rider in riders)]
        values, self._nulls = (*self.outlet.key_values, *columns), [None] * len(columns)
        fields = [StateField(str(n), kind_of_value(value)) for n, value in enumerate(values)]
        self.buffer = Buffer([StateField("clock"), StateField("time"), *fields])

    def refuse(self, key: Key, time: int, parts: Sequence[Any], row: Sequence[Any]) -> None:
        """Refuses a record whose new key is NULL or too long."""
        for name, part in zip(self.inlet.keys, parts, strict=True):
            if (part is None and self.outlet.null_keys == "refused") or len(str(part)) > limits.KEY_LENGTH:
                fault = "NULL" if part is None else f"over {limits.KEY_LENGTH:,} characters long"
                parent = self.outlet.inputs[0]
                self._outputs.refuse(self.outlet.owner, f"the key {name} is {fault}", parent, key, time, row)
                return

    def retire(self, key: Key, watermark: int) -> None:
        if self.outlet.keeps_key:
            parts = key if isinstance(key, tuple) else [key]
            self.buffer.append((watermark, TOMBSTONE, *parts, *self._nulls))

    def take(self) -> Rows:
        if not self.buffer:
            return NO_ROWS
        watermarks, times, *columns = self.buffer.take()
        width = len(self.outlet.key_values)
        keys = columns[0] if width == 1 else list(zip(*columns[:width], strict=True)) or [()] * len(watermarks)
        if not self.outlet.rolled_up:
            return Rows(whole_array(watermarks), whole_array(times), Keys.of(keys), columns[width:])
        places = np.arange(len(watermarks)).repeat(width + 1)
        keys, columns = [level for key in keys for level in levels(key)], [taken(c, places) for c in columns[width:]]
        return Rows(whole_array(watermarks)[places], whole_array(times)[places], Keys.of(keys), columns)

    def watermark(self, own: int) -> int:
        """Returns the watermark of its rows, given the task's own. No later row has an earlier one."""
        return own


class EntrySender(Sender):
    """Sends an index's entries to their live groups, and remembers the group that each must leave when it goes."""

    def __init__(self, inlet: Inlet, carried: Sequence[int], outputs: Outputs, table: KeyTable) -> None:
        super().__init__(inlet, carried, outputs)
        self.groups = _GroupColumn(f"member:{inlet.name}", pins_key=True)
        assert isinstance(self.outlet, EntryOutlet)
        self.index, self._table = self.outlet.index, table
        self._blank = [inlet.columns[place].null for place in self.carried]
        self._rows: list[tuple[Any, ...]] = []

    def send(self, slot: int, watermark: int, time: int, group: Key = None, row: Sequence[Any] | None = None) -> None:
        """Tells the groups that an entry has joined, changed in or left them. With no row, the entry is in no group."""
        entry, before = msgspec.json.encode(self._table.keys[slot]).decode(), self.groups.values[slot]
        now, joined = (None, []) if row is None else ((group,), self._levels(group))
        if now != before:
            self.groups.values[slot] = now
            left = self._levels(before[0]) if before else []
            self._rows += [(watermark, time, key, *self._blank, entry, False) for key in left if key not in joined]
        for key in joined:
            self._rows.append((watermark, time, key, *(row or ()), entry, True))

    def retire(self, key: Key, watermark: int) -> None:
        """Does nothing, since the entry's groups hear of a tombstone through `send`."""

    def take(self) -> Rows:
        rows, self._rows = self._rows, []
        return Rows.of(rows)

    def _levels(self, group: Key) -> list[Key]:
        return levels(group) if self.outlet.rolled_up else [group]


class _GroupColumn(SparseColumn):
    def load(self, saved: Any) -> Any:
        return (tuple(saved[0]) if isinstance(saved[0], list) else saved[0],)


def levels(key: Key) -> list[Key]:
    """Returns the groups that a key counts in under ROLLUP, from its own to the grand total."""
    if not isinstance(key, tuple):
        return [key, None]
    return [key[:kept] + (None,) * (len(key) - kept) for kept in range(len(key), -1, -1)]
