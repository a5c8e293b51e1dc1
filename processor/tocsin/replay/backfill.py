"""A backfill runs the cold part of an app's plan over retained input, until it has caught up with the app.

It runs all partitions. First it reads history, with no actions. At the cut where the app suspended a rule, it wakes
that rule, and from there on it records the rule's verdicts. It ends at a cut where the app has halted, and returns a
graft for each partition.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

from tocsin.engine.backfill.cuts import Cut, Cuts, catch_up, tasks_of
from tocsin.engine.backfill.side_engine import SideEngine, SidePlan
from tocsin.engine.backfill.suspensions import Cause, Standing
from tocsin.engine.backfill.waking import Seeds
from tocsin.engine.engine import Engine
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.plugin import SECOND, TIME_MIN
from tocsin.replay.driver import Driver
from tocsin.replay.inputs.base import Input
from tocsin.replay.partition import Partition, sent_by

_BEHIND = 30 * SECOND
"""A partition with nothing to read may hold up the shuffle by this much, as in a worker."""


class BackfillInput(Protocol):
    """This is the app's retained input, which a backfill reads once, from one cut to the next."""

    def inputs(self, partition: int, cuts: Cuts) -> Sequence[Input]:
        """Returns the partition's records up to the cuts, from where the last call stopped or the history starts."""

    def last_arrival(self, partition: int, source: str) -> int | None:
        """Returns the Kafka timestamp of the last record that was read."""


class Backfill:
    """A backfill is run by calling `wake`, then `read_to` as the app moves on, and `grafts` at the end.

    The first two are generators that yield after about 50 ms of work, so that the caller can give up.
    """

    def __init__(
        self,
        plan: SidePlan,
        standings: Sequence[Standing],
        seeds: Sequence[Mapping[str, Seeds]],
        past: BackfillInput,
        tables: Mapping[str, Table],
        lookups: Mapping[str, LookupTable],
        history: TableHistory | None = None,
    ) -> None:
        """`standings` and `seeds` have one item for each partition."""
        self._plan, self._standings, self._past = plan, standings, past
        count = len(standings)
        self._sides = [SideEngine(plan, n, count, seeds[n], tables, lookups, history) for n in range(count)]
        self._partitions = [_SidePartition(side.engine) for side in self._sides]
        self._epoch = 0

    def wake(self) -> Iterator[None]:
        """Reads the history, and wakes the rules of each cause at the cut where the app suspended them."""
        for cause in self._plan.causes:
            cuts = [self._cuts_at(standing, cause) for standing in self._standings]
            suspensions = (standing.suspensions.all for standing in self._standings)
            woken = [{id for each in own if each.cause == cause for id in each.waiting} for own in suspensions]
            # A stored rule's cut is the same for all. At an edit, rows were on their way through the shuffle.
            yield from self.read_to(cuts, exactly=bool(cause.deployment))
            self._meet(cuts, woken)

    def read_to(self, cuts: Sequence[Cuts], exactly: bool = False) -> Iterator[None]:
        """Reads each partition to its cuts. With `exactly`, a shuffled task takes only the rows it had at its cut."""
        for partition, own in zip(self._partitions, cuts, strict=True):
            partition.begin(self._past, own, exactly)
        for _ in Driver(self._partitions, seconds=0.05).run(closes=False):
            for side in self._sides:
                side.take_outputs()
            yield

    def grafts(self, cuts: Sequence[Cuts]) -> list[bytes]:
        """Returns each partition's encoded graft. Call it after reading to these cuts, at which the app has halted."""
        self._meet(cuts, [()] * len(cuts))
        return [side.graft().encode() for side in self._sides]

    def _meet(self, cuts: Sequence[Cuts], woken: Sequence[Collection[str]]) -> None:
        """Takes every origin through a barrier, as a change of stored rules does, so that all stand at their cuts."""
        self._epoch += 1
        for origin in self._plan.origins:
            for _, receiver, batch in sent_by(self._partitions):
                self._partitions[receiver].receive(0, batch)
            for side, partition, own, ids in zip(self._sides, self._partitions, cuts, woken, strict=True):
                partition.merge(only=origin)
                catch_up(side.engine, origin, own.get(origin, Cut()))
                side.wake(origin, self._epoch, ids)

    def _cuts_at(self, standing: Standing, cause: Cause) -> Cuts:
        """Returns the cuts at which the cause suspended rules.

        An origin that the cause has skipped, as it may in a rolling restart, gets its next cut.
        """
        later = {
            origin: next((each.cut for each in suspensions if each.cause >= cause), None)
            for origin, suspensions in standing.suspensions.by_origin.items()
        }
        return {origin: later.get(origin) or now for origin, now in standing.now.items()}


class _SidePartition(Partition):
    """This is a backfill's partition. Its sources never end: at its cut, each takes on the times that the app had."""

    def __init__(self, engine: Engine) -> None:
        super().__init__([engine], [])
        self._engine = engine
        self._unread: set[str] = set()
        self._followed: dict[str, int] = {}
        self._bounds: dict[str, int] = {}
        """Shuffled tasks may not pass these watermarks for now."""

    def begin(self, past: BackfillInput, cuts: Cuts, exactly: bool) -> None:
        """Sets the partition up to read as far as these cuts."""
        engine, self._past, self._cuts = self._engine, past, cuts
        self.inputs = past.inputs(self.number, cuts)
        for origin in engine.views.origins:
            engine.arrive(origin, TIME_MIN)  # A key's first row waits for no record.
        self._unread = {source for source in engine.sources if source in cuts and engine.reads(source)}
        self._bounds = {name: cut.watermark for name, cut in cuts.items() if exactly and cut.watermark > NO_WATERMARK}
        for name, merge in engine.shuffle.merges.items():
            merge.stop_at(cuts[name].taken if name in self._bounds else {})
        for origin, cut in cuts.items():
            for task in tasks_of(engine, origin):
                task.hold(cut.tasks[task.name].limit if task.name in cut.tasks else END_OF_TIME)

    @property
    def unread(self) -> bool:
        return bool(self._unread)

    def catch_up(self) -> bool:
        done = self._unread.difference(*(input.sources for input in self.inputs if not input.ended))
        for source in sorted(done):
            catch_up(self._engine, source, self._times_at(source, self._cuts[source]))
        self._unread -= done
        return bool(done)

    def follow(self, furthest: Sequence[Mapping[str, int]]) -> None:
        for source, others in self._engine.shuffle.meets.items():
            watermark = max(furthest[0][other] for other in others) - _BEHIND
            if source not in self._unread and watermark > self._followed.get(source, NO_WATERMARK):
                self._followed[source] = watermark
                self._engine.tick(Tick("follow", source, watermark))

    def merge(self, only: str | None = None) -> bool:
        moved = self._merge_once(only)
        while self._engine.pass_table_changes():
            moved |= self._merge_once(only)
        return moved

    def _merge_once(self, only: str | None) -> bool:
        moved, shuffle = False, self._engine.shuffle
        for task in shuffle.tasks:
            if (merge := shuffle.merges.get(task.name)) and only in (None, task.name):
                bound, due = self._bounds.get(task.name, END_OF_TIME), self._engine.views.next_due(task.name)
                rows = merge.release(None, due)
                shuffle.run(task, rows, min(merge.watermark, bound))
                moved |= bool(rows)
        return moved

    def _times_at(self, source: str, cut: Cut) -> Cut:
        """Returns the cut with the times that the source should have there.

        Where the app began to read a topic, it had no watermark yet, so the time since the last record counts as idle.
        """
        watermark, arrival = self._engine.watermark(source), self._past.last_arrival(self.number, source)
        if cut.skipped_before is None or watermark is None or arrival is None:
            return cut
        self._engine.advance(source, watermark)
        return Cut(present=watermark + max(cut.skipped_before - arrival, 0))
