"""Runs a whole app on its old partitions, until nothing is under way that would miss a key that has moved."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from itertools import groupby

from confluent_kafka import TopicPartition

from tocsin.clock import Every, wall
from tocsin.delivery.destinations import Destinations
from tocsin.delivery.dispatcher import Dispatcher
from tocsin.engine.ticks import Tick
from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.formats import Registry
from tocsin.kafka.reading import read_to, slot_of
from tocsin.kafka.restore import Restored
from tocsin.operations.sole_owner import SoleOwner
from tocsin.operations.widening.placement import Growth
from tocsin.operations.widening.rerouting import Rerouting
from tocsin.runner.app import App
from tocsin.runner.commits import COMMIT_SECONDS
from tocsin.runner.partition import Partition
from tocsin.runner.relay import connect_relay
from tocsin.runner.tables import Tables

log = logging.getLogger(__name__)


class Drain:
    def __init__(
        self, cluster: Cluster, owner: SoleOwner, app: App, destinations: Destinations, registry: Registry
    ) -> None:
        self._cluster, self._owner, self._app = cluster, owner, app
        self._partitions: dict[int, Partition] = {}
        self._added: dict[Slot, int] = {}
        self._reports = Every(30)
        connect_relay(cluster, app, destinations)
        with ExitStack() as stack:
            self._tables = stack.enter_context(closing(Tables(cluster, app, registry, owner.keep)))
            self._consumer = stack.enter_context(closing(cluster.clients.reader(app.names.app)))
            self._dispatcher = Dispatcher(destinations, cluster, app.plan, app.rules.allowed)
            stack.callback(self._dispatcher.close, 1.0)
            self.close = stack.pop_all().close

    def run(
        self, restored: Mapping[int, Restored], added: Mapping[Slot, int], growths: Mapping[str, Growth], settle: float
    ) -> dict[Slot, int]:
        """`added` are the offsets of the inputs' new partitions. Gives where those have got to."""
        for number, found in restored.items():
            self._partitions[number] = partition = Partition(self._app, number, found)
            for _ in partition.load(found.records):
                self._owner.keep()
        self._added = dict(added)
        shuffle = self._app.names.shuffle
        positions = {(t, p.number): n for p in self._partitions.values() for t, n in p.offsets.items() if t != shuffle}
        widths = {name: topic.partitions for name, topic in self._app.topics.inputs.items()}
        self._follow(Rerouting(self._cluster, self._consumer, positions | self._added, widths, growths), settle)
        self._finish()
        return self._added

    def _follow(self, source: Rerouting, settle: float) -> None:
        """A producer goes on with the old count until it next refreshes its metadata."""
        commits = Every(COMMIT_SECONDS)
        while True:
            looked_at, now = time.monotonic(), wall()
            nothing_open = source.look_for_more()
            while not source.at_the_end:
                self._take(source)
                if commits.due():
                    self._round("reading the input")
            if nothing_open:
                self._look(now, finishing=False)
            self._round(f"running the app until no producer has used the old partition count for {settle:g} s")
            if not settle or looked_at > source.straggler_at + settle:
                return
            time.sleep(0.2)

    def _take(self, source: Rerouting) -> None:
        self._tables.follow(self._partitions)
        patiently(self._app.rules.log.catch_up)
        for (topic, number), messages in source.next_slice().items():
            self._partitions[number].take(topic, messages, wall())
        for slot, offset in source.positions.items():
            if slot in self._added:
                self._added[slot] = offset
            else:
                self._partitions[slot[1]].offsets[slot[0]] = offset

    def _finish(self) -> None:
        partitions, quiet = self._partitions.values(), 0
        for partition in partitions:
            partition.more_may_come = False
            for name, source in partition.engine.sources.items():
                if source.held:
                    partition.journal.decide(Tick("advance", name, source.latest_held))
        # Word that a sender rests takes two rounds to get through each shuffle.
        while quiet <= 2 * len(self._partitions[0].engine.shuffle.merges):
            self._look(wall(), finishing=True)
            shuffled = self._app.summary.shuffled
            self._round("waiting for the last deliveries")
            under_way = any(
                p.rows_wait or p.is_urgent or p.engine.outputs.files or p.ledger.waiting for p in partitions
            )
            quiet = 0 if under_way or self._app.summary.shuffled > shuffled else quiet + 1
            time.sleep(0.1 if under_way else 0)
        self._dispatcher.pause(10)
        self._commit()

    def _look(self, now: int, finishing: bool) -> None:
        for partition in self._partitions.values():
            partition.look({(t, partition.number): n for t, n in partition.offsets.items()}, now, finishing)

    def _round(self, doing: str) -> None:
        if self._reports.due():
            log.info("%s", doing)
        self._dispatcher.check()
        for partition in self._partitions.values():
            partition.follow_rules()
        until = time.monotonic() + self._owner.lease_seconds
        self._commit()
        self._dispatcher.allow((partition.ledger for partition in self._partitions.values()), until)
        shuffle = self._app.names.shuffle
        starts = {(shuffle, p.number): p.offsets[shuffle] for p in self._partitions.values() if shuffle in p.offsets}
        for messages in read_to(self._consumer, starts, patiently(lambda: self._cluster.ends(starts))):
            for (_, number), run in groupby(messages, slot_of):
                self._partitions[number].take(shuffle, list(run), wall())

    def _commit(self) -> None:
        """The new partitions have no checkpoints yet, so the group keeps their offsets."""
        partitions = self._partitions.values()
        writes = [batch for partition in partitions for batch in partition.prepare()]
        offsets = [offset for partition in partitions for offset in partition.group_offsets()]
        ends = self._owner.commit(writes, offsets + [TopicPartition(*slot, n) for slot, n in self._added.items()])
        for partition in partitions:
            partition.committed(ends)
