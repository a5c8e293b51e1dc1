"""One flow in one partition: its clock, its state, and the compiled loop that runs on them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from operator import length_hint
from typing import Any

from tocsin.compiler.flow import compile_flow
from tocsin.compiler.runtime import Key
from tocsin.engine.departures import Row
from tocsin.engine.failures import place_of
from tocsin.engine.handover import hand_over
from tocsin.engine.intake import NO_POSITIONS, Batch, Positions
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.engine.periods import OpenPeriods, Shown
from tocsin.engine.records import END_OF_TIME, NO_CLOCK, STEP, Changes, Clocks, SavedSpace, StateWriter
from tocsin.engine.rows import TOMBSTONE, Rows
from tocsin.engine.rules import life_of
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
        self.present = NO_CLOCK
        """The clock, and the idle time since it last moved."""
        self.ceiling = END_OF_TIME
        """Nothing is closed past this, since a sender of the shuffle has not come further."""
        self.paused_at: int | None = None
        """While no timer may ring: how far periods were closed when that began."""
        self._idled_to = NO_CLOCK
        """How far idle time came since the last record. It tells how far behind the next one is."""
        self._ringing_at = NO_CLOCK
        self._presents: dict[str, int] = {}
        self.clocks: dict[str, int] = {}
        """Of each source that it reads directly. The flow's own goes no further than the slowest."""
        self.closing = False
        """The input is over for good: groups flush, and nothing more expires."""
        self._saved_clocks: Clocks = [NO_CLOCK, {}, {}]
        self._plan, self._outputs, self._partition = plan, around.outputs, around.partition
        self.state = FlowState(plan, flow, around, StateWriter(self.name, changes), self._expire, self._run_expiry)
        self.table, self.grid, self.timers = self.state.table, self.state.grid, self.state.timers
        self.drivers = [] if flow.shuffled else self.grid.drivers if self.grid else flow.sources
        self._loop = compile_flow(flow, self.state)
        self._periods = [sender for sender in self.state.senders if isinstance(sender, OpenPeriods)]
        self.state.lifetimes.arm(self.state.captures)
        width = len(plan.carried(flow.roots[0])) if len(flow.roots) == 1 else 2
        self._no_columns = [[None]] * width

    @property
    def closed(self) -> int:
        """How far periods are closed."""
        return min(self.clock, self.timers.limit)

    def feed(self, source: str, batch: Batch) -> None:
        marks = batch.marks
        if others := [clock for name, clock in self.clocks.items() if name != source]:
            slowest = min(others)
            marks = [min(mark, slowest) for mark in marks]
        self._run(source, batch.keys, batch.times, marks, batch.columns, batch.positions)
        self.clocks[source] = max(self.clocks.get(source, NO_CLOCK), max(batch.marks) if others else self.clock)

    def feed_rows(self, rows: Rows) -> None:
        times = [None if time == TOMBSTONE else time for time in rows.times.tolist()]
        tuples = list(zip(rows.clocks.tolist(), times, rows.keys, *rows.columns, strict=True))
        if rows.roots is not None:
            ends = list(accumulate((len(self._plan.carried(root)) for root in self.flow.roots), initial=3))
            pairs = zip(tuples, rows.roots.tolist(), strict=True)
            tuples = [(*row[:3], root, row[ends[root] : ends[root + 1]]) for row, root in pairs]
        self._feed_tuples(tuples)

    def _feed_tuples(self, rows: Sequence[Row]) -> None:
        """Where the flow has several roots, a row's columns are the number of its root and a tuple of the others."""
        for start in range(0, len(rows), _MOST_AT_ONCE):
            some = rows[start : start + _MOST_AT_ONCE]
            marks, times, keys, *columns = ([row[n] for row in some] for n in range(len(some[0])))
            if None not in times:
                self._run("", keys, times, marks, columns)
                continue
            for gone, run in groupby(some, lambda row: row[1] is None):
                if not gone:
                    self._feed_tuples(list(run))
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
        if clock > self.clock:
            self._expire(clock)
            self.clock = self.present = clock

    def idle(self, present: int, source: str = "") -> None:
        """Rings the timers that idle time may. Signals wait for the slowest of their sources."""
        if len(self.drivers) > 1:
            self._presents[source] = present
            present = min((max(c, self._presents.get(name, c)) for name, c in self.clocks.items()), default=present)
        if present > self.clock:
            self._expire(self.clock, present)
            self._idled_to = present
        self.present = max(self.clock, present)

    def hold(self, ceiling: int) -> None:
        self.ceiling = max(ceiling, self.closed)
        self._set_limit()

    def pause(self, paused: bool) -> None:
        self.paused_at = self.closed if paused else None
        self._set_limit()

    def show(self, shown: Shown) -> None:
        """In a flow of flushes: lets the rules judge a key's periods early."""
        self.move_to(shown.clock)
        self.present = max(self.clock, min(self.present, shown.horizon))
        if self.state.early_periods:
            with self._outputs.failures.listening(partial(self._place_of, shown.key)):
                self.state.early_periods.show(shown.key, shown.rows, shown.horizon)

    def end(self, source: str) -> None:
        """Runs the slots that waited for the source."""
        if self.grid:
            self.grid.end(source)
            self.clocks.pop(source, None)
            nothing = [[None] for _ in self.drivers[0].fields]
            for key in sorted(self.table.numbers):
                self.grid.look_ahead(self.table.numbers[key])
                with self._outputs.failures.listening(partial(self._place_of, key)):
                    self._loop(None, [key], [0], [NO_CLOCK], nothing, self.clock, self.present, NO_CLOCK)

    def finish(self) -> None:
        for key in in_key_order(self.table.numbers) if self.flow.spans else ():
            self.state.captures.flush(self.table.numbers[key], lambda _: True, keep=True)

    def save(self) -> None:
        with self._outputs.failures.listening(lambda: "while its state was saved"):
            self.table.save()
        if (clocks := self._clocks()) != self._saved_clocks:
            self._saved_clocks = clocks
            self.table.writer.clocks(clocks)

    def take_over(self, old: "KeySpace") -> None:
        """From the same flow under other stored rules."""
        self._set_clocks(old._clocks())
        self._saved_clocks = old._saved_clocks
        hand_over(old.state, self.state, self.clock)
        for number in reversed(range(len(self.table.keys))) if self.state.lifetimes.drops_keys else ():
            self.state.lifetimes.release(number)
        self._expire(self.clock, self.present)

    def load(self, saved: SavedSpace) -> Iterator[None]:
        if saved.clocks:
            self._set_clocks(saved.clocks)
            self._saved_clocks = saved.clocks
        table, keys = self.table, saved.keys
        saved.renames = {
            life_of(rule, rule.renamed_from): life_of(rule) for rule in self.flow.rules if rule.renamed_from
        }
        with_leftovers: list[int] = []
        for start in range(0, len(keys), STEP):
            with_leftovers += self._load_keys(start, saved)
            yield
        for key in saved.renamed:
            table.touch(key)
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
        self._expire(self.clock, self.present)

    def _clocks(self) -> Clocks:
        closed = {p.name: p.opens_from(self.closed) for p in self._periods if self.clock > NO_CLOCK}
        by_the_wall = {
            "present": self.present if self.present > self.clock else None,
            "presents": dict(self._presents) or None,
            "idled to": self._idled_to if self._idled_to > NO_CLOCK else None,
            "ceiling": self.ceiling if self.ceiling < END_OF_TIME else None,
            "paused at": self.paused_at,
            "shown": {p.name: p.shown_before for p in self._periods if p.shown_before > NO_CLOCK} or None,
        }
        given = {name: value for name, value in by_the_wall.items() if value is not None}
        return [self.clock, dict(self.clocks), closed, *([given] if given else [])]

    def _set_clocks(self, saved: Clocks) -> None:
        self.clock, clocks, closed, by_the_wall, *_ = *saved, {}
        self.clocks = {source.name: clocks[source.name] for source in self.drivers if source.name in clocks}
        self.present, self._presents = by_the_wall.get("present", self.clock), dict(by_the_wall.get("presents", {}))
        self._idled_to = by_the_wall.get("idled to", NO_CLOCK)
        self.ceiling, self.paused_at = by_the_wall.get("ceiling", END_OF_TIME), by_the_wall.get("paused at")
        self.timers.limit = self._limit
        for periods in self._periods:
            periods.closed_before = closed.get(periods.name, NO_CLOCK)
            periods.shown_before = by_the_wall.get("shown", {}).get(periods.name, NO_CLOCK)

    @property
    def _limit(self) -> int:
        return self.ceiling if self.paused_at is None else min(self.ceiling, self.paused_at)

    def _set_limit(self) -> None:
        self.timers.limit = self._limit
        self._expire(self.clock, self.present)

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
        self,
        source: str,
        keys: Sequence[Key],
        times: Sequence[int],
        marks: Sequence[int],
        columns: Sequence[Any],
        positions: Positions = NO_POSITIONS,
    ) -> None:
        if not self.state.caps.near(keys):
            self._run_loop(source, keys, times, marks, columns, positions)
            return
        for n, (key, time, mark, *row) in enumerate(zip(keys, times, marks, *columns, strict=True)):
            self.move_to(mark)
            if (reason := self.state.caps.refusal(key, time)) is None:
                self._run_loop(source, [key], [time], [mark], [[value] for value in row], positions[n : n + 1])
                continue
            root = next((root for root in self.flow.roots if root.name == source), self.flow.roots[0])
            if self.flow.shuffled and len(self.flow.roots) > 1:
                root, row = self.flow.roots[row[0]], row[1]
            self._outputs.refuse(root.title, reason, root, key, time, row, self._plan.carried(root))
            self._outputs.add_one(OVER_A_CAP)

    def _run_loop(
        self,
        source: str,
        keys: Sequence[Key],
        times: Sequence[int],
        marks: Sequence[int],
        columns: Sequence[Any],
        positions: Positions,
    ) -> None:
        unread = iter(keys)  # How many are left tells which record a plugin has failed on, at no cost to the loop.

        def place() -> str:
            n = len(keys) - length_hint(unread) - 1
            return self._place_of(keys[n], times[n], positions.of(n))

        with self._outputs.failures.listening(place):
            clock = self._loop(source, unread, times, marks, columns, self.clock, self.present, self._idled_to)
        self._idled_to = NO_CLOCK
        if clock > self.clock:
            self.clock = self.present = clock

    def _expire(self, clock: int, present: int | None = None) -> None:
        """Runs the timers that are due. This may renumber keys."""
        if self.paused_at is not None:
            return
        self._ringing_at = clock
        key: Key = None
        due = self.timers.take_due(clock, clock if present is None else present, self.table.numbers)
        with self._outputs.failures.listening(lambda: self._place_of(key)):
            for alarm, number, deadline in due:
                if not self.closing or isinstance(alarm, OpenPeriods):
                    key = self.table.keys[number]
                    # It happens as soon as it is due, however much later that is noticed.
                    alarm.ring(number, max(deadline + 1, self.clock))

    def _place_of(self, key: Key, time: int | None = None, position: str | None = None) -> str:
        root = self.flow.roots[0]
        stream = f"{root.title}, partition {self._partition}"
        return place_of(stream, {} if key is None else self._plan.masker.key(root, key), time, position)

    def _run_expiry(self, index: Index, key: Key, time: int, present: int) -> None:
        clock = min(present, self._ringing_at)
        self._loop(index.name, [key], [time], [clock], self._no_columns, clock, present, NO_CLOCK)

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
