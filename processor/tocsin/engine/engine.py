"""The engine of one partition: a pure function of the plan and of what it is given, in order."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from tocsin.columns import Key
from tocsin.engine.failures import Failures
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.reordering import Tombstone
from tocsin.engine.inputs.source_time import SourceTime, Step
from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.orphaned_state import close_task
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
    """After any exception its state is unknown: throw it away, and restore a new one.

    If the plan shuffles, its driver carries the parcels: see `Shuffle`.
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
        """`taps` names the streams whose records go to the outputs; `tables` are the files that stand beside others.

        The tables that `history` has are seen as of the time that `arrive` gives, and not as they are in `lookups`.
        """
        self.plan, self.partition = plan, partition
        self.suspended = suspended
        """The ids of the rules and output topics that wait for a warming. A change counts from `take_rules` on."""
        self._changes: Changes = {}
        failures = Failures(keeps_details=not plan.has_masks)
        self.outputs = Outputs(records={stream: [] for stream in taps}, failures=failures, masker=plan.masker)
        self.views = TableViews(plan, history or TableHistory({}))
        lookups = lookups or {name: LookupTable(table) for name, table in plan.tables.items()}
        self.lookups = {**lookups, **self.views.by_name}
        self.epochs: dict[str, int] = {}
        """How many changes of stored rules have taken effect, for each source and each shuffled space."""
        self._around = Surroundings(partition, tables or {}, self.lookups, self.outputs)
        stages = [stage.suspending(suspended) for stage in plan.stages_for(taps)]
        self.tasks = [Task(plan, stage, self._around, self._changes) for stage in stages]
        self.sources = {source.name: SourceTime(source, self._changes) for source in plan.sources}
        self.shuffle = Shuffle(plan, self.tasks, self.sources, partition, partitions, self.views.next_due)
        self._find_readers()

    def reads(self, source: str) -> bool:
        return bool(self._readers[source] or self.shuffle.buffers_to(source))

    def feed(self, source: str, batch: Batch) -> None:
        if batch.keys:
            self._take(source, self.sources[source].take(batch))

    def retire(self, source: str, key: Key) -> None:
        """The source has had a tombstone."""
        self._take(source, self.sources[source].retire(key))

    def arrive(self, origin: str, arrival: int) -> None:
        """What comes from this source or shuffled space from here on reached Kafka at this time or later."""
        self.shuffle.arrive(origin, self.views.arrive(origin, arrival))

    def pass_table_changes(self) -> bool:
        """Applies the changes of tables that the last merge stopped at. Returns whether to merge again."""
        stops = {task: merge.stopped_at for task, merge in self.shuffle.merges.items() if merge.stopped_at is not None}
        for task, arrival in stops.items():
            self.arrive(task, arrival)
        return bool(stops)

    def take_rules(self, origin: str, epoch: int, plan: Plan) -> None:
        """From here on, what comes from this source or shuffled space is judged by the plan's stored rules."""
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
        """None before its first record. While it has had only suspect ones, the latest arrival stands in."""
        own = self.sources[source]
        return next((time for time in (own.watermark, own.present) if time > NO_WATERMARK), None)

    def has_timers(self, source: str) -> bool:
        """Whether the clock can matter at all."""
        timed = any(task.state.has_timers or task.state.senders for task in self._readers[source])
        return timed or bool(
            self.shuffle.buffers_to(source) or self.sources[source].reorder or source in self.views.origins
        )

    @property
    def paused(self) -> list[str]:
        """The sources and shuffled spaces whose timers wait after an outage."""
        stages = (task.stage for task in self.tasks if task.paused_at is not None)
        return list(dict.fromkeys(origin for stage in stages for origin in self.plan.origins(stage)))

    def advance(self, source: str, watermark: int) -> None:
        """Moves the clock of a source that has no record to do so."""
        self._take(source, self.sources[source].advance(watermark))
        for task in self._readers[source]:
            task.advance(source, watermark)
        for buffer in self.shuffle.buffers_to(source):
            buffer.advance(watermark)
        self._pass_on(source)

    def tick(self, tick: Tick) -> bool:
        """Returns whether that did more than move the time, as by ringing a timer."""
        kind, origin, time = tick
        before = self._activity
        if kind in ("pause", "resume"):
            for task in (task for task in self.tasks if not origin or origin in self.plan.origins(task.stage)):
                task.pause(kind == "pause")
                self.shuffle.pass_on(task)
        elif origin not in self.sources:
            for task in (task for task in self.tasks if task.name == origin):
                (task.hold if kind == "hold" else task.idle)(time)
                self.shuffle.pass_on_time(task)
        elif kind == "idle":
            self._take(origin, self.sources[origin].idle(time))
        elif kind == "follow":
            self.shuffle.follow(origin, time)
        else:
            self.advance(origin, time)
        return self._activity != before

    def awaited_by(self, source: str) -> list[str]:
        """The signals that should be read before any more of this one, which is far ahead of them."""
        crowded = [task for task in self._readers[source] if task.grid and task.grid.crowded(source)]
        return [other.name for task in crowded for other in task.drivers if other.name != source]

    def end(self, source: str) -> None:
        """The source has no more records, as a file at its end."""
        self._take(source, self.sources[source].release(END_OF_TIME))
        for task in self._readers[source]:
            task.end(source)
        self._pass_on(source)

    def close(self) -> None:
        """The input is over for good, and all of it has been merged. Open groups flush, and nothing more expires."""
        for source, own in self.sources.items():
            self._take(source, own.release(END_OF_TIME))
        self.tick(Tick("resume"))
        for task in self.tasks:
            task.closing = True
            task.hold(END_OF_TIME)
        for source, tasks in self._readers.items():
            for task in tasks:
                task.move_to(END_OF_TIME)
            self.advance(source, END_OF_TIME)

    def finish(self) -> None:
        """Nothing more will come, so open captures get what there is."""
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
        """The state records that changed since the last call. Commit them with the outputs and parcels so far."""
        for source in self.sources.values():
            source.save()
        for task in self.tasks:
            task.save()
            self.shuffle.save(task)
        changes = dict(self._changes)
        self._changes.clear()
        return changes

    def restore(self, records: Mapping[bytes, bytes]) -> Iterator[None]:
        """Loads a new engine, in small steps. If the plan was edited, this may leave outputs and changes."""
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
        self.shuffle.watch_tumbling()

    def _pass_on(self, source: str) -> None:
        for task in self._readers[source]:
            self.shuffle.pass_on(task)

    @property
    def _activity(self) -> tuple[int, ...]:
        """It changes whenever a timer rings, or a row or a record goes on."""
        held = sum(source.held for source in self.sources.values())
        return sum(task.timers.fired for task in self.tasks), self.shuffle.waiting, held, self.unsaved

    def _take(self, source: str, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Batch):
                self._feed(source, step)
            elif isinstance(step, Tombstone):
                for task in self._readers[source]:
                    task.retire(self.plan.streams[source], step.key)
                self.shuffle.relay_tombstone(source, step.key)
            else:
                for task in self._readers[source]:
                    task.idle(step, source)
                    self.shuffle.pass_on_time(task)
            self._pass_on(source)

    def _feed(self, source: str, batch: Batch) -> None:
        """Several flows' firings are put in the order of their records, which a batch's size must not change."""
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
