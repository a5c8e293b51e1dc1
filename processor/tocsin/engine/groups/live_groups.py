"""This module has the operator for GROUP BY over an index, which keeps each group's live entries and their totals."""

from collections.abc import Callable, Sequence
from typing import Any

from tocsin.engine.groups.members import Members
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy
from tocsin.engine.program.values import OBJECT, TRUTH, Register
from tocsin.engine.state.columns import SparseColumn
from tocsin.language.model.expressions import Total
from tocsin.language.model.relations import LiveGroups


class LiveGroupColumn(SparseColumn):
    """A group is saved as its entries and then its changes, so a commit costs what has changed and not its size."""

    def __init__(self, name: str, totals: Sequence[Total], no_result: Callable[[], None]) -> None:
        super().__init__(f"members:{name}", pins_key=True)
        self._totals, self._no_result = totals, no_result
        self._operands = [total.operands[0].fingerprint for total in totals]

    def update(self, slot: int, entry: str, values: Sequence[Any] | None) -> list[Any]:
        """Applies one entry's change. Returns the group's totals, and after them whether it is empty now."""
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


def add_live_groups(groups: LiveGroups, pipeline: Pipeline) -> None:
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
