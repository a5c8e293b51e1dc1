"""A simulated app that is started late, edited and warmed. Lists stand in for its topics, and calls for its logs."""

from types import SimpleNamespace

from tests.support.driver import built_in, micros
from tests.support.simulation import START, Simulation
from tocsin.engine.backfill.cuts import cut_of, origins_of
from tocsin.engine.backfill.graft import apply_graft, decode_graft
from tocsin.engine.backfill.side_engine import SidePlan
from tocsin.engine.backfill.suspensions import Cause, Standing, Suspension, Suspensions
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import from_topic
from tocsin.engine.shuffle.batches import decode_shuffle_batch
from tocsin.engine.state.records import BLOCK_RECORD
from tocsin.language.analysis.state_parts import new_parts
from tocsin.language.analysis.warm_up_reach import reach
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored, with_rules
from tocsin.plugin import Decoded
from tocsin.replay.backfill import Backfill
from tocsin.replay.inputs.batches import BatchInput
from tocsin.runner.reading.idleness import Idleness, Waits


class WarmedApp(Simulation):
    """All records have to be sent before it runs."""

    def __init__(self, text, partitions=1):
        super().__init__(text, partitions)
        self.fired, self.files = [], {}
        self._base, self._epoch, self._logs, self._causes = self.plan, 0, {}, 0
        for partition in self.partitions:
            partition.suspensions, partition.restart = Suspensions(), lambda own=partition: self._restart(own)
            partition.restart()

    def send(self, records, source=None, partition=None):
        super().send(records, source, partition)
        self._logs = {
            (number, name): list(waiting)
            for number, each in enumerate(self.partitions)
            for name, waiting in each.inputs.items()
        }
        return self

    def start_at(self, second, warm_up=None):
        """As a first start from the end."""
        self.now = second
        for waiting in (waiting for partition in self.partitions for waiting in partition.inputs.values()):
            while waiting and waiting[0][0] < self._wall:
                waiting.popleft()
        return self._deploy(None, warm_up, skipped_before=self._wall)

    def edit(self, text, warm_up=None):
        old, self.plan = self.plan, check(text, built_in())
        self._base = self.plan
        return self._deploy(old, warm_up)

    def store(self, *texts, warm_up=None):
        """From here on, these are the stored rules."""
        rules = [check_stored(self._base, text, ["ALERT", "DUMP", "SET"]) for text in texts]
        old, self.plan = self.plan, with_rules(self._base, rules)
        for partition, origin in self._barrier():
            added = self._suspend(partition, origin, old, Cause(self._epoch, 0), warm_up)
            self._take(partition, origin)
            added.cut = self._cut(partition, origin)
        return self

    @property
    def waiting(self):
        return set().union(*(partition.suspensions.waiting for partition in self.partitions))

    def warm(self):
        for partition, origin in self._barrier():
            self._take(partition, origin)
        self._commit()
        cuts = [{origin: self._cut(each, origin) for origin in origins_of(self.plan)} for each in self.partitions]
        saved = [Standing(each.suspensions, now).encode() for each, now in zip(self.partitions, cuts, strict=True)]
        standings = list(map(Standing.decode, saved))
        plan = SidePlan(self.plan, [each for standing in standings for each in standing.suspensions.all])
        keyed = [{k: v for k, v in each._store.items() if k.startswith(BLOCK_RECORD)} for each in self.partitions]
        backfill = Backfill(
            plan, standings, list(map(plan.seeds_in, keyed)), _Past(plan, standings, self._logs), {}, {}
        )
        list(backfill.wake())
        list(backfill.read_to(cuts))
        grafts, self._epoch = backfill.grafts(cuts), self._epoch + 1
        for partition, graft in zip(self.partitions, grafts, strict=True):
            for origin in origins_of(self.plan):
                apply_graft(partition.engine, origin, decode_graft(graft))
                partition.suspensions.lift(origin, list(map(str, plan.causes)))
                self._take(partition, origin)
                if origin in partition.inputs:
                    partition.idleness.note_warmed(origin, self._wall)
        return self._commit()

    @property
    def _wall(self):
        return micros(START + self.now)

    def _deploy(self, old, warm_up, skipped_before=None):
        self._causes += 1
        for partition in self.partitions:
            partition.suspensions.keep_only(origins_of(self.plan))
            cause = Cause(self._epoch, self._causes)
            added = {origin: self._suspend(partition, origin, old, cause, warm_up) for origin in origins_of(self.plan)}
            partition.restart()
            for origin, suspension in added.items():
                suspension.cut = self._cut(partition, origin)
                suspension.cut.skipped_before = skipped_before if origin in partition.inputs else None
        return self

    def _suspend(self, partition, origin, old, cause, warm_up):
        suspension = Suspension(cause, self._wall, warm_up and micros(warm_up), list(new_parts(old, self.plan)))
        partition.suspensions.add(origin, self.plan, suspension)
        return suspension

    def _restart(self, partition):
        number, plan = self.partitions.index(partition), self.plan
        engine = Engine(plan, number, plan.outputs, None, None, len(self.partitions), partition.suspensions.waiting)
        for origin in origins_of(plan) if self._epoch else ():
            engine.take_rules(origin, self._epoch, plan)
        list(engine.restore(partition._store))
        partition.engine, partition.idleness = engine, Idleness(engine, engine.tick, partition._reads, Waits())
        partition._received = partition._resume_at

    def _barrier(self):
        """Gives each origin once all that came before the barrier has reached it."""
        self._epoch += 1
        for origin in origins_of(self.plan):
            for partition in self.partitions:
                self._send(partition, self._wall)
            for partition in self.partitions:
                shuffle = partition.engine.shuffle
                for offset, data in enumerate(partition.inbox[partition._received :], partition._received):
                    shuffle.receive(decode_shuffle_batch(data), offset)
                partition._received, shuffle.halted = len(partition.inbox), shuffle.merges.keys() - {origin}
                list(map(partition.engine.tick, list(shuffle.holds(merged=False))))
                shuffle.merge()
                shuffle.halted = set()
                yield partition, origin

    def _take(self, partition, origin):
        partition.engine.suspended = partition.suspensions.waiting
        partition.engine.take_rules(origin, self._epoch, self.plan)

    def _cut(self, partition, origin):
        log = self._logs.get((self.partitions.index(partition), origin), ())
        return cut_of(partition.engine, origin, len(log) - len(partition.inputs.get(origin, ())))

    def _commit(self):
        for partition in self.partitions:
            partition.commit()
            self._collect(partition.engine.outputs.take())
        return self

    def _collect(self, outputs):
        super()._collect(outputs)
        self.fired += [fired.firing for fired in outputs.firings]
        self.files |= outputs.files


class _Past:
    """It gives no more history than the rules' durations add up to, and the two seconds that a shuffle may take."""

    def __init__(self, plan, standings, logs):
        self._plan, self._logs, self._positions = plan, logs, {}
        reaches = reach(plan.whole, plan.cold, plan.waiting)
        for number, standing in enumerate(standings):
            for source in (source.name for source in plan.sources):
                first = standing.suspensions.by_origin[source][0]
                since = first.time - max(reaches[source].useful, first.warm_up or 0) - micros(2)
                self._positions[number, source] = sum(sent < since for sent, *_ in logs[number, source])

    def inputs(self, partition, cuts):
        inputs = []
        for source in self._plan.sources:
            slot, end = (partition, source.name), cuts[source.name].offset
            if records := self._logs[slot][self._positions[slot] : end]:
                _, arrivals, *columns = map(list, zip(*records, strict=True))
                batch, _ = from_topic(source, Decoded(columns), SimpleNamespace(earliest=min(arrivals), times=arrivals))
                inputs.append(BatchInput(source.name, iter([batch])))
                self._positions[slot] = end
        return inputs

    def last_arrival(self, partition, source):
        read = self._logs[partition, source][: self._positions[partition, source]]
        return read[-1][1] if read else None
