"""FOR and THROTTLE on a record that stands, as an index's entry does: a timer completes them."""

from typing import Any

from tocsin.engine.cells import Cell
from tocsin.engine.rules import RuleState
from tocsin.engine.timers import Timers
from tocsin.plugin import TIME_MAX


class Completions(Cell):
    """Holds the deadline, the time, and the record's number, fields and action values. It is an alarm."""

    def __init__(self, rule: RuleState, timers: Timers) -> None:
        super().__init__(f"waits:{rule.name}", precious=True)
        self._rule, self._timers = rule, timers
        self._arguments = [e.fingerprint for step in rule.rule.steps for e in step.expressions.values()]
        self._kind = timers.add(self)

    def stand(
        self, number: int, met: bool, index: int, row: tuple[Any, ...], values: tuple[Any, ...], clock: int
    ) -> None:
        """After the rule has judged a record."""
        state, rule = self._rule, self._rule.rule
        self.values[number] = None
        now, last = state.latest[number], state.last[number]
        if not met or (state.episodes[number] if rule.episodic else last and last[0] == now):
            return
        time = max(state.since[number] + rule.hold if rule.hold else now, last[0] + rule.throttle if last else now)
        if now < time <= TIME_MAX:
            arguments = dict(zip(self._arguments, values, strict=True))
            self.values[number] = clock + time - now, time, index, state.record(row), arguments
            self._timers.set(clock + time - now, state.shared.table.keys[number], self._kind)

    def deadline(self, number: int) -> int | None:
        return int(waiting[0]) if (waiting := self.values[number]) else None

    def ring(self, number: int, clock: int) -> None:
        state, table = self._rule, self._rule.shared.table
        (_, time, index, record, arguments), self.values[number] = self.values[number], None
        table.touch(table.keys[number])
        state.latest[number] = max(state.latest[number], time)
        state.fire_for(number, time, index, lambda: record, tuple(map(arguments.get, self._arguments)), clock)
        state.shared.captures.settle(number, clock)
