"""GROUP BY over an index: each group's live entries, and their totals."""

import heapq
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tocsin.engine.groups.totals import fitted, fold_result, of_no_records
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy
from tocsin.engine.program.values import OBJECT, TRUTH, Register
from tocsin.engine.state.columns import Journal, SparseColumn
from tocsin.guards.failures import FAILED, GuardedFold
from tocsin.language.model.expressions import Total
from tocsin.language.model.relations import LiveGroups
from tocsin.plugin import Fold, Tally

if TYPE_CHECKING:
    from tocsin.engine.planning.pipeline import Pipeline

Partial = tuple[Any, int] | None
"""A fold's summary of some values, and how many they are."""


class _Tree:
    """Folds places that change one at a time. Nothing is subtracted, so a value that has left leaves no trace."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._levels: list[dict[int, Partial]] = [{}]

    def put(self, place: int, old: Any, new: Any, is_restored: bool) -> bool:
        """Returns whether the new value was taken. One that a plugin fails on is left out, as a NULL is."""
        if new is not None and isinstance(self._fold, GuardedFold) and not is_restored:
            self._put(place, None)
            if not self._fold.takes(new, root[0] if (root := self._levels[-1].get(0)) else FAILED):
                return False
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
    def __init__(self, tally: Tally) -> None:
        self._bag: Any = tally.new_bag()
        self.result = self._bag.result

    def put(self, place: int, old: Any, new: Any, is_restored: bool) -> bool:
        if old is not None:
            self._bag.remove(old)
        return new is None or self._bag.add(new) is not FAILED


class Members(Journal):
    """One group. An entry takes the first free place, so the order of a fold follows from what is saved."""

    def __init__(self, totals: Sequence[Total]) -> None:
        self.places: dict[str, int] = {}
        self.entries: dict[int, tuple[str, Sequence[Any]]] = {}
        self._totals = totals
        self._parts = [_Tree(t.aggregate) if isinstance(t.aggregate, Fold) else _Bag(t.aggregate) for t in totals]  # type: ignore[arg-type]
        self._nothing = [None] * len(totals)
        self._free: list[int] = []

    def update(self, entry: str, values: Sequence[Any] | None) -> int | None:
        """With no values, the entry leaves. Gives the place that has changed, if any."""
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
        if not self.places:
            return list(map(of_no_records, self._totals))
        return [fitted(total, part.result, no_result) for total, part in zip(self._totals, self._parts, strict=True)]


class LiveGroupColumn(SparseColumn):
    """A group is saved as its entries and then its changes, so that a commit follows those and not the group's size."""

    def __init__(self, name: str, totals: Sequence[Total], no_result: Callable[[], None]) -> None:
        super().__init__(f"members:{name}", pins_key=True)
        self._totals, self._no_result = totals, no_result
        self._operands = [total.operands[0].fingerprint for total in totals]

    def update(self, slot: int, entry: str, values: Sequence[Any] | None) -> list[Any]:
        """Gives the group's totals, and last whether it is empty now."""
        members = self.values[slot] or Members(self._totals)
        if (place := members.update(entry, values)) is not None and members.news is not None:
            members.note(self._item(members, place))
        self.values[slot] = members if members.places else None
        return [*members.results(self._no_result), not members.places]

    def save(self, value: Members) -> Any:
        return [self._item(value, place) for place in value.entries]

    def load(self, saved: Any) -> Members:
        members = Members(self._totals)
        for place, (entry, values) in sorted({place: rest for place, *rest in saved}.items()):
            if entry is not None:
                members.put(place, entry, list(map(values.get, self._operands)), is_restored=True)
        members.find_free_places()
        return members

    def _item(self, members: Members, place: int) -> tuple[int, str | None, dict[str, Any]]:
        entry, values = members.entries.get(place, (None, ()))
        return place, entry, dict(zip(self._operands, values, strict=False))


def add_live_groups(groups: LiveGroups, pipeline: "Pipeline") -> None:
    program, expressions, state = pipeline.program, pipeline.expressions, pipeline.state
    pipeline.add_windows(groups.reads)
    pipeline.flags[groups] = pipeline.flags[groups.inputs[0]]
    with pipeline.operator(f"live groups of {groups.owner}", groups):
        column = state.table.add_column(LiveGroupColumn(groups.owner, groups.totals, state.outputs.no_result))
        state.lifetimes.pinned.append(column)
        entry, alive, *operands = map(expressions.value, groups.reads)
        values = program.result(OBJECT, basics.move, Register.of(OBJECT))
        with program.if_true(alive):
            program.move(program.tuple(operands), values)
        totals = program.call(column.update, pipeline.cursor.slot, entry, values, gives=OBJECT)
    expressions.define_items(groups, range(len(groups.columns)), totals)
    pipeline.emptied[groups] = Lazy(TRUTH, basics.item, totals, len(groups.columns))
