"""FOR and THROTTLE on a record that stands, as an index's entry does: a timer completes them."""

from typing import Any

from tocsin.engine.cells import Cell
from tocsin.engine.rules import RuleState
from tocsin.engine.timers import Timers
from tocsin.plugin import TIME_MAX


class _OwnTime(list[int]):
    """The key's latest time as one rule sees it. Its own timer moves that on, for no other rule or window."""

    def __init__(self, rule: RuleState) -> None:
        self._latest, self._last = rule.latest, rule.last

    def __getitem__(self, number: Any) -> Any:
        last = self._last[number]
        return max(self._latest[number], last[1]) if last else self._latest[number]


class Completions(Cell):
    """Holds the deadline, the time, and the record's number, fields and action values. It is an alarm."""

    def __init__(self, rule: RuleState, timers: Timers) -> None:
        super().__init__(f"waits:{rule.name}", precious=True)
        self._rule, self._timers = rule, timers
        self._arguments = [e.fingerprint for step in rule.rule.steps for e in step.expressions.values()]
        rule.latest = _OwnTime(rule)
        self._kind = timers.add(self)

    def time_of(self, number: int) -> int:
        return int(self._rule.latest[number])

    def stand(
        self, number: int, met: bool, index: int, row: tuple[Any, ...], values: tuple[Any, ...], clock: int
    ) -> None:
        """After the rule has judged a record."""
        state, rule = self._rule, self._rule.rule
        self.values[number] = None
        now, last = state.latest[number], state.last[number]
        if not met or (rule.episodic and state.episodes[number]):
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
        if time > state.latest[number]:
            state.last[number] = time, time, -1  # So the firing is the first of that time.
        state.fire_for(number, time, index, lambda: record, tuple(map(arguments.get, self._arguments)), clock)
        state.shared.captures.settle(number, clock)
