"""This module has the incremental aggregation of one group, whose entries join, change and leave.

The engine's live groups and the server's watched queries both use it, so they give the same totals.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from tocsin.engine.groups.totals import fitted, fold_result, of_no_records
from tocsin.engine.state.columns import Incremental
from tocsin.guards.failures import FAILED, GuardedFold
from tocsin.language.model.expressions import Total
from tocsin.plugin import Fold, Tally

Partial = tuple[Any, int] | None
"""A fold's summary of some values, and how many they are."""


class _Tree:
    """A segment tree that folds values which change one at a time. Nothing is subtracted, so none leaves a trace."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._levels: list[dict[int, Partial]] = [{}]

    def put(self, place: int, old: Any, new: Any, is_restored: bool) -> bool:
        """Replaces a place's value, and returns whether it was taken. One that a plugin fails on is left out, as NULL
        is.
        """
        if new is not None and isinstance(self._fold, GuardedFold) and not is_restored:
            self._put(place, None)
            if not self._fold.takes(new, root[0] if (root := self._levels[-1].get(0)) else FAILED):
                return False
        elif old is not None and old == new and repr(old) == repr(new):  # 1.0 equals 1.00, but has other sums.
            return True
        self._put(place, new)
        return True

    def _put(self, place: int, new: Any) -> None:
        levels, lift, combine = self._levels, self._fold.lift, self._fold.combine
        while place >> len(levels) - 1:
            levels.append({0: levels[-1].get(0)})
        node: Partial = None if new is None else (lift(new) if lift else new, 1)
        for level in levels:
            before, level[place] = level.get(place), node
            if before and node and before[0] is node[0] and before[1] == node[1]:
                return  # Nothing above it changes, as is usual for a count or an extreme.
            if not (other := level.get(place ^ 1)) or not node:
                node = node or other
            else:
                node = combine(other[0], node[0]) if place & 1 else combine(node[0], other[0]), node[1] + other[1]
            place >>= 1

    def result(self) -> Any:
        return fold_result(self._fold, *self._levels[-1].get(0) or (None, 0))


class _Bag:
    """A tally, which can remove a value itself, behind the interface of `_Tree`."""

    def __init__(self, tally: Tally) -> None:
        self._bag: Any = tally.new_bag()
        self.result = self._bag.result

    def put(self, place: int, old: Any, new: Any, is_restored: bool) -> bool:
        if old is not None:
            self._bag.remove(old)
        return new is None or self._bag.add(new) is not FAILED


class Members(Incremental):
    """The entries of one group. Each takes the first free place, so the order of a fold follows from what is saved."""

    def __init__(self, totals: Sequence[Total]) -> None:
        self.places: dict[str, int] = {}
        self.entries: dict[int, tuple[str, Sequence[Any]]] = {}
        self._totals = totals
        self._parts = [_Tree(t.aggregate) if isinstance(t.aggregate, Fold) else _Bag(t.aggregate) for t in totals]  # type: ignore[arg-type]
        self._nothing = [None] * len(totals)
        self._free: list[int] = []

    def update(self, entry: str, values: Sequence[Any] | None) -> int | None:
        """Adds or changes an entry, or removes it if there are no values. Returns the changed place, if any."""
        if (place := self.places.get(entry)) is None:
            if values is None:
                return None
            place = heapq.heappop(self._free) if self._free else len(self.places)
        self.put(place, entry, values)
        return place

    def put(self, place: int, entry: str, values: Sequence[Any] | None, is_restored: bool = False) -> None:
        _, before = self.entries.pop(place, (entry, self._nothing))
        changes = zip(self._parts, before, self._nothing if values is None else values, strict=True)
        values_taken = [new if part.put(place, old, new, is_restored) else None for part, old, new in changes]
        if values is None:
            del self.places[entry]
            heapq.heappush(self._free, place)
        else:
            self.places[entry], self.entries[place] = place, (entry, tuple(values_taken))

    def find_free_places(self) -> None:
        self._free = [place for place in range(max(self.entries, default=0)) if place not in self.entries]

    def results(self, no_result: Callable[[], None]) -> list[Any]:
        """Returns the totals, and calls `no_result` for each that doesn't fit its type."""
        if not self.places:
            return list(map(of_no_records, self._totals))
        return [fitted(total, part.result, no_result) for total, part in zip(self._totals, self._parts, strict=True)]
