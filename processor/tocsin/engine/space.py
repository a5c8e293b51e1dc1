"""One flow in one partition: its state, and the compiled loop that runs on it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tocsin.compiler.flow import compile_flow
from tocsin.compiler.runtime import Column
from tocsin.engine.captures import SILENCE_TIMER, Captures
from tocsin.engine.cells import Cell, LogCell, NullableCell
from tocsin.engine.intake import Batch
from tocsin.engine.keys import C, KeyTable
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.lifetimes import Lifetime, plan_lifetimes
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Changes, SavedSpace, StateWriter
from tocsin.engine.ring import RingCell, fits_ring
from tocsin.engine.rules import RuleState, Shared
from tocsin.engine.timers import Timers
from tocsin.engine.windows import FoldWindow, TallyWindow
from tocsin.language.expressions import Window
from tocsin.language.plan import Flow, Plan, Rule, Stream
from tocsin.plugin import TIME_MAX, TIME_MIN, Fold

NO_CLOCK = TIME_MIN - 1


class KeySpace:
    """It is the compiler's `Runtime`: each cell is made when the compiler asks for it."""

    def __init__(self, plan: Plan, flow: Flow, partition: int, outputs: Outputs, changes: Changes) -> None:
        source = flow.source
        self.name = f"{source.name}({','.join(field.type.widest.name for field in source.key_fields)})"
        self.clock = self._saved_clock = NO_CLOCK
        self.table = table = KeyTable(source, StateWriter(self.name, changes))
        self.numbers, self.changed, self.latest, self.touch = table.numbers, table.changed, table.latest, table.touch
        self._plan, self._flow, self._outputs = plan, flow, outputs
        self._lifetimes = plan_lifetimes(flow, plan.longest_duration)
        for lifetime in self._lifetimes.values():
            self._add(lifetime.seen, lifetime.stream)
        self._timers = Timers()
        self.timers = self._timers if self._lifetimes or flow.spans else None
        self.captures = Captures(flow, table, self._timers, plan.catalog, outputs)
        for name, history in self.captures.histories.items():
            self._add(history, flow.streams[name])
        self._variables: dict[str, Column] = {}
        salt = [partition] if partition and not source.keys else []
        self._shared = Shared(plan, table, self.captures, self._variables, outputs, salt)
        self._loop = compile_flow(flow, self)

    def feed(self, batch: Batch) -> None:
        if batch.keys:
            self.clock = self._loop(batch.keys, batch.times, batch.marks, batch.columns, self.clock)

    def advance(self, clock: int) -> None:
        self.clock = max(self.clock, clock)
        self.expire(self.clock)

    def finish(self) -> None:
        for key in sorted(self.numbers) if self._flow.spans else ():
            self.captures.flush(self.numbers[key], lambda _: True, keep=True)

    def save(self) -> None:
        self.table.save()
        if self.clock != self._saved_clock:
            self._saved_clock = self.clock
            self.table.writer.clock(self.clock)

    def load(self, saved: SavedSpace) -> Iterator[None]:
        self.clock = self._saved_clock = NO_CLOCK if saved.clock is None else saved.clock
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
                self._forget(number, lifetime)

    def start_life(self, number: int, stream: str, clock: int) -> None:
        self._timers.set(clock + self._lifetimes[stream].duration, self.table.keys[number], stream)

    def seen(self, stream: Stream) -> Column | None:
        return self._lifetimes[stream.name].seen.values if stream.name in self._lifetimes else None

    def counts(self, stream: Stream) -> Column:
        return self._add(Cell(f"count:{stream.name}", 0), stream).values

    def variable(self, name: str) -> Column:
        variable = self._plan.variables[name]
        cell = NullableCell(f"variable:{name}:{variable.type.widest.name}", variable.initial, precious=True)
        self._variables[name] = self.table.add_cell(cell).values
        owners = {stream.lifetime.name for stream in self._flow.variable_users[name]}
        if owners <= self._lifetimes.keys():
            for owner in owners:
                self._lifetimes[owner].variables[cell] = [self._lifetimes[other].seen for other in owners]
        return cell.values

    def window(self, window: Window) -> RingCell | Column:
        stream, aggregate = self._flow.streams[window.stream], window.aggregate
        if fits_ring(window):
            return self._add(RingCell(f"ring:{window.fingerprint}", window), stream)
        new_log = partial(FoldWindow, aggregate) if isinstance(aggregate, Fold) else partial(TallyWindow, aggregate)
        return self._add(LogCell(f"window:{window.fingerprint}", new_log, self.table.writer), stream).values

    def window_counts(self, window: Window) -> Column:
        cell = Cell(f"filled:{window.fingerprint}", 0, precious=True)
        return self._add(cell, self._flow.streams[window.stream]).values

    def rule(self, rule: Rule) -> RuleState:
        state = RuleState(rule, self._shared)
        if lifetime := self._lifetimes.get(rule.stream.lifetime.name):
            lifetime.rules.append(state)
            lifetime.cells += state.cells
        return state

    def tap(self, stream: Stream) -> list[Any] | None:
        return self._outputs.records.get(stream.name)

    def counter(self, what: str) -> Callable[[], None]:
        def count() -> None:
            self._outputs.counts[what] += 1

        return count

    def _add(self, cell: C, stream: Stream) -> C:
        if lifetime := self._lifetimes.get(stream.lifetime.name):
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

    def _forget(self, number: int, lifetime: Lifetime) -> None:
        key, streams = self.table.keys[number], self._flow.streams
        time = min(self.latest[number] + lifetime.duration, TIME_MAX)
        for rule in lifetime.rules:
            rule.end(number, time=time, reason="the key was forgotten")
        self.captures.flush(number, lambda capture: streams[capture.stream].lifetime is lifetime.stream, keep=False)
        for cell in lifetime.cells:
            cell.reset(number, key)
        for variable, users in lifetime.variables.items():
            if all(seen.values[number] is None for seen in users):
                variable.reset(number, key)
        lives = self._flow.source.name not in self._lifetimes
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
