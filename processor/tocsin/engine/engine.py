"""The engine of one partition is a pure function of the plan and of the calls that it gets, in their order.

Its time model has five terms:

- The *watermark* is how far event time has come. Records move it, and it never goes back. Each source has one
  (`inputs/source_time.py`), and so has each task (`task.py`). Whatever can't be undone waits for it, such as closing a
  tumbling window or forgetting a key.
- *Idle time* is wall-clock time in which a source has been read to its end and its watermark has stood still.
- The *present* is the watermark plus idle time. Timers that notice silence fire by the present, so a dead feed still
  pages. Idle time makes no record late: once the watermark moves, the present starts again from there.
- A *tick* is a decision that needs the wall clock, such as "idle time has reached T". The engine never reads that
  itself. The worker decides, journals the tick and calls `Engine.tick`, so a replay has the same result. After a long
  silence, a tick moves the watermark too. `time/ticks.py` lists the kinds.
- A *hold* is a tick that sets a shuffled task's *ceiling*. The task takes the rows of busy senders past a quiet one's
  watermark, but closes nothing past the ceiling, since that sender may yet send earlier rows
  (`shuffle/sender_reports.py`).
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from tocsin.columns import Key
from tocsin.engine.failures import Failures
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.reordering import Tombstone
from tocsin.engine.inputs.source_time import SourceTime, Step, with_deletes_apart
from tocsin.engine.outputs import InColumns, Outputs
from tocsin.engine.rules.orphaned_state import close_task
from tocsin.engine.rules.resolving import find_episodes
from tocsin.engine.shuffle.exchange import Shuffle
from tocsin.engine.state.records import Changes, SavedTask, StateWriter, sort_records
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.tables.views import TableViews
from tocsin.engine.task import Task
from tocsin.engine.task_state import Surroundings
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.language.model.plan import Plan


class Engine:
    """An engine runs one task for each stage of the plan, in one partition.

    Its driver, a worker or a replay, calls `feed` and `tick`, and commits `outputs` together with `checkpoint()`. If
    the plan shuffles, the driver also carries the shuffle batches: see `Shuffle`. No call blocks. After any exception
    the state is unknown, so throw the engine away and restore a new one.

    An *origin* is where a task's records come from: the name of a source, or of a shuffled task.
    """

    def __init__(
        self,
        plan: Plan,
        partition: int = 0,
        taps: Collection[str] = (),
        tables: Mapping[str, Table] | None = None,
        lookups: Mapping[str, LookupTable] | None = None,
        partitions: int = 1,
        suspended: Collection[str] = (),
        history: TableHistory | None = None,
    ) -> None:
        """`taps` names the streams whose records go to `outputs`, and `tables` has the signals that are held whole.

        A lookup table that `history` has is seen as of the time given to `arrive`, and not as it is in `lookups`.
        """
        self.plan, self.partition = plan, partition
        self.suspended = suspended
        """The ids of the rules and output topics that wait for a backfill. A change counts from `take_rules` on."""
        self._changes: Changes = {}
        failures = Failures(keeps_details=not plan.has_masks)
        self.outputs = Outputs(records={stream: [] for stream in taps}, failures=failures, masker=plan.masker)
        self.outputs.blocks = {stream: [] for stream in taps} if isinstance(taps, InColumns) else {}
        self.views = TableViews(plan, history or TableHistory({}))
        lookups = lookups or {name: LookupTable(table) for name, table in plan.tables.items()}
        self.lookups = {**lookups, **self.views.by_name}
        self.epochs: dict[str, int] = {}
        """For each origin, how many changes of stored rules have taken effect."""
        self._around = Surroundings(partition, tables or {}, self.lookups, self.outputs, partitions)
        stages = [stage.suspending(suspended) for stage in plan.stages_for(taps)]
        self.tasks = [Task(plan, stage, self._around, self._changes) for stage in stages]
        self.sources = {s.name: SourceTime(s, self._changes, s.name in plan.with_coordinates) for s in plan.sources}
        self.shuffle = Shuffle(plan, self.tasks, self.sources, partition, partitions, self.views.next_due)
        self._find_readers()

    def reads(self, source: str) -> bool:
        return bool(self._readers[source] or self.shuffle.buffers_to(source))

    def feed(self, source: str, batch: Batch) -> None:
        """Runs a batch of the source's records, and the timers that fall due between them."""
        if batch.keys:
            self._take(source, self.sources[source].take(batch))

    def retire(self, source: str, key: Key) -> None:
        """Takes a tombstone for a key of the source."""
        self._take(source, self.sources[source].retire(key))

    def resolve(self, episodes: Iterable[str], reason: str) -> None:
        """Ends those of the episodes that are open here, because a person has asked for it."""
        for episode in find_episodes(self.tasks, set(episodes)):
            episode.resolve(reason)

    def arrive(self, origin: str, arrival: int) -> None:
        """Notes that the origin's next records reached Kafka at this time or later, which updates their tables."""
        first, last = self.views.next_due(origin), self.views.arrive(origin, arrival)
        self.shuffle.arrive(origin, last, {due: max(arrival - due, 0) for due in (first, last) if 0 < due <= last})

    def pass_table_changes(self) -> bool:
        """Applies the changes of tables that the last merge stopped at. Returns whether to merge again."""
        stops = {name: merge.stopped_at for name, merge in self.shuffle.merges.items() if merge.stopped_at is not None}
        for task_name, arrival in stops.items():
            self.arrive(task_name, arrival)
        return bool(stops)

    def take_rules(self, origin: str, epoch: int, plan: Plan) -> None:
        """Switches the origin to the plan's stored rules. A task whose rules differ is planned again, and keeps its
        state.
        """
        needed = {stage.task_name: stage.suspending(self.suspended) for stage in plan.stages_for(self.outputs.records)}
        running = {task.name: task for task in self.tasks}
        for whole in plan.stages:
            origins, old = plan.origins(whole), running.get(whole.task_name)
            stage = needed.get(whole.task_name) or (old and whole.idle())
            is_news = origin in origins and all(self.epochs.get(other, 0) < epoch for other in origins)
            before = (old.stage.rules, old.stage.suspended) if old else ((), frozenset())
            if stage and is_news and (stage.rules, stage.suspended) != before:
                running[stage.task_name] = Task(plan, stage, self._around, self._changes)
                if old:
                    running[stage.task_name].take_over(old)
        self.tasks[:] = [running[stage.task_name] for stage in plan.stages if stage.task_name in running]
        self.epochs[origin] = epoch
        self.shuffle.begin_epoch(origin, epoch)
        self._find_readers()

    def watermark(self, source: str) -> int | None:
        """Returns the source's watermark, or None before its first record.

        While the source has had only suspect records, the latest arrival stands in.
        """
        own = self.sources[source]
        return next((time for time in (own.watermark, own.present) if time > NO_WATERMARK), None)

    def has_timers(self, source: str) -> bool:
        """Returns whether the passing of time can have any effect on what comes of this source."""
        timed = any(task.state.has_timers or task.state.senders for task in self._readers[source])
        is_shuffled = bool(self.shuffle.buffers_to(source))
        return timed or is_shuffled or self.sources[source].reorder > 0 or source in self.views.origins

    @property
    def paused(self) -> list[str]:
        """The origins whose timers are paused after an outage."""
        stages = (task.stage for task in self.tasks if task.paused_at is not None)
        return list(dict.fromkeys(origin for stage in stages for origin in self.plan.origins(stage)))

    def advance(self, source: str, watermark: int) -> None:
        """Moves a source's watermark with no record, and fires the timers that fall due."""
        self._take(source, self.sources[source].advance(watermark))
        for task in self._readers[source]:
            task.advance(source, watermark)
        for buffer in self.shuffle.buffers_to(source):
            buffer.advance(watermark)
        self._pass_on(source)

    def tick(self, tick: Tick) -> bool:
        """Carries out a decision about time. Returns whether that did more than move the time, such as fire a timer."""
        kind, origin, time = tick
        before = self._activity
        if kind in ("pause", "resume"):
            for task in self.tasks:
                if not origin or origin in self.plan.origins(task.stage):
                    task.pause(kind == "pause")
                    self.shuffle.pass_on(task)
        elif origin not in self.sources:
            for task in (task for task in self.tasks if task.name == origin):
                if kind == "hold":
                    task.hold(time)
                else:
                    task.idle(time)
                self.shuffle.pass_on_time(task)
        elif kind == "idle":
            self._take(origin, self.sources[origin].idle(time))
        elif kind == "follow":
            self.shuffle.follow(origin, time)
        else:
            self.advance(origin, time)
        return self._activity != before

    def awaited_by(self, source: str) -> list[str]:
        """Returns the signals that should be read before any more of this one, which is far ahead of them."""
        crowded = [task for task in self._readers[source] if task.grid and task.grid.crowded(source)]
        return [other.name for task in crowded for other in task.drivers if other.name != source]

    def end(self, source: str) -> None:
        """Notes that the source has no more records, as at the end of a file."""
        self._take(source, self.sources[source].release(END_OF_TIME))
        for task in self._readers[source]:
            task.end(source)
        self._pass_on(source)

    def close(self) -> None:
        """Flushes all open windows, and lets nothing more expire. Call it once the input is over and all is merged."""
        for source, own in self.sources.items():
            self._take(source, own.release(END_OF_TIME))
        self.tick(Tick("resume"))
        for task in self.tasks:
            task.closing = True
            for windows in task.state.tumbling:
                windows.input_ends_at = task.watermark
            task.hold(END_OF_TIME)
        for source, tasks in self._readers.items():
            for task in tasks:
                task.move_to(END_OF_TIME)
            self.advance(source, END_OF_TIME)

    def finish(self) -> None:
        """Hands each open capture the records that there are. Call it last, when nothing more will come."""
        for task in self.tasks:
            task.finish()

    @property
    def keys(self) -> int:
        return sum(len(task.table) for task in self.tasks)

    @property
    def timers(self) -> int:
        return sum(len(task.timers) for task in self.tasks)

    @property
    def unsaved(self) -> int:
        """About how many keys and other records a checkpoint would write."""
        return len(self._changes) + sum(task.checkpoints.unsaved for task in self.tasks)

    def checkpoint(self) -> Changes:
        """Returns the state records that have changed since the last call.

        Commit them in one transaction with the outputs and the shuffle batches so far.
        """
        for source in self.sources.values():
            source.save()
        for task in self.tasks:
            task.save()
            self.shuffle.save(task)
        changes = dict(self._changes)
        self._changes.clear()
        return changes

    def restore(self, records: Mapping[bytes, bytes]) -> Iterator[None]:
        """Loads saved state into a new engine, and yields after each small step so that the caller can poll.

        If the plan was edited, this may leave outputs and changes to commit.
        """
        saved = yield from sort_records(records)
        for task in self.tasks:
            own = saved.pop(task.name, SavedTask())
            self.shuffle.load(task, own.shuffle)
            yield from task.load(own)
        for task in self.tasks:
            self.shuffle.pass_on(task)
        for name, source in self.sources.items():
            source.load(saved.pop(source.name, SavedTask()), self._watermark_of_stages(name))
            self._take(name, source.release())
        for task_name, gone in sorted(saved.items()):
            yield from close_task(self.plan, self.outputs, gone, StateWriter(task_name, self._changes))

    def _find_readers(self) -> None:
        self._readers = {s.name: [task for task in self.tasks if s in task.drivers] for s in self.plan.sources}
        self.shuffle.connect_senders()

    def _pass_on(self, source: str) -> None:
        for task in self._readers[source]:
            self.shuffle.pass_on(task)

    @property
    def _activity(self) -> tuple[int, ...]:
        """A value that changes whenever a timer fires, or a waiting row or record goes on."""
        held = sum(source.held for source in self.sources.values())
        return sum(task.timers.fired for task in self.tasks), self.shuffle.waiting, held, self.unsaved

    def _take(self, source: str, steps: Iterable[Step]) -> None:
        retires = self.plan.retires_keys and bool(self.plan.streams[source].keys)
        for step in with_deletes_apart(steps, retires):
            if isinstance(step, Batch):
                self._feed(source, self._begin(source, step) if self.plan.roster_roots else step)
            elif isinstance(step, Tombstone):
                for task in self._readers[source]:
                    task.retire(self.plan.streams[source], step.key)
                self.shuffle.relay_tombstone(source, step.key)
            else:  # The step is a new present.
                for task in self._readers[source]:
                    task.idle(step, source)
                    self.shuffle.pass_on_time(task)
            self._pass_on(source)

    def _begin(self, source: str, batch: Batch) -> Batch:
        """Feeds a source's very first record alone, since rosters count from its time. Returns the other records."""
        if not (buffers := self.shuffle.yet_to_begin(source)):
            return batch
        first = batch[:1]
        for buffer in buffers:
            buffer.is_cut_off = bool(first.with_coordinates[-1][0])
        if len(batch.times) == 1:
            return batch
        self._feed(source, first)
        self._pass_on(source)
        return batch[1:]

    def _feed(self, source: str, batch: Batch) -> None:
        """Feeds each reader, and sorts their firings by record so that the order doesn't depend on batch sizes."""
        firings, first = self.outputs.firings, len(self.outputs.firings)
        for task in self._readers[source]:
            self.outputs.cursor = task.pipeline.cursor
            task.feed(source, batch)
        self.outputs.cursor = None
        firings[first:] = sorted(firings[first:], key=attrgetter("row"))
        self.shuffle.relay(source, batch)

    def _watermark_of_stages(self, source: str) -> int:
        watermarks = [task.watermarks.get(source, NO_WATERMARK) for task in self._readers[source]]
        return max([NO_WATERMARK, *watermarks, *(buffer.watermark for buffer in self.shuffle.buffers_to(source))])
