"""This module keeps recent changes of the tables from topics, so that a backlog is judged by the rows of its time."""

from collections.abc import Mapping
from heapq import heappop, heappush
from typing import NamedTuple, Protocol
from weakref import WeakSet

from tocsin.columns import Key
from tocsin.engine.tables.lookup_table import LookupTable, TableRow
from tocsin.language.model.sources import Source
from tocsin.plugin import TIME_MIN

MOST_CHANGES = 500_000


def is_provisional(table: Source, row: TableRow) -> bool:
    """Returns whether this is a roster's row as it is seen before it was written. It then has one more value.

    A LOOKUP finds such a row, as it does any key's first. But the key is not yet expected: it may not have existed.
    """
    return len(row) > len(table.columns)


class TableChange(NamedTuple):
    """Changes sort in the order in which they take effect."""

    due: int
    """Records that reached Kafka at this time or later see it."""
    number: int
    table: str
    key: Key
    before: TableRow | None
    row: TableRow | None
    arrival: int
    """When the change itself reached Kafka."""
    digest: int
    """What it does to the table's digest, by exclusive or."""


class Follower(Protocol):
    def hold(self, change: TableChange) -> None:
        """Takes a change that was just made. The follower may have records yet to judge that came before it."""


class TableHistory:
    """All the engines of a process share one history. It may be changed between batches."""

    def __init__(self, tables: Mapping[str, LookupTable], backdates: bool = True) -> None:
        """With `backdates`, a key's first row stands for all earlier times too.

        Compaction leaves no trace of the rows before it, and a table may well be loaded after its stream's records.
        """
        self.tables = tables
        """The tables with their newest rows."""
        self.changes: list[TableChange] = []
        """A heap of the changes after the horizon."""
        self.horizon = TIME_MIN
        """The rows from before this time are forgotten."""
        self.followers: WeakSet[Follower] = WeakSet()
        self._backdates = backdates
        self._latest: dict[tuple[str, Key], TableChange] = {}
        self._count = 0

    def put(self, name: str, key: Key, row: TableRow | None, arrival: int) -> bool:
        """Sets a row, or removes it if `row` is None. Returns False if that changes nothing."""
        table, latest = self.tables[name], self._latest.get((name, key))
        before, digest = table.rows.get(key), table.digest
        is_new = before is None and latest is None
        if is_new and row and self._backdates and table.table.is_roster and not is_provisional(table.table, row):
            self.put(name, key, (*row, None), arrival)
            return self.put(name, key, row, arrival)
        # After compaction, a tombstone may be all that tells of a time in which its key had no row.
        if not (changed := table.put(key, row)) and not is_new:
            return False
        is_backdated = is_new and row is not None and self._backdates
        due = self.horizon if is_backdated else max(arrival, latest.due if latest else self.horizon)
        self._count += 1
        change = TableChange(due, self._count, name, key, before, row, arrival, digest ^ table.digest)
        if changed:
            for follower in self.followers:
                follower.hold(change)
        if not is_backdated:
            self._latest[name, key] = change
            heappush(self.changes, change)
            if len(self.changes) > MOST_CHANGES:
                self.forget(self.changes[0].due)
        return changed

    def forget(self, horizon: int) -> None:
        """Forgets old changes. Records from before the horizon are from now on judged by the rows that stood at it."""
        self.horizon = max(self.horizon, horizon)
        while self.changes and self.changes[0].due <= horizon:
            change = heappop(self.changes)
            if self._latest[change.table, change.key] is change:
                del self._latest[change.table, change.key]
