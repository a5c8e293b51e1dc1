"""One flow in one partition: its state, and the compiled loop that runs on it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

from tocsin.compiler.algebra import needs_passes
from tocsin.compiler.flow import compile_flow
from tocsin.compiler.runtime import Column, Table
from tocsin.engine.captures import SILENCE_TIMER, Captures
from tocsin.engine.cells import Cell, LogCell, NullableCell, ScratchCell
from tocsin.engine.grid import Grid
from tocsin.engine.intake import Batch
from tocsin.engine.keys import C, KeyTable
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.lifetimes import SOURCES, lifetime_of, plan_lifetimes
from tocsin.engine.log import Log
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Changes, SavedSpace, StateWriter
from tocsin.engine.ring import RingCell, fits_ring
from tocsin.engine.rules import RuleState, Shared
from tocsin.engine.timers import Timers
from tocsin.engine.windows import FoldWindow, TallyWindow
from tocsin.language.expressions import Window
from tocsin.language.plan import Flow, Plan, Rule
from tocsin.language.streams import Feed, Stream
from tocsin.plugin import TIME_MAX, TIME_MIN, Fold

NO_CLOCK = TIME_MIN - 1


class KeySpace:
    """It is the compiler's `Runtime`: each cell is made when the compiler asks for it."""

    def __init__(
        self, plan: Plan, flow: Flow, partition: int, tables: Mapping[str, Table], outputs: Outputs, changes: Changes
    ) -> None:
        self.name = f"{flow.name}({','.join(type.name for type in flow.key_types)})"
        self.flow = flow
        self.clock = NO_CLOCK
        self.clocks: dict[str, int] = {}
        """Of each source. The flow's own goes no further than the slowest."""
        self._saved_clocks: tuple[int, dict[str, int]] = (NO_CLOCK, {})
        self.table = table = KeyTable(StateWriter(self.name, changes))
        self.numbers, self.changed, self.latest, self.touch = table.numbers, table.changed, table.latest, table.touch
        self._plan, self._outputs = plan, outputs
        self._lifetimes = plan_lifetimes(flow, plan.longest_duration)
        for lifetime in self._lifetimes.values():
            lifetime.cells.append(table.add_cell(lifetime.seen))
        self._timers = Timers()
        self.timers = self._timers if self._lifetimes or flow.spans else None
        self.captures = Captures(flow, table, self._timers, plan.catalog, outputs)
        for name, history in self.captures.histories.items():
            self._add(history, flow.streams[name])
        self.grid = Grid(flow, tables, table, partial(self._add, stream=None), outputs) if flow.tick else None
        self.drivers = self.grid.drivers if self.grid else flow.sources
        self._variables: dict[str, Column] = {}
        salt = [partition] if partition and not flow.key_types else []
        self.writers: dict[str, int] | None = {} if needs_passes(flow) else None
        self._shared = Shared(plan, table, self.captures, self._variables, outputs, salt, self.writers)
        self._rule_numbers = count()
        self._loop = compile_flow(flow, self)

    def feed(self, source: str, batch: Batch) -> None:
        marks = batch.marks
        if others := [clock for name, clock in self.clocks.items() if name != source]:
            slowest = min(others)
            marks = [min(mark, slowest) for mark in marks]
        self.clock = self._loop(source, batch.keys, batch.times, marks, batch.columns, self.clock)
        self.clocks[source] = max(self.clocks.get(source, NO_CLOCK), max(batch.marks) if others else self.clock)

    def advance(self, source: str, clock: int) -> None:
        self.clocks[source] = max(self.clocks.get(source, NO_CLOCK), clock)
        self.clock = max(self.clock, min(self.clocks.values()))
        self.expire(self.clock)

    def end(self, source: str) -> None:
        """Runs the slots that waited for the source."""
        if self.grid:
            self.grid.end(source)
            self.clocks.pop(source, None)
            nothing = [[None] for _ in self.drivers[0].fields]
            for key in sorted(self.numbers):
                self.grid.look_ahead(self.numbers[key])
                self._loop(None, [key], [0], [NO_CLOCK], nothing, self.clock)

    def finish(self) -> None:
        for key in sorted(self.numbers) if self.flow.spans else ():
            self.captures.flush(self.numbers[key], lambda _: True, keep=True)

    def save(self) -> None:
        self.table.save()
        if (self.clock, self.clocks) != self._saved_clocks:
            self._saved_clocks = self.clock, dict(self.clocks)
            self.table.writer.clocks(self._saved_clocks)

    def load(self, saved: SavedSpace) -> Iterator[None]:
        if saved.clocks:
            self.clock, clocks = saved.clocks
            self.clocks = {source.name: clocks[source.name] for source in self.drivers if source.name in clocks}
            self._saved_clocks = self.clock, clocks
        for key in sorted(saved.keys):
            cells, chunks = saved.take(key)
            leftovers = Leftovers(key, cells, chunks)
            unseen = [life.seen for life in self._lifetimes.values() if life.seen.name not in cells]
            number = self.table.load(key, cells, chunks)
            for seen in unseen:  # A new FORGET AFTER counts from now.
                seen.values[number] = self.clock
                self.table.stale.add(key)
            if cells:
                self._close(number, leftovers)
            self._set_timers(number)
            yield
        self.expire(self.clock)

    def expire(self, clock: int) -> None:
        timers = self._timers
        while timers.due < clock:
            entered, key, kind = timers.pop()
            number = self.numbers.get(key)
            if number is None or (deadline := self._deadline(number, kind)) is None:
                continue
            if deadline > entered:
                timers.set(deadline, key, kind)
            elif kind == SILENCE_TIMER:
                self.touch(key)
                self.captures.flush(number, partial(_due_at, deadline), keep=True)
                self._set_timers(number)
            elif (lifetime := self._lifetimes[kind]).keeps(number):
                # Only a record can change what it holds, and that moves the deadline past this.
                timers.set(clock + lifetime.duration, key, kind)
            else:
                self._forget(number, kind)

    def start_life(self, number: int, stream: Stream | None, clock: int) -> None:
        name = lifetime_of(stream)
        self._timers.set(clock + self._lifetimes[name].duration, self.table.keys[number], name)

    def seen(self, stream: Stream | None) -> Column | None:
        lifetime = self._lifetimes.get(lifetime_of(stream))
        return lifetime.seen.values if lifetime else None

    def buffer(self, feed: Feed) -> Column:
        cell = LogCell(f"buffer:{feed.fingerprint}", Log, self.table.writer, precious=True)
        return self._add(cell, feed.stream).values

    def cursor(self, stream: Stream) -> Column:
        return self._add(Cell(f"cursor:{stream.records}", stream.start), stream).values

    def scratch(self, stream: Stream, new: Callable[[], Any]) -> Column:
        return self._add(ScratchCell(f"scratch:{stream.name}", new), stream).values

    def counts(self, stream: Stream) -> Column:
        return self._add(Cell(f"count:{stream.name}", 0), stream).values

    def variable(self, name: str) -> Column:
        variable = self._plan.variables[name]
        cell = NullableCell(f"variable:{name}:{variable.type.widest.name}", variable.initial, precious=True)
        self._variables[name] = self.table.add_cell(cell).values
        owners = {lifetime_of(stream) for stream in self.flow.variable_users[name]}
        if owners <= self._lifetimes.keys():
            for owner in owners:
                self._lifetimes[owner].variables[cell] = [self._lifetimes[other].seen for other in owners]
        return cell.values

    def window(self, window: Window) -> RingCell | Column:
        stream, aggregate = self.flow.streams[window.stream], window.aggregate
        if fits_ring(window):
            return self._add(RingCell(f"ring:{window.fingerprint}", window), stream)
        new_log = partial(FoldWindow, aggregate) if isinstance(aggregate, Fold) else partial(TallyWindow, aggregate)
        return self._add(LogCell(f"window:{window.fingerprint}", new_log, self.table.writer), stream).values

    def window_counts(self, window: Window) -> Column:
        cell = Cell(f"filled:{window.fingerprint}", 0, precious=True)
        return self._add(cell, self.flow.streams[window.stream]).values

    def rule(self, rule: Rule) -> RuleState:
        state = RuleState(rule, next(self._rule_numbers), self._shared)
        if lifetime := self._lifetimes.get(lifetime_of(rule.stream)):
            lifetime.rules.append(state)
            lifetime.cells += state.cells
        return state

    def tap(self, stream: Stream) -> list[Any] | None:
        return self._outputs.records.get(stream.name) if stream.name in self.flow.own else None

    def counter(self, what: str) -> Callable[[], None]:
        def add_one() -> None:
            self._outputs.counts[what] += 1

        return add_one

    def _add(self, cell: C, stream: Stream | None) -> C:
        if lifetime := self._lifetimes.get(lifetime_of(stream)):
            lifetime.cells.append(cell)
        return self.table.add_cell(cell)

    def _deadline(self, number: int, kind: str) -> int | None:
        if kind == SILENCE_TIMER:
            return self.captures.deadline(number)
        lifetime = self._lifetimes[kind]
        seen: int | None = lifetime.seen.values[number]
        return None if seen is None else seen + lifetime.duration

    def _set_timers(self, number: int) -> None:
        for kind in (SILENCE_TIMER, *self._lifetimes):
            if (deadline := self._deadline(number, kind)) is not None:
                self._timers.set(deadline, self.table.keys[number], kind)

    def _forget(self, number: int, name: str) -> None:
        key, streams, lifetime = self.table.keys[number], self.flow.streams, self._lifetimes[name]
        time = min(self.latest[number] + lifetime.duration, TIME_MAX)
        for rule in lifetime.rules:
            rule.end(number, time=time, reason="the key was forgotten")
        self.captures.flush(number, lambda capture: lifetime_of(streams[capture.stream]) == name, keep=False)
        for cell in lifetime.cells:
            cell.reset(number, key)
        for variable, users in lifetime.variables.items():
            if all(seen.values[number] is None for seen in users):
                variable.reset(number, key)
        lives = SOURCES not in self._lifetimes
        if lives or any(other.seen.values[number] is not None for other in self._lifetimes.values()):
            self.touch(key)
        else:
            self.table.remove(number)

    def _close(self, number: int, leftovers: Leftovers) -> None:
        for capture in self.captures.of(number):
            if capture.stream not in self.captures.histories:
                self.captures.cancel(number, capture.action, capture.name)
                leftovers.captures.append(capture)
        if leftovers.close(self._plan, self._outputs, self.table.writer):
            self.touch(self.table.keys[number])
        else:
            self.table.stale.add(self.table.keys[number])


def _due_at(deadline: int, capture: Any) -> bool:
    return bool(capture.deadline == deadline)
