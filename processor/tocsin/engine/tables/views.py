"""A view is what one partition sees of a table from a topic: its rows as of the arrival of the latest record.

Each origin of records, which is a source or a shuffled task, has its own view, since each is at a place of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush, merge
from typing import Any

from tocsin.columns import Key
from tocsin.engine.tables.history import TableChange, TableHistory
from tocsin.engine.tables.lookup_table import Address, LookupTable, Networks, Ranges, TableRow
from tocsin.engine.time.bounds import END_OF_TIME
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import LookedUp
from tocsin.plugin import TIME_MIN


class _Rows(Mapping[Key, TableRow]):
    """The newest rows, except for the keys in `older`."""

    def __init__(self, newest: Mapping[Key, TableRow]) -> None:
        self.newest = newest
        self.older: dict[Key, TableRow | None] = {}

    def get(self, key: Key, default: Any = None) -> Any:
        row = self.older[key] if key in self.older else self.newest.get(key)
        return default if row is None else row

    def __getitem__(self, key: Key) -> TableRow:
        row: TableRow | None = self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def __iter__(self) -> Iterator[Key]:
        yield from (key for key in self.newest if key not in self.older)
        yield from (key for key, row in self.older.items() if row is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class TableView(LookupTable):
    """A table as it was some time ago. It holds only the rows that have changed since."""

    def __init__(self, newest: LookupTable) -> None:
        super().__init__(newest.table)
        self.rows = self._seen = _Rows(newest.rows)
        self.digest = newest.digest
        self._newest, self._respelt = newest, newest._respelt

    def show(self, key: Key, row: TableRow | None) -> None:
        if row is self._newest.rows.get(key):
            self._seen.older.pop(key, None)
        else:
            self._seen.older[key] = row
        self._reindex(key, self._seen.older.get(key) is not None)
        if not self._seen.older:
            self._seen.older, self._networks = {}, Networks()  # A dict never shrinks by itself.

    def keep(self, key: Key, row: TableRow | None) -> None:
        """Goes on showing a row that the newest table has had replaced."""
        if key not in self._seen.older:
            self.show(key, row)

    @property
    def has_networks(self) -> bool:
        return self._newest.has_networks or super().has_networks

    def networks_of(self, address: Address) -> Iterator[tuple[int, str]]:
        return merge(self._newest.networks_of(address), super().networks_of(address))

    def ranges(self, bounds: tuple[int, int]) -> Ranges:
        return super().ranges(bounds) if self._seen.older else self._newest.ranges(bounds)


@dataclass
class _Place:
    """Where one origin stands in the history of the tables."""

    views: dict[str, tuple[str, TableView]] = field(default_factory=dict)
    """Each table's view, with the view's name."""
    pending: dict[str, list[TableChange]] = field(default_factory=dict)
    """A heap of changes for each table that matters here, or after a shuffle that this origin may feed."""
    arrival: int = TIME_MIN
    """When the latest change that it has come to was due."""


class TableViews:
    """All the views of one engine."""

    def __init__(self, plan: Plan, history: TableHistory) -> None:
        self.on_change: Callable[[str, Sequence[TableChange]], None] = lambda *_: None
        """This is called with a view's name, and the changes that the view has just been given."""
        self.by_name: dict[str, TableView] = {}
        self._history = history
        self._places: dict[str, _Place] = {}
        sources = {source.name for source in plan.sources}
        origins = {name for stage in plan.stages for name in plan.origins(stage)}
        for (table, origin), name in view_names(plan).items():
            if table in history.tables:
                self.by_name[name] = view = TableView(history.tables[table])
                affected = [origin] if origin in sources else origins  # Any origin may feed a shuffled task.
                for other in affected:
                    self._places.setdefault(other, _Place()).pending[table] = []
                self._places[origin].views[table] = name, view
        changes = sorted(history.changes)
        for place in self._places.values():
            place.pending = {table: [change for change in changes if change.table == table] for table in place.pending}
        for change in reversed(changes):
            for view in self._views_of(change.table):
                view.show(change.key, change.before)
                view.digest ^= change.digest
        history.followers.add(self)

    @property
    def origins(self) -> list[str]:
        return list(self._places)

    @property
    def arrivals(self) -> dict[str, int]:
        """The time as of which each origin sees the tables. After a restore, `arrive` brings it there again."""
        return {origin: place.arrival for origin, place in self._places.items()}

    def hold(self, change: TableChange) -> None:
        for place in self._places.values():
            if change.table in place.pending:
                heappush(place.pending[change.table], change)
        for view in self._views_of(change.table):
            view.keep(change.key, change.before)

    def next_due(self, origin: str) -> int:
        """Returns a time. Call `arrive` before the origin's first record that reached Kafka then or later."""
        if (place := self._places.get(origin)) is None:
            return END_OF_TIME
        return min((pending[0].due for pending in place.pending.values() if pending), default=END_OF_TIME)

    def arrive(self, origin: str, arrival: int) -> int:
        """Applies the changes that are due by this arrival. Returns the time as of which the origin sees the tables."""
        if (place := self._places.get(origin)) is None:
            return TIME_MIN
        arrival = max(arrival, self._history.horizon, place.arrival)
        for table, pending in place.pending.items():
            changes = []
            while pending and pending[0].due <= arrival:
                changes.append(heappop(pending))
                place.arrival = max(place.arrival, changes[-1].due)
            if changes and table in place.views:
                name, view = place.views[table]
                for change in changes:
                    view.show(change.key, change.row)
                    view.digest ^= change.digest
                self.on_change(name, changes)
        return place.arrival

    def _views_of(self, table: str) -> list[TableView]:
        return [place.views[table][1] for place in self._places.values() if table in place.views]


def view_names(plan: Plan) -> dict[tuple[str, str], str]:
    """Returns the name of each view, by its table and its origin. A table's first view has the table's own name."""
    names: dict[tuple[str, str], str] = {}
    for table in (table for table in plan.tables.values() if table.topic):
        readers = [stage for stage in plan.stages if any(s.table is table for s in stage.all_of(LookedUp))]
        origins = dict.fromkeys(plan.origins(stage)[0] for stage in readers or plan.stages[:1])
        for n, origin in enumerate(origins):
            names[table.name, origin] = f"{table.name} {origin}" if n else table.name
    return names
