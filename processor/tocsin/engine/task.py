"""A task is one stage in one partition: its time, its state, and the pipeline that runs on them.

Four values say how far its time has come (`engine.py` has the whole model):

- `watermark` is moved by records, and by `move_to`. With several sources, it follows the slowest.
- `present` is the watermark plus idle time. `idle` moves it, and it falls back to the watermark when that moves.
- `ceiling` is set by `hold`, and `paused_at` by `pause`. Nothing closes past the lower of the two, `timers.limit`.

Timers that were added `in_idle_time` fire when the present passes them. All others wait for `closed`, which is the
watermark or the limit, whichever is lower.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.engine.failures import place_of
from tocsin.engine.groups.open_windows import OpenWindows, Shown
from tocsin.engine.inputs.intake import NO_POSITIONS, Batch, Positions
from tocsin.engine.operators.entries import Entries
from tocsin.engine.planning.handover import hand_over
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.planning.planner import plan_stage
from tocsin.engine.rehearsal.rehearsal import Rehearsal
from tocsin.engine.rules.firing import life_of
from tocsin.engine.rules.orphaned_state import close_orphaned_state
from tocsin.engine.rules.shadows import follow_shadow
from tocsin.engine.shuffle.rows import BEGINNING, DELETE, TOMBSTONE, Rows
from tocsin.engine.signals.algebra import needs_passes
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.checkpoints import Checkpoints
from tocsin.engine.state.lifetimes import Lifetime
from tocsin.engine.state.loading import load
from tocsin.engine.state.records import Changes, SavedTask, StateWriter, Watermarks
from tocsin.engine.task_state import Surroundings, TaskState
from tocsin.engine.time.agenda import NO_SLOT
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.timers import in_key_order
from tocsin.language.model.plan import Plan
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream


class Task:
    """Only `Engine`, its `Shuffle` and the backfill drive a task. Any method that moves time fires the timers that fall
    due.
    """

    def __init__(self, plan: Plan, stage: Stage, around: Surroundings, changes: Changes) -> None:
        self.name, self.stage = stage.task_name, stage
        self.watermark = NO_WATERMARK
        self.present = NO_WATERMARK
        """The watermark, plus the idle time since it last moved."""
        self.ceiling = END_OF_TIME
        """Nothing is closed past this time, since a sender of the shuffle has not come further."""
        self.paused_at: int | None = None
        """While timers are paused after an outage, this is what `closed` was when the pause began."""
        self._idled_to = NO_WATERMARK
        """How far idle time has come since the last record. It tells how far the next record lags."""
        self._whole_from = NO_WATERMARK
        """Some partition's input is cut off before this time, so a key's silence until then shows nothing."""
        self._presents: dict[str, int] = {}
        self.watermarks: dict[str, int] = {}
        """The watermark of each source that the task reads directly."""
        self.closing = False
        """Whether the input is over for good. Windows then flush, and nothing more expires."""
        self._saved_watermarks: Watermarks = [NO_WATERMARK, {}, {}]
        self._plan, self._outputs, self._partition = plan, around.outputs, around.partition
        self.state = TaskState(plan, stage, around, needs_passes(stage))
        self.pipeline = Pipeline(self.state)
        self._rehearsal = Rehearsal(self.pipeline) if stage.calls_batches else None
        self._reader, self.grid = plan_stage(self.pipeline)
        if self._rehearsal:
            self._rehearsal.plan(self._reader)
        self._reader.feed.expire = self._expire_in_batch
        self.writer = StateWriter(self.name, changes)
        self.checkpoints = Checkpoints(self.state.table, self.writer)
        self.table, self.timers = self.state.table, self.state.timers
        self.drivers = [] if stage.shuffled else self.grid.drivers if self.grid else stage.sources
        """The sources whose records move the task's watermark. A shuffled task has none."""
        self._tumbling = self.state.tumbling

    @property
    def closed(self) -> int:
        """The time up to which tumbling windows are closed."""
        return min(self.watermark, self.timers.limit)

    def feed(self, source: str, batch: Batch) -> None:
        watermarks = own = whole_array(batch.watermarks)
        if others := [watermark for name, watermark in self.watermarks.items() if name != source]:
            watermarks = np.minimum(watermarks, min(others))
        if self.grid and len(self.drivers) > 1:
            self.grid.source, self.grid.rows = source, list(zip(*batch.columns, strict=True))
        columns = batch.with_coordinates if self.pipeline.coordinates else batch.columns
        rows = Rows(watermarks, whole_array(batch.times), Keys.of(batch.keys), columns)
        self._run(rows, batch.positions, are_deletes=bool(batch.deletes))
        reached = int(own.max()) if others else self.watermark
        self.watermarks[source] = max(self.watermarks.get(source, NO_WATERMARK), reached)

    def feed_rows(self, rows: Rows) -> None:
        """Runs rows that come from an earlier stage, tombstones and deletes among them."""
        start = 0
        for place in rows.marked:
            self._run(rows[start:place])
            if rows.times[place] == TOMBSTONE:
                self.move_to(int(rows.watermarks[place]))
                self.retire(self.stage.roots[0 if rows.roots is None else rows.roots[place]], rows.keys[place])
            elif rows.times[place] == BEGINNING:
                self.move_to(int(rows.watermarks[place]))
                self._whole_from = max(self._whole_from, rows.keys[place])
            else:
                row = rows[place : place + 1]
                self._run(replace(row, times=row.times - DELETE), are_deletes=True)
            start = place + 1
        self._run(rows[start:] if start else rows)

    def retire(self, root: Stream, key: Key) -> None:
        self._follow_rosters()
        for sender in self.state.senders:
            if root in sender.inlet.outlet.origins:
                sender.retire(key, self.watermark)
        if (slot := self.table.slot_of.get(key)) is not None:
            for roster in (roster for roster in self.state.rosters if root in roster.entries.index.origins):
                roster.await_again(slot, self.present)
            self.state.retire(root, slot, self.watermark)
            self._expire(self.watermark, self.present)

    def advance(self, source: str, watermark: int) -> None:
        """Moves one source's watermark, and the task's own as far as the slowest source allows."""
        self.watermarks[source] = max(self.watermarks.get(source, NO_WATERMARK), watermark)
        self.move_to(min(self.watermarks.values()))

    def move_to(self, watermark: int) -> None:
        """Moves the watermark forward, which ends any idle time."""
        if watermark > self.watermark:
            self._follow_rosters()
            self._expire(watermark)
            self.watermark = self.present = watermark

    def idle(self, present: int, source: str = "") -> None:
        """Moves the present, and fires the timers that go by it. Signals wait for the slowest of their sources."""
        if len(self.drivers) > 1:
            self._presents[source] = present
            present = min((max(c, self._presents.get(name, c)) for name, c in self.watermarks.items()), default=present)
        if present > self.watermark:
            self._follow_rosters()
            self._expire(self.watermark, present)
            self._idled_to = present
        self.present = max(self.watermark, present)

    def hold(self, ceiling: int) -> None:
        """Sets the ceiling, but never below what is closed already."""
        self.ceiling = max(ceiling, self.closed)
        self._set_limit()

    def pause(self, paused: bool) -> None:
        self.paused_at = self.closed if paused else None
        self._set_limit()

    def show(self, shown: Shown) -> None:
        """Lets the rules judge a key's tumbling windows ahead of their flush. The task is one that reads flushes."""
        self.move_to(shown.watermark)
        self.present = max(self.watermark, min(self.present, shown.horizon))
        if self.state.early_windows:
            with self._outputs.failures.listening(partial(self._place_of, shown.key)):
                self.state.early_windows.show(shown.key, shown.rows, shown.horizon)

    def end(self, source: str) -> None:
        """Runs the instants of signals that were waiting for the source."""
        if self.grid:
            self.grid.end(source)
            self.watermarks.pop(source, None)
            for key in sorted(self.table.keys):
                with self._outputs.failures.listening(partial(self._place_of, key)):
                    self.grid.go_on(self.table.slot_of[key], self.watermark, self.present)

    def finish(self) -> None:
        for key in in_key_order([self.table.keys[slot] for slot in self.state.captures.open]):
            self.state.captures.flush(self.table.slot_of[key], lambda _: True, keep=True)

    def save(self) -> None:
        with self._outputs.failures.listening(lambda: "while its state was saved"):
            self.checkpoints.save()
        self.timers.trim()
        if self._rehearsal:
            self._rehearsal.end()
        if (watermarks := self._watermarks()) != self._saved_watermarks:
            self._saved_watermarks = watermarks
            self.writer.watermarks(watermarks)

    def take_over(self, old: "Task") -> None:
        """Takes the time and the state of the same stage as it was planned under other stored rules."""
        self._set_watermarks(old._watermarks())
        self._saved_watermarks, self.checkpoints = old._saved_watermarks, old.checkpoints
        hand_over(old.state, self.state)
        self.checkpoints.table = self.table
        self._go_on()

    def load(self, saved: SavedTask) -> Iterator[None]:
        if saved.watermarks:
            self._set_watermarks(saved.watermarks)
            self._saved_watermarks = saved.watermarks
        renames = {life_of(rule, rule.renamed_from): life_of(rule) for rule in self.stage.rules if rule.renamed_from}
        orphaned = yield from load(self.checkpoints, saved, renames)
        for key in in_key_order(orphaned):
            self._close(self.table.touch(self.table.slot_of[key]), orphaned[key])
            yield
        self._go_on()

    def _go_on(self) -> None:
        """Sets the timers of a table that has just been filled, and fires those that are due."""
        self.state.resume()
        for state in self.state.rules.values():
            follow_shadow(state, self.present)
        self._expire(self.watermark, self.present)

    def _watermarks(self) -> Watermarks:
        """Returns the task's times in their saved form."""
        closed = {each.name: each.opens_from(self.closed) for each in self._tumbling if self.watermark > NO_WATERMARK}
        closed |= {own.name: own.watermark(self.closed) for own in self.state.sessions if self.watermark > NO_WATERMARK}
        shown = {each.name: each.grouping.shown_before for each in self._tumbling}
        by_the_wall = {
            "present": self.present if self.present > self.watermark else None,
            "presents": dict(self._presents) or None,
            "idled to": self._idled_to if self._idled_to > NO_WATERMARK else None,
            "ceiling": self.ceiling if self.ceiling < END_OF_TIME else None,
            "paused at": self.paused_at,
            "whole from": self._whole_from if self._whole_from > self.watermark else None,
            "shown": {name: start for name, start in shown.items() if start > NO_WATERMARK} or None,
        }
        given = {name: value for name, value in by_the_wall.items() if value is not None}
        return [self.watermark, dict(self.watermarks), closed, *([given] if given else [])]

    def _set_watermarks(self, saved: Watermarks) -> None:
        self.watermark, watermarks, closed, by_the_wall, *_ = *saved, {}  # The fourth part is optional.
        self.watermarks = {source.name: watermarks[source.name] for source in self.drivers if source.name in watermarks}
        self.present, self._presents = by_the_wall.get("present", self.watermark), dict(by_the_wall.get("presents", {}))
        self._whole_from = by_the_wall.get("whole from", NO_WATERMARK)
        self._idled_to = by_the_wall.get("idled to", NO_WATERMARK)
        self.ceiling, self.paused_at = by_the_wall.get("ceiling", END_OF_TIME), by_the_wall.get("paused at")
        self.timers.limit = self._limit
        for lifetime in self.state.lifetimes.by_name.values():
            lifetime.seen.watermark = self.watermark
        for sessions in self.state.sessions:
            sessions.closed_before = closed.get(sessions.name, NO_WATERMARK)
        for tumbling in self._tumbling:
            tumbling.closed_before = closed.get(tumbling.name, NO_WATERMARK)
            tumbling.grouping.shown_before = by_the_wall.get("shown", {}).get(tumbling.name, NO_WATERMARK)

    @property
    def _limit(self) -> int:
        return self.ceiling if self.paused_at is None else min(self.ceiling, self.paused_at)

    def _follow_rosters(self) -> None:
        """Takes the changes of the tables that indexes expect. Call it before a record runs or a timer may fire."""
        for roster in self.state.rosters if self.watermark > NO_WATERMARK else ():
            roster.follow(max(self.present, self._whole_from), self._leave_roster)

    def _leave_roster(self, entries: Entries, slot: int) -> None:
        key = self.table.keys[slot]
        for sender in (sender for sender in self.state.senders if entries.index in sender.inlet.outlet.spine):
            sender.retire(key, self.watermark)
        with self._outputs.failures.listening(partial(self._place_of, key)):
            self.state.remove_entry(entries, slot, self.watermark, "the key left the roster")

    def _set_limit(self) -> None:
        self._follow_rosters()
        self.timers.limit = self._limit
        self._expire(self.watermark, self.present)

    def _run(self, rows: Rows, positions: Positions = NO_POSITIONS, are_deletes: bool = False) -> None:
        if not rows:
            return
        self._follow_rosters()
        feed, cursor = self._reader.feed, self.pipeline.cursor
        self.timers.is_held = self.closing or self.paused_at is not None

        def place() -> str:
            if self.timers.firing_slot != NO_SLOT:
                return self._place_of_timer(None)
            return self._place_of(rows.keys[cursor.row], int(rows.times[cursor.row]), positions.of(cursor.row))

        before, self.pipeline.deleting.word = self.watermark, are_deletes
        feed.watermark, feed.present, feed.idled_to = self.watermark, self.present, self._idled_to
        if self._rehearsal:
            self._rehearsal.begin(rows.keys)
        with self._outputs.failures.listening(place):
            self._reader.run(rows.keys, rows.times, rows.watermarks, rows.columns, rows.roots)
        if self._rehearsal:
            self._rehearsal.end()
        self._idled_to, self.pipeline.deleting.word = NO_WATERMARK, False
        if feed.watermark > before:
            self.watermark = self.present = feed.watermark

    def _expire_in_batch(self, before: int, watermark: int) -> None:
        self.watermark = before
        self._expire(watermark)

    def _expire(self, watermark: int, present: int | None = None) -> None:
        """Fires the timers that are due. That may remove keys, and so move others to new slots."""
        if self.paused_at is not None:
            return
        key: Key = None
        self.timers.is_held = self.closing
        present = watermark if present is None else present
        due = self.timers.take_due(self.watermark, watermark, present, self.table.slot_of)
        with self._outputs.failures.listening(lambda: self._place_of_timer(key)):
            for handler, slot, deadline in due:
                if not self.closing or isinstance(handler, OpenWindows):
                    key = self.table.keys[slot]
                    # It happens as soon as it is due, however much later that is noticed.
                    handler.on_timer(slot, max(deadline + 1, self.watermark))
                    if not isinstance(handler, Lifetime):
                        self.state.lifetimes.review(key)

    def _place_of_timer(self, key: Key) -> str:
        """Describes the timer that is firing. `key` is that of the last one fired from Python, and not by a kernel."""
        return self._place_of(key if self.timers.firing_slot == NO_SLOT else self.table.keys[self.timers.firing_slot])

    def _place_of(self, key: Key, time: int | None = None, position: str | None = None) -> str:
        root = self.stage.roots[0]
        stream = f"{root.title}, partition {self._partition}"
        return place_of(stream, {} if key is None else self._plan.masker.key(root, key), time, position)

    def _close(self, slot: int, key_state: KeyState) -> None:
        """Ends the episodes and captures that a key has in state columns which the plan has lost."""
        captures = self.state.captures
        lost = {name: value for name, value in key_state.items() if name not in self.table.state_columns}
        orphans = [capture for capture in captures.of(slot) if capture.stream not in captures.histories]
        for capture in orphans:
            captures.cancel(slot, capture.action, capture.name)
        close_orphaned_state(self._plan, self._outputs, lost, key_state, self.table.latest[slot], orphans)
