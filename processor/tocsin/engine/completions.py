"""FOR and THROTTLE on a record that stands, as an index's entry does: a timer completes them."""

from typing import Any

from tocsin.engine.cells import Cell
from tocsin.engine.rules import RuleState
from tocsin.engine.timers import Timers
from tocsin.plugin import TIME_MAX, TIME_MIN


class _OwnTime(list[int]):
    """The key's latest time as one rule sees it. Its own timer moves that on, for no other rule or window."""

    def __init__(self, rule: RuleState) -> None:
        self._latest, self._last = rule.latest, rule.last

    def __getitem__(self, number: Any) -> Any:
        last = self._last[number]
        return max(self._latest[number], last[1]) if last else self._latest[number]


class Completions(Cell):
    """Holds the clock and the key's time at the record, then its number, fields and action values. It is an alarm."""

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
        state, now = self._rule, self.time_of(number)
        self.values[number] = None
        if not met or (state.rule.episodic and state.episodes[number]):
            return
        if now < (time := self._due(number)) <= TIME_MAX:
            arguments = dict(zip(self._arguments, values, strict=True))
            self.values[number] = clock, now, index, state.contents(row), arguments
            self._timers.set(clock + time - now, state.shared.table.keys[number], self._kind)

    def deadline(self, number: int) -> int | None:
        """Worked out afresh, so that it follows an edit of the durations."""
        waiting = self.values[number]
        return int(waiting[0] + max(self._due(number) - waiting[1], 0)) if waiting else None

    def ring(self, number: int, clock: int) -> None:
        state, table = self._rule, self._rule.shared.table
        (_, then, index, contents, arguments), self.values[number] = self.values[number], None
        table.touch(table.keys[number])
        if (time := min(max(self._due(number), then), TIME_MAX)) > self.time_of(number):
            state.last[number] = time, time, -1  # So the firing is the first of that time.
        state.fire_for(number, time, index, lambda: contents, tuple(map(arguments.get, self._arguments)), clock)
        state.shared.captures.settle(number, clock)

    def _due(self, number: int) -> int:
        state, rule = self._rule, self._rule.rule
        since, last = state.since[number] if rule.hold else None, state.last[number]
        return int(max(TIME_MIN if since is None else since + rule.hold, last[0] + rule.throttle if last else TIME_MIN))
