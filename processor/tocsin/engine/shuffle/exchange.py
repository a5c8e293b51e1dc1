"""The ways between an engine's flows: straight on within the partition, or through the shuffle."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.engine.groups.tumbling import OpenWindows
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.source_time import SourceTime
from tocsin.engine.shuffle.batches import ShuffleBatch
from tocsin.engine.shuffle.merge import Merge, Progress
from tocsin.engine.shuffle.output_buffer import MOST_AHEAD, OutputBuffer
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.shuffle.sender_reports import NEWEST, SenderStatus
from tocsin.engine.task import Task
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet, TumblingWindows
from tocsin.language.model.streams import Stream


class Shuffle:
    def __init__(
        self,
        plan: Plan,
        tasks: list[Task],
        sources: Mapping[str, SourceTime],
        partition: int,
        partitions: int,
        table_change_due: Callable[[str], int],
    ) -> None:
        """`spaces` come after those that feed them. A merge stops before the rows that a table's change is due for."""
        self.tasks, self._sources, self._table_change_due = tasks, sources, table_change_due
        self.partitions = partitions
        self.merges = {s.name: Merge(plan, s.stage, partitions) for s in tasks if s.stage.shuffled}
        self.buffers = {
            (task.name, root.name): OutputBuffer(task.name, root, plan.carried(root), partition, partitions)
            for task in tasks
            for root in (task.stage.roots if task.stage.shuffled else ())
        }
        self._origins = {
            root: plan.origins(plan.feeder_of(root)) if isinstance(root, Inlet) else [root.name]
            for root in (*plan.sources, *plan.inlets.values())
        }
        self.meets: dict[str, set[str]] = {}
        """For each source that is shuffled: itself, and all that it meets there, directly or by way of others."""
        for task in (task for task in tasks if task.stage.shuffled):
            names = {source.name for root in task.stage.roots for source in root.sources}
            names = names.union(*(self.meets.get(name, ()) for name in names))
            self.meets |= dict.fromkeys(names, names)
        self.halted: set[str] = set()
        """The shuffled spaces that have to stay as they are, until a warming has joined them."""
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
        """Whether some of those came out of a merge themselves."""
        return any(buffer.waiting and self._origins[buffer.root][0] in self.merges for buffer in self.buffers.values())

    def relay(self, source: str, batch: Batch) -> None:
        """A source that is computed together with others goes to the partition of its key, wherever it was."""
        for buffer in self.buffers_to(source):
            watermarks = np.maximum.accumulate(whole_array(batch.watermarks))
            buffer.add(
                Rows(watermarks, whole_array(batch.times), Keys.of(batch.keys), batch.columns), int(watermarks[-1])
            )

    def relay_tombstone(self, source: str, key: Key) -> None:
        for buffer in self.buffers_to(source):
            buffer.add(Rows.of([(buffer.watermark, None, key, *[None] * len(buffer.root.columns))]), buffer.watermark)

    def buffers_to(self, root: str) -> list[OutputBuffer]:
        return [buffer for (_, name), buffer in self.buffers.items() if name == root]

    def pass_on(self, task: Task) -> None:
        """After the space has run."""
        for sender in task.state.senders:
            rows, name = sender.take(), sender.inlet.name
            flushes = isinstance(sender, OpenWindows)
            shown = sender.take_shown() if isinstance(sender, OpenWindows) else []
            watermark = (
                NO_WATERMARK
                if task.watermark == NO_WATERMARK
                else sender.watermark(task.closed if flushes else task.watermark)
            )
            for buffer in self.buffers_to(name):
                buffer.add(rows, watermark)
                buffer.ceiling = END_OF_TIME if flushes else min(buffer.ceiling, task.timers.limit)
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
        """After a tick: hands on the space's rows, and then its ceiling and its idle time."""
        self.pass_on(task)
        for sender in task.state.senders if task.present > NO_WATERMARK else ():
            for reader in self._readers_of(sender.inlet.name):
                if isinstance(sender, OpenWindows):
                    reader.idle(sender.opens_from(task.present))
                else:
                    reader.hold(task.ceiling)
                    reader.idle(task.present)
                self.pass_on_time(reader)

    def watch_tumbling(self) -> None:
        """To be called whenever the spaces have changed."""
        for sender in (sender for task in self.tasks for sender in task.state.senders):
            if isinstance(sender, OpenWindows):
                sender.is_watched = any(reader.state.early_windows for reader in self._readers_of(sender.inlet.name))

    def furthest(self, source: str) -> int:
        """How far records have brought any partition of this source, or of those that it meets."""
        return max([NO_WATERMARK, *(self._newest.get(name, NO_WATERMARK) for name in self.meets.get(source, ()))])

    def follow(self, source: str, watermark: int) -> None:
        """Lets the shuffle go on to this clock without the source. What stays within the partition is not affected."""
        for buffer in self.buffers_to(source):
            buffer.advance(watermark)
        for task in self.tasks:
            if any(driver.name == source for driver in task.drivers):
                self._follow(task, watermark)

    def holds(self, merged: bool) -> Iterator[Tick]:
        """What to decide before a merge, and after it, so that no period closes past an idle sender's clock."""
        for task in self.tasks:
            if (merge := self.merges.get(task.name)) and task.name not in self.halted:
                # It is lowered before rows are taken, and raised only after those that it waited for.
                ceiling = (
                    END_OF_TIME if merged and merge.ceiling >= merge.watermark else max(merge.ceiling, task.closed)
                )
                if task.ceiling < ceiling if merged else ceiling < min(task.ceiling, merge.limit):
                    yield Tick("hold", task.name, ceiling)

    def idle_ticks(self) -> Iterator[Tick]:
        """For the shuffled spaces whose senders are all idle."""
        for task in self.tasks:
            if (merge := self.merges.get(task.name)) and not merge.holds_rows and merge.present > task.present:
                yield Tick("idle", task.name, merge.present)

    def begin_epoch(self, origin: str, epoch: int) -> None:
        if merge := self.merges.get(origin):
            merge.epoch = epoch
        for buffer in self.buffers.values():
            if origin in self._origins[buffer.root]:
                buffer.begin_epoch(epoch)

    def arrive(self, origin: str, arrival: int) -> None:
        """The rows that the origin gives from here on are to see the tables as of this time."""
        for buffer in self.buffers.values():
            if origin in self._origins[buffer.root]:
                buffer.arrive(arrival)

    def send(
        self, now: int, sources: Mapping[str, SenderStatus], more_may_come: bool = False, asks: bool = False
    ) -> Iterator[tuple[int, ShuffleBatch]]:
        """Gives parcels for `parcels.addressed` to sort. A source that isn't among `sources` is busy."""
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
        """Runs the rows whose turn has come, and gives their number."""
        count = 0
        for task in self.tasks:
            if (merge := self.merges.get(task.name)) and task.name not in self.halted:
                goal = None if script is None else script.get(task.name, merge.progress)
                rows = merge.release(goal, self._table_change_due(task.name))
                count += len(rows)
                self.run(task, rows, merge.watermark)
        return count

    def run(self, task: Task, rows: Rows, watermark: int) -> None:
        """Gives a shuffled space rows that its merge has let go."""
        if rows:
            task.feed_rows(rows)
        task.move_to(watermark)
        self.pass_on(task)

    def far_ahead(self, source: str) -> bool:
        """Whether the source should pause, so that what waits for a slower one is bounded.

        Every receiver sees the same senders' clocks, so our own tells how far all have come.
        """
        ahead = False
        for task in (task for task in self.tasks if task.stage.shuffled):
            reached = self.merges[task.name].watermark + max(root.holdback for root in task.stage.roots)
            for root in task.stage.roots:
                rows = self.buffers[task.name, root.name].ahead_of(reached)
                ahead |= rows > MOST_AHEAD and source in self._origins[root] and not self.merges[task.name].is_held_up
        return ahead

    def save(self, task: Task) -> None:
        """Each sender's counts have a record of their own, so that a commit writes only those that have changed."""
        if merge := self.merges.get(task.name):
            self.far_ahead("")  # Forgets the lots that have been taken.
            buffers = {root.name: self.buffers[task.name, root.name] for root in task.stage.roots}
            saved = [merge.save(), {name: (buffer.watermark, list(buffer.sent)) for name, buffer in buffers.items()}]
            if saved != self._saved.get(task.name):
                self._saved[task.name] = saved
                task.writer.shuffle(saved)
            for root, sender, counts in merge.save_counts():
                task.writer.shuffle(counts, root, sender)

    def load(self, task: Task, records: Mapping[tuple[Any, ...], Any]) -> None:
        """Takes the bodies of the records that `save` wrote, by what follows the space in their names."""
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

    def _readers_of(self, inlet: str) -> list[Task]:
        """Those within the partition."""
        return [task for task in self.tasks if not task.stage.shuffled and task.stage.roots[0].name == inlet]

    def _leads_out(self, inlet: str) -> bool:
        """Whether rows of this inlet come to a shuffle."""
        onward = (sender.inlet.name for reader in self._readers_of(inlet) for sender in reader.state.senders)
        return bool(self.buffers_to(inlet)) or any(map(self._leads_out, onward))

    def _follow(self, task: Task, watermark: int) -> None:
        for sender in (sender for sender in task.state.senders if self._leads_out(sender.inlet.name)):
            if isinstance(sender, OpenWindows):
                sender.close_to(watermark)
                self.pass_on(task)
                continue
            for buffer in self.buffers_to(sender.inlet.name):
                buffer.advance(watermark)
            for reader in self._readers_of(sender.inlet.name):
                self._follow(reader, watermark)

    def _take_times(self, buffer: OutputBuffer, looked_at: Collection[str]) -> tuple[int, int, int]:
        """Gives its watermark's present, ceiling and newest. A replay looks at no source, so it has no idle time."""
        names = self._origins[buffer.root]
        sources = [self._sources[name] for name in names if name in self._sources and name in looked_at]
        feeder = next((s for s in self.tasks if any(sender.inlet is buffer.root for sender in s.state.senders)), None)
        present = NO_WATERMARK
        if not buffer.root.holdback and (sources or names[0] in self.merges):  # Or flushes may yet come before it.
            present = feeder.present if feeder else sources[0].present - sources[0].reorder
            present = max(present, min(self.followed_presents.get(name, NO_WATERMARK) for name in names))
        ceiling, buffer.ceiling = buffer.ceiling, END_OF_TIME
        if feeder and not isinstance(cast(Inlet, buffer.root).outlet, TumblingWindows):
            ceiling = min(ceiling, feeder.timers.limit)
        return present, ceiling, min((source.by_records - source.reorder for source in sources), default=NO_WATERMARK)

    def _has_open_windows(self, root: Stream) -> bool:
        """On the way to the root, within this partition."""
        for task in self.tasks:
            for sender in (sender for sender in task.state.senders if sender.inlet is root):
                if isinstance(sender, OpenWindows) and sender.has_open:
                    return True
                return not task.stage.shuffled and self._has_open_windows(task.stage.roots[0])
        return False

    def _status_of(self, root: Stream, now: int, sources: Mapping[str, SenderStatus]) -> SenderStatus:
        names = self._origins[root]
        if merge := self.merges.get(names[0]):
            return merge.status(now)
        ats, idle, drained, _ = zip(*(sources.get(name, SenderStatus(now)) for name in names), strict=True)
        return SenderStatus(min(ats) if all(idle) else now, all(idle), min(drained))
