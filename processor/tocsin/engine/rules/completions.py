"""This module completes FOR and THROTTLE with a timer, for a record that stands, as an index's entry does."""

from collections.abc import Callable, Iterable
from typing import Any

from tocsin.engine.rules.firing import RuleState, arguments_of
from tocsin.engine.state.columns import MarkedColumn
from tocsin.engine.time.timers import Timers
from tocsin.plugin import TIME_MAX, TIME_MIN


class Completions(MarkedColumn):
    """Holds each key's standing record until its rule is due, and is the handler of that timer.

    A value has the present and the key's time at the record, and then its index, its fields and its actions' values.
    """

    def __init__(self, rule: RuleState, timers: Timers, opened: Callable[[int, int, int], None]) -> None:
        """`opened` is called with the key's slot, the time and the present whenever the timer has fired the rule."""
        super().__init__(f"waits:{rule.name}", pins_key=True)
        self._rule, self._timers, self._opened = rule, timers, opened
        self._arguments = arguments_of(rule.rule)
        self._kind = timers.add(self, in_idle_time=True)

    def stand(self, slot: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...], present: int) -> None:
        """Keeps a record that has met the rule's condition and been judged. Any other record resets the key's value."""
        state, now = self._rule, self._rule.time_of(slot)
        self.values[slot] = None
        if state.is_open(slot):
            return
        if now < (time := self._due(slot)) <= TIME_MAX:
            arguments = dict(zip(self._arguments, values, strict=True))
            self.values[slot] = present, now, index, state.contents(row), arguments
            self._timers.set(present + time - now, state.shared.table.keys[slot], self._kind)

    def waiting(self) -> Iterable[int]:
        return self.values

    def deadline(self, slot: int) -> int | None:
        """Works the deadline out afresh, so that it follows an edit of the durations."""
        waiting = self.values[slot]
        if self._rule.rule.hold and self._rule.since[slot] is None:
            return None  # A window that has emptied has stopped the FOR.
        return int(waiting[0] + max(self._due(slot) - waiting[1], 0)) if waiting else None

    def on_timer(self, slot: int, present: int) -> None:
        state, table = self._rule, self._rule.shared.table
        _, then, index, contents, arguments = self.values[slot]
        self.values[slot] = None
        table.touch(slot)
        time, values = min(max(self._due(slot), then), TIME_MAX), tuple(map(arguments.get, self._arguments))
        state.fire_for(slot, time, index, lambda: contents, values, present, at=time)
        state.shared.captures.settle(slot, present)
        self._opened(slot, time, present)

    def _due(self, slot: int) -> int:
        state, since = self._rule, self._rule.since_of(slot)
        return max(TIME_MIN if since is None else since + state.rule.hold, state.throttled_until(slot))
