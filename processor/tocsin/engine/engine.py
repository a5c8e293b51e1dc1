"""The engine of one partition: a pure function of the plan and of what it is given, in order."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from tocsin.columns import Key
from tocsin.engine.failures import Failures
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.reordering import Tombstone
from tocsin.engine.inputs.source_time import SourceClock, Step
from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.orphaned_state import close_space
from tocsin.engine.shuffle.exchange import Shuffle
from tocsin.engine.state.records import END_OF_TIME, NO_CLOCK, Changes, SavedSpace, StateWriter, sort_records
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.tables.views import TableViews
from tocsin.engine.task import KeySpace
from tocsin.engine.task_state import Surroundings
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
        flows = [flow.suspending(suspended) for flow in plan.flows_for(taps)]
        self.spaces = [KeySpace(plan, flow, self._around, self._changes) for flow in flows]
        self.sources = {source.name: SourceClock(source, self._changes) for source in plan.sources}
        self.shuffle = Shuffle(plan, self.spaces, self.sources, partition, partitions, self.views.next_due)
        self._find_readers()

    def reads(self, source: str) -> bool:
        return bool(self._readers[source] or self.shuffle.posts_to(source))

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
        stops = {
            space: merge.stopped_at for space, merge in self.shuffle.merges.items() if merge.stopped_at is not None
        }
        for space, arrival in stops.items():
            self.arrive(space, arrival)
        return bool(stops)

    def take_rules(self, origin: str, epoch: int, plan: Plan) -> None:
        """From here on, what comes from this source or shuffled space is judged by the plan's stored rules."""
        needed = {flow.space: flow.suspending(self.suspended) for flow in plan.flows_for(self.outputs.records)}
        running = {space.name: space for space in self.spaces}
        for whole in plan.flows:
            origins, old = plan.origins(whole), running.get(whole.space)
            flow = needed.get(whole.space) or (old and whole.idle())
            is_news = origin in origins and all(self.epochs.get(other, 0) < epoch for other in origins)
            before = (old.flow.rules, old.flow.suspended) if old else ((), frozenset())
            if flow and is_news and (flow.rules, flow.suspended) != before:
                running[flow.space] = KeySpace(plan, flow, self._around, self._changes)
                if old:
                    running[flow.space].take_over(old)
        self.spaces[:] = [running[flow.space] for flow in plan.flows if flow.space in running]
        self.epochs[origin] = epoch
        self.shuffle.begin_epoch(origin, epoch)
        self._find_readers()

    def clock(self, source: str) -> int | None:
        """None before its first record. While it has had only suspect ones, the latest arrival stands in."""
        own = self.sources[source]
        return next((time for time in (own.clock, own.present) if time > NO_CLOCK), None)

    def has_timers(self, source: str) -> bool:
        """Whether the clock can matter at all."""
        timed = any(space.state.has_timers or space.state.senders for space in self._readers[source])
        return timed or bool(
            self.shuffle.posts_to(source) or self.sources[source].reorder or source in self.views.origins
        )

    @property
    def paused(self) -> list[str]:
        """The sources and shuffled spaces whose timers wait after an outage."""
        flows = (space.flow for space in self.spaces if space.paused_at is not None)
        return list(dict.fromkeys(origin for flow in flows for origin in self.plan.origins(flow)))

    def advance(self, source: str, clock: int) -> None:
        """Moves the clock of a source that has no record to do so."""
        self._take(source, self.sources[source].advance(clock))
        for space in self._readers[source]:
            space.advance(source, clock)
        for post in self.shuffle.posts_to(source):
            post.advance(clock)
        self._pass_on(source)

    def tick(self, tick: Tick) -> bool:
        """Returns whether that did more than move the time, as by ringing a timer."""
        kind, origin, time = tick
        before = self._activity
        if kind in ("pause", "resume"):
            for space in (space for space in self.spaces if not origin or origin in self.plan.origins(space.flow)):
                space.pause(kind == "pause")
                self.shuffle.pass_on(space)
        elif origin not in self.sources:
            for space in (space for space in self.spaces if space.name == origin):
                (space.hold if kind == "hold" else space.idle)(time)
                self.shuffle.pass_on_time(space)
        elif kind == "idle":
            self._take(origin, self.sources[origin].idle(time))
        elif kind == "follow":
            self.shuffle.follow(origin, time)
        else:
            self.advance(origin, time)
        return self._activity != before

    def awaited_by(self, source: str) -> list[str]:
        """The signals that should be read before any more of this one, which is far ahead of them."""
        crowded = [space for space in self._readers[source] if space.grid and space.grid.crowded(source)]
        return [other.name for space in crowded for other in space.drivers if other.name != source]

    def end(self, source: str) -> None:
        """The source has no more records, as a file at its end."""
        self._take(source, self.sources[source].release(END_OF_TIME))
        for space in self._readers[source]:
            space.end(source)
        self._pass_on(source)

    def close(self) -> None:
        """The input is over for good, and all of it has been merged. Open groups flush, and nothing more expires."""
        for source, own in self.sources.items():
            self._take(source, own.release(END_OF_TIME))
        self.tick(Tick("resume"))
        for space in self.spaces:
            space.closing = True
            space.hold(END_OF_TIME)
        for source, spaces in self._readers.items():
            for space in spaces:
                space.move_to(END_OF_TIME)
            self.advance(source, END_OF_TIME)

    def finish(self) -> None:
        """Nothing more will come, so open captures get what there is."""
        for space in self.spaces:
            space.finish()

    @property
    def keys(self) -> int:
        return sum(len(space.table) for space in self.spaces)

    @property
    def timers(self) -> int:
        return sum(len(space.timers) for space in self.spaces)

    @property
    def unsaved(self) -> int:
        """About how many keys and other records a checkpoint would write."""
        return len(self._changes) + sum(space.checkpoints.unsaved for space in self.spaces)

    def checkpoint(self) -> Changes:
        """The state records that changed since the last call. Commit them with the outputs and parcels so far."""
        for source in self.sources.values():
            source.save()
        for space in self.spaces:
            space.save()
            self.shuffle.save(space)
        changes = dict(self._changes)
        self._changes.clear()
        return changes

    def restore(self, records: Mapping[bytes, bytes]) -> Iterator[None]:
        """Loads a new engine, in small steps. If the plan was edited, this may leave outputs and changes."""
        saved = yield from sort_records(records)
        for space in self.spaces:
            own = saved.pop(space.name, SavedSpace())
            self.shuffle.load(space, own.shuffle)
            yield from space.load(own)
        for space in self.spaces:
            self.shuffle.pass_on(space)
        for name, source in self.sources.items():
            source.load(saved.pop(source.name, SavedSpace()), self._clock_of_flows(name))
            self._take(name, source.release())
        for space_name, gone in sorted(saved.items()):
            yield from close_space(self.plan, self.outputs, gone, StateWriter(space_name, self._changes))

    def _find_readers(self) -> None:
        self._readers = {s.name: [space for space in self.spaces if s in space.drivers] for s in self.plan.sources}
        self.shuffle.watch_periods()

    def _pass_on(self, source: str) -> None:
        for space in self._readers[source]:
            self.shuffle.pass_on(space)

    @property
    def _activity(self) -> tuple[int, ...]:
        """It changes whenever a timer rings, or a row or a record goes on."""
        held = sum(source.held for source in self.sources.values())
        return sum(space.timers.rung for space in self.spaces), self.shuffle.waiting, held, self.unsaved

    def _take(self, source: str, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Batch):
                self._feed(source, step)
            elif isinstance(step, Tombstone):
                for space in self._readers[source]:
                    space.retire(self.plan.streams[source], step.key)
                self.shuffle.relay_tombstone(source, step.key)
            else:
                for space in self._readers[source]:
                    space.idle(step, source)
                    self.shuffle.pass_on_time(space)
            self._pass_on(source)

    def _feed(self, source: str, batch: Batch) -> None:
        """Several flows' firings are put in the order of their records, which a batch's size must not change."""
        firings, first = self.outputs.firings, len(self.outputs.firings)
        for space in self._readers[source]:
            self.outputs.cursor = space.pipeline.cursor
            space.feed(source, batch)
        self.outputs.cursor = None
        firings[first:] = sorted(firings[first:], key=attrgetter("row"))
        self.shuffle.relay(source, batch)

    def _clock_of_flows(self, source: str) -> int:
        clocks = [space.clocks.get(source, NO_CLOCK) for space in self._readers[source]]
        return max([NO_CLOCK, *clocks, *(post.clock for post in self.shuffle.posts_to(source))])
