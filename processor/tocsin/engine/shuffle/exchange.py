"""This module connects an engine's tasks: directly within the partition, or through the shuffle topic."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.engine.groups.open_sessions import OpenSessions
from tocsin.engine.groups.open_windows import OpenWindows
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.source_time import SourceTime
from tocsin.engine.joins.sender import PairSender
from tocsin.engine.shuffle.batches import ShuffleBatch
from tocsin.engine.shuffle.merge import Merge, Progress
from tocsin.engine.shuffle.output_buffer import MOST_AHEAD, OutputBuffer
from tocsin.engine.shuffle.rows import DELETE, Rows
from tocsin.engine.shuffle.sender_reports import NEWEST, SenderStatus
from tocsin.engine.task import Task
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.language.model.carried import COORDINATES
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet, Outlet
from tocsin.language.model.streams import Stream


class Shuffle:
    """One partition's end of the shuffle. It has an output buffer for each shuffled root, and a merge for each task.

    The driver commits what `send` yields, and hands each batch that it reads to `receive`. Then it carries out
    `holds(merged=False)`, calls `merge`, and carries out `holds(merged=True)`.
    """

    def __init__(
        self,
        plan: Plan,
        tasks: list[Task],
        sources: Mapping[str, SourceTime],
        partition: int,
        partitions: int,
        table_change_due: Callable[[str], int],
    ) -> None:
        """Each task comes after those that feed it. A merge stops at the rows that a table change is due for."""
        self.tasks, self._sources, self._table_change_due = tasks, sources, table_change_due
        self.partitions = partitions
        shuffled = [task for task in tasks if task.stage.shuffled]
        self.merges = {task.name: Merge(plan, task.stage, partitions) for task in shuffled}
        self.buffers = {
            (task.name, root.name): OutputBuffer(
                task.name, root, list(plan.row_nulls(root, task.stage)), partition, partitions
            )
            for task in shuffled
            for root in task.stage.roots
        }
        for buffer in self.buffers.values():
            buffer.tells_all = buffer.root.name in plan.roster_roots
        self._origins = {
            root: plan.origins(plan.feeder_of(root)) if isinstance(root, Inlet) else [root.name]
            for root in (*plan.sources, *plan.inlets.values())
        }
        self.meets: dict[str, set[str]] = {}
        """For each source that is shuffled: itself, and all that it meets there, directly or by way of others."""
        for task in shuffled:
            names = {source.name for root in task.stage.roots for source in root.sources}
            names = names.union(*(self.meets.get(name, ()) for name in names))
            self.meets |= dict.fromkeys(names, names)
        self.halted: set[str] = set()
        """The shuffled tasks that have to stay as they are, until a backfill has joined them."""
        self.followed_presents: dict[str, int] = {}
        """For each source that is too far behind to be waited for: how far idle time has brought those it follows."""
        self._newest: dict[str, int] = {}
        """For each source: the furthest that records have brought any partition."""
        self._saved: dict[str, Any] = {}

    @property
    def progress(self) -> dict[str, Progress]:
        return {name: merge.progress for name, merge in self.merges.items()}

    @property
    def waiting(self) -> int:
        """How many rows are yet to be sent."""
        return sum(buffer.waiting for buffer in self.buffers.values())

    @property
    def sends_on(self) -> bool:
        """Whether some of the rows that are yet to be sent came out of a merge themselves."""
        return any(buffer.waiting and self._origins[buffer.root][0] in self.merges for buffer in self.buffers.values())

    def relay(self, source: str, batch: Batch) -> None:
        """Sends a source's records to the partitions of their keys, if the source is computed together with others."""
        for buffer in self.buffers_to(source):
            watermarks = np.maximum.accumulate(whole_array(batch.watermarks))
            times = whole_array(batch.times) + DELETE if batch.deletes else whole_array(batch.times)
            columns = batch.with_coordinates if COORDINATES[0] in buffer.ids else batch.columns
            by_id = dict(zip([*buffer.root.column_ids, *COORDINATES], columns, strict=False))
            rows = Rows(watermarks, times, Keys.of(batch.keys), [by_id[id] for id in buffer.ids])
            buffer.add(rows, int(watermarks[-1]))

    def relay_tombstone(self, source: str, key: Key) -> None:
        for buffer in self.buffers_to(source):
            buffer.add(Rows.of([(buffer.watermark, None, key, *[None] * len(buffer.ids))]), buffer.watermark)

    def buffers_to(self, root: str) -> list[OutputBuffer]:
        return [buffer for (_, name), buffer in self.buffers.items() if name == root]

    def pass_on(self, task: Task) -> None:
        """Hands a task's new rows and its watermark to the stages after it. Call it whenever the task has run."""
        for sender in task.state.senders:
            if task.closing and isinstance(sender, OpenSessions):  # Its timers no longer fire.
                sender.close_to(task.closed)
            rows, name = sender.take(), sender.inlet.name
            flushes = isinstance(sender, OpenWindows | OpenSessions)
            shown = sender.take_shown() if isinstance(sender, OpenWindows) else []
            watermark = task.watermark
            if watermark != NO_WATERMARK:
                watermark = sender.watermark(task.closed if flushes else watermark)
            for buffer in self.buffers_to(name):
                buffer.add(rows, watermark)
                buffer.ceiling = END_OF_TIME if flushes else min(buffer.ceiling, sender.watermark(task.timers.limit))
            for reader in self._readers_of(name):
                fed = 0
                for early in shown:
                    if early.after > fed:
                        reader.feed_rows(rows[fed : early.after])
                    reader.show(early)
                    fed = early.after
                if len(rows) > fed:
                    reader.feed_rows(rows[fed:] if fed else rows)
                reader.move_to(watermark)
                self.pass_on(reader)

    def pass_on_time(self, task: Task) -> None:
        """Hands on a task's rows, and then its ceiling and its present. Call it after a tick."""
        self.pass_on(task)
        if task.present <= NO_WATERMARK:
            return
        for sender in task.state.senders:
            for reader in self._readers_of(sender.inlet.name):
                if isinstance(sender, OpenWindows):
                    reader.idle(sender.opens_from(task.present))
                elif isinstance(sender, OpenSessions):
                    reader.idle(sender.present(task.present))
                else:
                    reader.hold(sender.watermark(task.ceiling))
                    reader.idle(sender.watermark(task.present))
                self.pass_on_time(reader)

    def connect_senders(self) -> None:
        """Tells tumbling windows whether any rule judges them early, and joins how to hand their rows on.

        Call it whenever the tasks have changed.
        """
        for task in self.tasks:
            for pairs in (sender for sender in task.state.senders if isinstance(sender, PairSender)):
                pairs.pass_on = partial(self.pass_on, task)
            for sender in task.state.tumbling:
                sender.is_watched = any(reader.state.early_windows for reader in self._readers_of(sender.inlet.name))

    def furthest(self, source: str) -> int:
        """Returns how far records have brought any partition of this source, or of those that it meets."""
        return max([NO_WATERMARK, *(self._newest.get(name, NO_WATERMARK) for name in self.meets.get(source, ()))])

    def follow(self, source: str, watermark: int) -> None:
        """Lets the shuffle go on to this watermark without the source. What stays in the partition is not affected."""
        for buffer in self.buffers_to(source):
            buffer.advance(watermark)
        for task in self.tasks:
            if any(driver.name == source for driver in task.drivers):
                self._follow(task, watermark)

    def holds(self, merged: bool) -> Iterator[Tick]:
        """Yields the holds that keep windows from closing past a quiet sender's watermark.

        Call it before a merge, when ceilings are lowered, and after it, when they are raised: a ceiling must not rise
        until the rows that it waited for are taken.
        """
        for task, merge in self._running_merges():
            ceiling = END_OF_TIME if merged and merge.ceiling >= merge.watermark else max(merge.ceiling, task.closed)
            if (merged and ceiling > task.ceiling) or (not merged and ceiling < min(task.ceiling, merge.limit)):
                yield Tick("hold", task.name, ceiling)

    def idle_ticks(self) -> Iterator[Tick]:
        """Yields a tick for each shuffled task whose senders' idle time has passed its present."""
        for task in self.tasks:
            if (merge := self.merges.get(task.name)) and not merge.holds_rows and merge.present > task.present:
                yield Tick("idle", task.name, merge.present)

    def begin_epoch(self, origin: str, epoch: int) -> None:
        if merge := self.merges.get(origin):
            merge.epoch = epoch
        for buffer in self.buffers.values():
            if origin in self._origins[buffer.root]:
                buffer.begin_epoch(epoch)

    def yet_to_begin(self, source: str) -> list[OutputBuffer]:
        """Returns the buffers that take the source's records to a roster, and have had none."""
        waiting = (buffer for buffer in self.buffers.values() if buffer.tells_all and buffer.watermark == NO_WATERMARK)
        return [buffer for buffer in waiting if source in self._origins[buffer.root]]

    def arrive(self, origin: str, arrival: int, changes: Mapping[int, int]) -> None:
        """Notes that the origin's next rows are to see the tables as of this time. See `OutputBuffer.arrive`."""
        for buffer in self.buffers.values():
            if origin in self._origins[buffer.root]:
                buffer.arrive(arrival, changes)

    def send(
        self, now: int, sources: Mapping[str, SenderStatus], more_may_come: bool = False, asks: bool = False
    ) -> Iterator[tuple[int, ShuffleBatch]]:
        """Yields batches for `batches.addressed` to sort. A source that isn't among `sources` is reported as busy."""
        for buffer in self.buffers.values():
            status = self._status_of(buffer.root, now, sources)
            if more_may_come and status.idle and self._has_open_windows(buffer.root):
                status = status._replace(idle=False, holds_watermark=True)
            yield from buffer.take(status, *self._take_times(buffer, sources), asks)

    def receive(self, batch: ShuffleBatch, offset: int) -> None:
        if merge := self.merges.get(batch.stage):
            merge.receive(batch, offset)
            if not batch.rows and (buffer := self.buffers.get((batch.stage, batch.root))):
                newest = int(batch.reports[:, NEWEST].max())
                for source in self._origins[buffer.root]:
                    self._newest[source] = max(self._newest.get(source, NO_WATERMARK), newest)

    def merge(self, script: Mapping[str, Progress] | None = None) -> int:
        """Runs the rows whose turn has come, and returns their number. A replay passes the live run's progress as
        `script`.
        """
        count = 0
        for task, merge in self._running_merges():
            goal = None if script is None else script.get(task.name, merge.progress)
            rows = merge.release(goal, self._table_change_due(task.name))
            count += len(rows)
            self.run(task, rows, merge.watermark)
        return count

    def run(self, task: Task, rows: Rows, watermark: int) -> None:
        """Feeds a shuffled task the rows that its merge has released."""
        if rows:
            task.feed_rows(rows)
        task.move_to(watermark)
        self.pass_on(task)

    def far_ahead(self, source: str) -> bool:
        """Returns whether the source should pause, so that the rows which wait for a slower one are bounded.

        Every receiver sees the same senders' watermarks, so this partition's merge tells how far all have come.
        """
        for task in self.tasks:
            if task.stage.shuffled:
                self._forget_taken(task)
        return any(
            source in self._origins[buffer.root] and buffer.ahead > MOST_AHEAD and not self.merges[name].is_held_up
            for (name, _), buffer in self.buffers.items()
        )

    def save(self, task: Task) -> None:
        """Saves a task's merge. Each sender's counts have a record of their own, which is written if they change."""
        if merge := self.merges.get(task.name):
            self._forget_taken(task)
            buffers = {root.name: self.buffers[task.name, root.name] for root in task.stage.roots}
            saved = [merge.save(), {name: (buffer.watermark, list(buffer.sent)) for name, buffer in buffers.items()}]
            if saved != self._saved.get(task.name):
                self._saved[task.name] = saved
                task.writer.shuffle(saved)
            for root, sender, counts in merge.save_counts():
                task.writer.shuffle(counts, root, sender)

    def load(self, task: Task, records: Mapping[tuple[Any, ...], Any]) -> None:
        """Takes the bodies of the records that `save` wrote, by what follows the task name in their keys."""
        if (merge := self.merges.get(task.name)) is None:
            return
        for part, saved in records.items():
            if not part:
                merge.load(saved[0])
                for name, (watermark, sent) in saved[1].items():
                    if buffer := self.buffers.get((task.name, name)):
                        buffer.watermark = watermark
                        buffer.sent += map(tuple, sent)
            elif not merge.load_counts(part[0], part[1], saved):
                task.writer.shuffle(None, *part)

    def _running_merges(self) -> Iterator[tuple[Task, Merge]]:
        return ((t, self.merges[t.name]) for t in self.tasks if t.name in self.merges and t.name not in self.halted)

    def _forget_taken(self, task: Task) -> None:
        reached = self.merges[task.name].watermark + max(root.holdback for root in task.stage.roots)
        for root in task.stage.roots:
            self.buffers[task.name, root.name].forget_up_to(reached)

    def _readers_of(self, inlet: str) -> list[Task]:
        """Returns the tasks that read the inlet within the partition."""
        return [task for task in self.tasks if not task.stage.shuffled and task.stage.roots[0].name == inlet]

    def _leads_out(self, inlet: str) -> bool:
        """Returns whether rows of this inlet come to a shuffle."""
        onward = (sender.inlet.name for reader in self._readers_of(inlet) for sender in reader.state.senders)
        return bool(self.buffers_to(inlet)) or any(map(self._leads_out, onward))

    def _follow(self, task: Task, watermark: int) -> None:
        for sender in (sender for sender in task.state.senders if self._leads_out(sender.inlet.name)):
            if isinstance(sender, OpenWindows | OpenSessions):
                sender.close_to(watermark)
                self.pass_on(task)
                continue
            for buffer in self.buffers_to(sender.inlet.name):
                buffer.advance(sender.watermark(watermark))
            for reader in self._readers_of(sender.inlet.name):
                self._follow(reader, sender.watermark(watermark))

    def _take_times(self, buffer: OutputBuffer, looked_at: Collection[str]) -> tuple[int, int, int]:
        """Returns the present, ceiling and newest for a report. A replay looks at no source, so it has no idle time."""
        names = self._origins[buffer.root]
        sources = [self._sources[name] for name in names if name in self._sources and name in looked_at]
        feeder = next((t for t in self.tasks if any(sender.inlet is buffer.root for sender in t.state.senders)), None)
        present = NO_WATERMARK
        # Otherwise flushes may yet come before the present.
        if not buffer.root.awaits_watermark and (sources or names[0] in self.merges):
            present = feeder.present if feeder else sources[0].present - sources[0].reorder
            present = max(present, min(self.followed_presents.get(name, NO_WATERMARK) for name in names))
        ceiling, buffer.ceiling = buffer.ceiling, END_OF_TIME
        if feeder and isinstance(cast(Inlet, buffer.root).outlet, Outlet):
            sender = next(sender for sender in feeder.state.senders if sender.inlet is buffer.root)
            present, ceiling = sender.watermark(present), min(ceiling, sender.watermark(feeder.timers.limit))
        return present, ceiling, min((source.by_records - source.reorder for source in sources), default=NO_WATERMARK)

    def _has_open_windows(self, root: Stream) -> bool:
        """Returns whether a tumbling window or a session is open on the way to the root, within this partition."""
        for task in self.tasks:
            for sender in (sender for sender in task.state.senders if sender.inlet is root):
                if isinstance(sender, OpenWindows | OpenSessions) and sender.has_open:
                    return True
                return not task.stage.shuffled and self._has_open_windows(task.stage.roots[0])
        return False

    def _status_of(self, root: Stream, now: int, sources: Mapping[str, SenderStatus]) -> SenderStatus:
        names = self._origins[root]
        if merge := self.merges.get(names[0]):
            return merge.status(now)
        ats, idle, drained, _ = zip(*(sources.get(name, SenderStatus(now)) for name in names), strict=True)
        return SenderStatus(min(ats) if all(idle) else now, all(idle), min(drained))
