"""One flow in one partition: its clock, its state, and the compiled loop that runs on them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from tocsin.compiler.flow import compile_flow
from tocsin.compiler.runtime import Key
from tocsin.engine.departures import Row
from tocsin.engine.handover import hand_over
from tocsin.engine.intake import Batch
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.engine.periods import OpenPeriods
from tocsin.engine.records import NO_CLOCK, STEP, Changes, Clocks, SavedSpace, StateWriter
from tocsin.engine.state import FlowState, Surroundings
from tocsin.engine.timers import in_key_order, key_order
from tocsin.language.flows import Flow
from tocsin.language.plan import Plan
from tocsin.language.relations import Index
from tocsin.language.streams import Stream

_MOST_AT_ONCE = 512


class KeySpace:
    def __init__(self, plan: Plan, flow: Flow, around: Surroundings, changes: Changes) -> None:
        self.name, self.flow = flow.space, flow
        self.clock = NO_CLOCK
        self.clocks: dict[str, int] = {}
        """Of each source that it reads directly. The flow's own goes no further than the slowest."""
        self.closing = False
        """The input is over for good: groups flush, and nothing more expires."""
        self._saved_clocks: Clocks = (NO_CLOCK, {}, {})
        self._plan, self._outputs = plan, around.outputs
        self.state = FlowState(plan, flow, around, StateWriter(self.name, changes), self._expire, self._run_expiry)
        self.table, self.grid, self.timers = self.state.table, self.state.grid, self.state.timers
        self.drivers = [] if flow.shuffled else self.grid.drivers if self.grid else flow.sources
        self._loop = compile_flow(flow, self.state)
        self._periods = [sender for sender in self.state.senders if isinstance(sender, OpenPeriods)]
        self.state.lifetimes.arm(self.state.captures)
        width = len(plan.carried(flow.roots[0])) if len(flow.roots) == 1 else 2
        self._no_columns = [[None]] * width

    def feed(self, source: str, batch: Batch) -> None:
        marks = batch.marks
        if others := [clock for name, clock in self.clocks.items() if name != source]:
            slowest = min(others)
            marks = [min(mark, slowest) for mark in marks]
        self._run(source, batch.keys, batch.times, marks, batch.columns)
        self.clocks[source] = max(self.clocks.get(source, NO_CLOCK), max(batch.marks) if others else self.clock)

    def feed_rows(self, rows: Sequence[Row]) -> None:
        """Where the flow has several roots, a row's columns are the number of its root and a tuple of the others."""
        for start in range(0, len(rows), _MOST_AT_ONCE):
            some = rows[start : start + _MOST_AT_ONCE]
            marks, times, keys, *columns = ([row[n] for row in some] for n in range(len(some[0])))
            if None not in times:
                self._run("", keys, times, marks, columns)
                continue
            for gone, run in groupby(some, lambda row: row[1] is None):
                if not gone:
                    self.feed_rows(list(run))
                for clock, _, key, *rest in run if gone else ():
                    self.move_to(clock)
                    self.retire(self.flow.roots[rest[0] if len(self.flow.roots) > 1 else 0], key)

    def retire(self, root: Stream, key: Key) -> None:
        for sender in self.state.senders:
            if root in sender.inlet.outlet.origins:
                sender.retire(key, self.clock)
        if (number := self.table.numbers.get(key)) is not None:
            self.state.retire(root, number, self.clock)

    def advance(self, source: str, clock: int) -> None:
        self.clocks[source] = max(self.clocks.get(source, NO_CLOCK), clock)
        self.move_to(min(self.clocks.values()))

    def move_to(self, clock: int) -> None:
        self._expire(max(self.clock, clock))
        self.clock = max(self.clock, clock)

    def end(self, source: str) -> None:
        """Runs the slots that waited for the source."""
        if self.grid:
            self.grid.end(source)
            self.clocks.pop(source, None)
            nothing = [[None] for _ in self.drivers[0].fields]
            for key in sorted(self.table.numbers):
                self.grid.look_ahead(self.table.numbers[key])
                self._loop(None, [key], [0], [NO_CLOCK], nothing, self.clock)

    def finish(self) -> None:
        for key in in_key_order(self.table.numbers) if self.flow.spans else ():
            self.state.captures.flush(self.table.numbers[key], lambda _: True, keep=True)

    def save(self) -> None:
        self.table.save()
        if (self.clock, self.clocks) != self._saved_clocks[:2]:
            closed = {periods.name: periods.opens_from(self.clock) for periods in self._periods}
            self._saved_clocks = self.clock, dict(self.clocks), closed
            self.table.writer.clocks(self._saved_clocks)

    def take_over(self, old: "KeySpace") -> None:
        """From the same flow under other stored rules."""
        self.clock, self.clocks, self._saved_clocks = old.clock, old.clocks, old._saved_clocks
        hand_over(old.state, self.state, self.clock)
        for number in reversed(range(len(self.table.keys))) if self.state.lifetimes.drops_keys else ():
            self.state.lifetimes.release(number)

    def load(self, saved: SavedSpace) -> Iterator[None]:
        if saved.clocks:
            self.clock, clocks, closed = saved.clocks
            self.clocks = {source.name: clocks[source.name] for source in self.drivers if source.name in clocks}
            self._saved_clocks = self.clock, clocks, closed
            for periods in self._periods:
                periods.closed_before = closed.get(periods.name, NO_CLOCK)
        table, keys = self.table, saved.keys
        with_leftovers: list[int] = []
        for start in range(0, len(keys), STEP):
            with_leftovers += self._load_keys(start, saved)
            yield
        for number in sorted(with_leftovers, key=lambda number: key_order(keys[number])):
            self._close(number, Leftovers(number, saved, table.cells))
            yield
        for start in range(0, len(keys), STEP):
            self.state.resume(range(len(keys))[start : start + STEP])
            yield
        for number in reversed(range(len(keys))) if self.state.lifetimes.drops_keys else ():
            if not self.state.lifetimes.pins(number):
                table.remove(number)
                yield
        self._expire(self.clock)

    def _load_keys(self, start: int, saved: SavedSpace) -> list[int]:
        """A step of them. Gives the numbers of those that have cells which the plan has not."""
        table, keys, rows = self.table, saved.keys[start : start + STEP], saved.cells_from(start, STEP)
        unknown = table.load(keys, rows, saved)
        for life in self.state.lifetimes.by_name.values():
            for key in [key for key, row in zip(keys, rows, strict=True) if life.seen.name not in row]:
                life.seen.values[table.numbers[key]] = self.clock  # A new FORGET AFTER counts from now.
                table.stale.add(key)
        return [number for number, row in enumerate(rows, start) if not unknown.isdisjoint(row)] if unknown else []

    def _run(
        self, source: str, keys: Sequence[Key], times: Sequence[int], marks: Sequence[int], columns: Sequence[Any]
    ) -> None:
        if not self.state.caps.near(keys):
            self.clock = self._loop(source, keys, times, marks, columns, self.clock)
            return
        for key, time, mark, *row in zip(keys, times, marks, *columns, strict=True):
            self.move_to(mark)
            if (reason := self.state.caps.refusal(key, time)) is None:
                self._loop(source, [key], [time], [mark], [[value] for value in row], self.clock)
                continue
            root = next((root for root in self.flow.roots if root.name == source), self.flow.roots[0])
            if self.flow.shuffled and len(self.flow.roots) > 1:
                root, row = self.flow.roots[row[0]], row[1]
            self._outputs.refuse(root.title, reason, root, key, time, row, self._plan.carried(root))
            self._outputs.add_one(OVER_A_CAP)

    def _expire(self, clock: int) -> None:
        """Runs the timers that are due. This may renumber keys."""
        timers = self.timers
        self.state.lifetimes.clock = clock
        while timers.due < clock:
            if (entry := timers.pop()) is None:
                continue
            entered, key, kind = entry
            alarm, number = timers.alarms[kind], self.table.numbers.get(key)
            if number is None or (deadline := alarm.deadline(number)) is None:
                continue
            if deadline > entered:
                timers.set(deadline, key, kind)
            elif not self.closing or isinstance(alarm, OpenPeriods):
                # It happens as soon as it is due, however much later that is noticed.
                alarm.ring(number, max(entered + 1, self.clock))

    def _run_expiry(self, index: Index, key: Key, time: int, clock: int) -> None:
        self._loop(index.name, [key], [time], [clock], self._no_columns, clock)

    def _close(self, number: int, leftovers: Leftovers) -> None:
        captures = self.state.captures
        for capture in captures.of(number):
            if capture.stream not in captures.histories:
                captures.cancel(number, capture.action, capture.name)
                leftovers.captures.append(capture)
        if leftovers.close(self._plan, self._outputs, self.table.writer):
            self.table.touch(self.table.keys[number])
        else:
            self.table.stale.add(self.table.keys[number])
