"""A view is a query's answer, kept up to date at the cost of what changes."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import cmp_to_key, partial
from typing import Any, cast

import msgspec

from tocsin.columns import Key
from tocsin.engine.expressions.queries import Row, compile_query_step
from tocsin.engine.groups.members import Members
from tocsin.engine.groups.totals import fitted, result_of_all
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.guards.failures import GuardedFold
from tocsin.language.model.expressions import Total
from tocsin.language.model.queries import Groups, Query
from tocsin.language.model.relations import LookedUp
from tocsin.plugin import Fold, Tally, Update, to_json

Shown = dict[str, Any]
Results = dict[str, Row | None]

_ROWS_A_TURN = 1000
_descending = cmp_to_key(lambda a, b: (a < b) - (b < a))  # type: ignore[operator]


class View:
    def __init__(self, query: Query, rows: Mapping[str, Row], tables: Mapping[str, LookupTable], live: bool) -> None:
        """`rows` are the relation's, and go on changing. Only a `live` view may be told of that with `update`."""
        self.query, self._rows, self._width = query, rows, len(query.fields)
        self._lookups = [_Lookup(joined, tables[joined.table.name]) for joined in query.rows.lookups]
        self._compute = compile_query_step(query.rows, [lookup.find for lookup in self._lookups])
        self._keeps_probes = live and bool(self._lookups)
        self._probes: dict[str, Row] = {}
        self._groups = query.groups and _Groups(query.groups, Members if live else _FixedMembers)
        self._results: dict[str, Row] = {}
        self._ranking: list[tuple[Any, ...]] | None = None

    def scan(self, copy: Mapping[str, Row], turn: Callable[[], AbstractContextManager[object]]) -> None:
        """Makes the first answer, from a copy of the rows. Tables are read only within a `turn`, and briefly."""
        results: Results = {}
        ids = list(copy)
        for start in range(0, len(ids), _ROWS_A_TURN):
            with turn():
                results |= self._compute_rows(copy, ids[start : start + _ROWS_A_TURN])
        self._results = {id: result for id, result in self._grouped(results).items() if result is not None}
        self._ranking = None if self.query.limit is None else self._sorted(self._results)

    def __len__(self) -> int:
        return len(self._results) if self.query.limit is None else min(len(self._results), self.query.limit)

    def snapshot(self) -> Callable[[], dict[str, Shown]]:
        """Returns a function that makes the answer as of now. It does the slow part, unaffected by later changes."""
        if self._ranking is not None:
            top = {rank[-1]: self._results[rank[-1]] for rank in self._ranking[: self.query.limit]}
            return lambda: {id: self._show(result) for id, result in top.items()}
        results = self._results.copy()
        return lambda: {rank[-1]: self._show(results[rank[-1]]) for rank in self._sorted(results)}

    def rows(self) -> list[Row]:
        """Returns the answer in its order, with the values as the engine holds them."""
        ranking = self._sorted(self._results) if self._ranking is None else self._ranking[: self.query.limit]
        return [self._results[rank[-1]][: self._width] for rank in ranking]

    def readers_of(self, table: str, keys: Sequence[Key]) -> set[str]:
        """Returns the ids of the rows that look up what has changed in a table."""
        return {id for lookup in self._lookups if lookup.table == table for id in lookup.readers_of(keys)}

    def update(self, ids: Iterable[str], freshness: Mapping[str, Any]) -> Update:
        """Takes the ids of the rows that have come, changed or gone, and returns what that does to the answer."""
        results = self._grouped(self._compute_rows(self._rows, ids))
        changed = {id: new for id, new in results.items() if new != self._results.get(id)}
        if not changed:
            return Update({}, freshness)
        before = self._visible(changed)
        for id, new in changed.items():
            old = self._results.pop(id, None)
            if old is not None and self._ranking is not None:
                del self._ranking[bisect_left(self._ranking, self._rank(id, old))]
            if new is not None:
                self._results[id] = new
                if self._ranking is not None:
                    insort(self._ranking, self._rank(id, new))
        after = self._visible(changed)
        order = None if self._ranking is None or list(after) == list(before) else list(after)
        # A row may move for a value that isn't shown.
        news = [id for id, row in after.items() if row != before.get(id) or (order and id in changed)]
        gone = dict.fromkeys(id for id in before if id not in after)
        return Update(gone | {id: self._show(after[id]) for id in news}, freshness, order)

    def _visible(self, ids: Iterable[str]) -> dict[str, Row]:
        """Returns those results that are in the answer. Under a LIMIT it returns all, since any may make way."""
        ids = ids if self._ranking is None else (rank[-1] for rank in self._ranking[: self.query.limit])
        return {id: self._results[id][: self._width] for id in ids if id in self._results}

    def _compute_rows(self, rows: Mapping[str, Row], ids: Iterable[str]) -> Results:
        results: Results = {}
        for id in ids:
            row = rows.get(id)
            results[id], probes = (None, ()) if row is None else self._compute((), row)
            if self._keeps_probes:
                for lookup, probe in zip(self._lookups, self._probes.pop(id, ()), strict=False):
                    lookup.forget(probe, id)
                for lookup, probe in zip(self._lookups, probes, strict=False):
                    lookup.note(probe, id)
                    self._probes[id] = probes
        return results

    def _grouped(self, results: Results) -> Results:
        return self._groups.update(results) if self._groups else results

    def _sorted(self, results: Mapping[str, Row]) -> list[tuple[Any, ...]]:
        return sorted(self._rank(id, result) for id, result in results.items())

    def _rank(self, id: str, result: Row) -> tuple[Any, ...]:
        """Returns a result's sort key. NULLs come last in either direction."""
        rank: list[Any] = []
        for value, descending in zip(result[self._width :], self.query.descending, strict=True):
            if isinstance(value, tuple | list):
                value = Fraction(*value)
            if descending and value is not None:
                value = -value if isinstance(value, int | float | Fraction) else _descending(value)
            rank += value is None, value
        return *rank, id

    def _show(self, result: Row) -> Shown:
        return to_json(self.query.fields, result[: self._width])


class _Lookup:
    """Remembers which rows asked a table for what, and what they were given."""

    def __init__(self, joined: LookedUp, table: LookupTable) -> None:
        self.table, self.find = joined.table.name, table.finder(joined.match)
        self._by_range = joined.match.bounds is not None
        self._readers: dict[Any, set[str]] = {}
        self._found: dict[Any, Row | None] = {}

    def note(self, probe: Any, id: str) -> None:
        if probe not in self._readers:
            self._readers[probe], self._found[probe] = set(), self.find(probe)
        self._readers[probe].add(id)

    def forget(self, probe: Any, id: str) -> None:
        self._readers[probe].remove(id)
        if not self._readers[probe]:
            del self._readers[probe], self._found[probe]

    def readers_of(self, keys: Sequence[Key]) -> Iterable[str]:
        """Yields the rows whose answer has changed. A range or a network may answer any probe, so all are tried."""
        wide = self._by_range or any(isinstance(key, str) and "/" in key for key in keys)
        probes = self._readers if wide else self._readers.keys() & keys
        for probe in probes:
            if (found := self.find(probe)) is not self._found[probe]:
                self._found[probe] = found
                yield from self._readers[probe]


class _FixedMembers:
    """Stands in for `Members` in an answer that is given once. No entry ever leaves, so one pass is enough."""

    def __init__(self, totals: Sequence[Total]) -> None:
        self.places: list[Row] = []
        self._totals = totals

    def update(self, entry: str, values: Row | None) -> None:
        self.places.append(values or ())

    def results(self, no_result: Callable[[], None]) -> list[Any]:
        return [fitted(total, partial(self._result, n, total), no_result) for n, total in enumerate(self._totals)]

    def _result(self, n: int, total: Total) -> Any:
        values = [row[n] for row in self.places if row[n] is not None]
        if not isinstance(total.aggregate, GuardedFold):
            return result_of_all(cast(Fold | Tally, total.aggregate), values)
        members = Members([total])  # It leaves out the values that a plugin fails on, as a live answer does.
        for place, value in enumerate(values):
            members.put(place, str(place), [value])
        return members.results(lambda: None)[0]


class _Groups:
    """A query's groups, by a key that ROLLUP may cut short. The group of all rows is there even if it is empty."""

    def __init__(self, groups: Groups, kind: type[Members | _FixedMembers]) -> None:
        self._keys, self._new = groups.keys, partial(kind, groups.totals)
        self._levels = range(groups.keys + 1) if groups.rolled_up else [groups.keys]
        self._compute = compile_query_step(groups.results)
        self._members: dict[tuple[Any, ...], Members | _FixedMembers] = {(): self._new()} if 0 in self._levels else {}
        self._touched = dict.fromkeys(self._members)
        self._homes: dict[str, tuple[Any, ...]] = {}

    def update(self, entries: Results) -> Results:
        for entry, values in entries.items():
            old, new = self._homes.pop(entry, None), None if values is None else tuple(values[: self._keys])
            if old is not None and old != new:
                self._put(old, entry, None)
            if values is not None and new is not None:
                self._homes[entry] = new
                self._put(new, entry, values[self._keys :])
        touched, self._touched = self._touched, {}
        return {msgspec.json.encode(key).decode(): self._result(key) for key in touched}

    def _put(self, home: tuple[Any, ...], entry: str, operands: Row | None) -> None:
        for key in (home[:level] for level in self._levels):
            (self._members.get(key) or self._members.setdefault(key, self._new())).update(entry, operands)
            self._touched[key] = None

    def _result(self, key: tuple[Any, ...]) -> Row | None:
        if key and not self._members[key].places:
            del self._members[key]
            return None
        return self._compute((*key, *[None] * (self._keys - len(key))), self._members[key].results(lambda: None))[0]
