"""FORGET AFTER: which state goes when."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tocsin.engine.captures import Captures
from tocsin.engine.cells import Cell, NullableCell
from tocsin.engine.keys import KeyTable
from tocsin.engine.rules import RuleState
from tocsin.engine.timers import Timers
from tocsin.language.flows import Flow
from tocsin.language.streams import Stream
from tocsin.plugin import DAY, TIME_MAX

SOURCES = ""
"""The name of the lifetime that all streams have unless a SELECT gives them another."""


@dataclass(eq=False)
class Lifetime:
    """The state that one stream's FORGET AFTER covers, or the sources' lack of one. It is an alarm."""

    name: str
    duration: int
    written: bool
    """Whether the plan gives the duration."""
    seen: Cell
    ring: Callable[[int, int], None] = field(init=False)
    kind: int = 0
    cells: list[Cell] = field(default_factory=list)
    rules: list[RuleState] = field(default_factory=list)
    variables: dict[Cell, list[Cell]] = field(default_factory=dict)
    """Each with the `seen` of every lifetime that uses it. It goes with the last of them."""
    farewells: list[Callable[[int, int], None]] = field(default_factory=list)
    """Each is given the key's number and the clock, before the cells are reset."""

    def deadline(self, number: int) -> int | None:
        seen: int | None = self.seen.values[number]
        return None if seen is None else seen + self.duration

    def keeps(self, number: int) -> bool:
        return not self.written and any(cell.holds(number) for cell in (*self.cells, *self.variables))


class Lifetimes:
    """Those of one flow. The sources have none if their keys are never forgotten."""

    def __init__(self, flow: Flow, longest_duration: int, table: KeyTable, timers: Timers) -> None:
        self._flow, self._table, self._timers = flow, table, timers
        self.by_name = {
            name: Lifetime(name, duration, name != SOURCES or bool(flow.forget_after), NullableCell(f"seen:{name}"))
            for name, duration in sorted(_durations(flow, longest_duration).items())
        }
        for lifetime in self.by_name.values():
            lifetime.cells.append(table.add_cell(lifetime.seen))
        self.pinned: list[Cell] = []
        """Groups: they are never forgotten, and keep their key for as long as they hold anything."""
        self.drops_keys = flow.only_passes_on
        self.clock = 0
        """How far the timers are being run."""

    def of(self, stream: Stream | None) -> Lifetime | None:
        return self.by_name.get(_name_of(stream))

    def arm(self, captures: Captures) -> None:
        """Last, so that what else is due at the same time comes before the key goes."""
        self._captures = captures
        for lifetime in self.by_name.values():
            lifetime.ring = partial(self._ring, lifetime)
            lifetime.kind = self._timers.add(lifetime)

    def start(self, number: int, stream: Stream | None, clock: int) -> None:
        lifetime = self.by_name[_name_of(stream)]
        self._timers.set(clock + lifetime.duration, self._table.keys[number], lifetime.kind)

    def pins(self, number: int) -> bool:
        return any(cell.holds(number) for cell in self.pinned)

    def release(self, number: int) -> None:
        """Something of the key's has gone. If nothing is left, so does the key."""
        key, mortal = self._table.keys[number], SOURCES in self.by_name or self.drops_keys
        if not mortal or self.pins(number) or any(life.deadline(number) is not None for life in self.by_name.values()):
            self._table.touch(key)
            return
        for lifetime in self.by_name.values() if len(self.by_name) > 1 else ():
            self._clear(lifetime, number)  # An expiry can leave state behind after its lifetime is over.
        for cell in self.pinned:
            cell.reset(number, key)
        self._table.remove(number)

    def _ring(self, lifetime: Lifetime, number: int, clock: int) -> None:
        if lifetime.keeps(number):
            # Only a record or another timer can change what it holds, so it is looked at again much later.
            self._timers.set(self.clock + lifetime.duration, self._table.keys[number], lifetime.kind)
            return
        for farewell in lifetime.farewells:
            farewell(number, clock)
        self._clear(lifetime, number)
        self.release(number)

    def _clear(self, lifetime: Lifetime, number: int) -> None:
        key, streams = self._table.keys[number], self._flow.streams
        time = min(self._table.latest[number] + lifetime.duration, TIME_MAX)
        for rule in lifetime.rules:
            rule.end(number, time=time, reason="the key was forgotten")
        self._captures.flush(number, lambda capture: _name_of(streams[capture.stream]) == lifetime.name, keep=False)
        for cell in lifetime.cells:
            cell.reset(number, key)
        for variable, users in lifetime.variables.items():
            if all(seen.values[number] is None for seen in users):
                variable.reset(number, key)


def _durations(flow: Flow, longest_duration: int) -> dict[str, int]:
    if flow.only_passes_on:
        return {}
    durations = {s.name: s.forget_after for s in flow.streams.values() if s.lifetime is s and s.forget_after}
    counted = [window.stream for window in flow.windows.values() if not window.timed]
    # Behind a WHERE, only the keys that have passed it hold such state.
    lasting = [flow.streams[name].sequence for name in (*counted, *(span.stream for span in flow.spans))]
    if flow.forget_after:
        durations[SOURCES] = flow.forget_after
    elif flow.key_types and not flow.tick and not all(root in lasting for root in flow.roots):
        durations[SOURCES] = longest_duration + DAY
    return durations


def _name_of(stream: Stream | None) -> str:
    return stream.lifetime.name if stream and stream.lifetime else SOURCES
