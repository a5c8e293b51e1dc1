"""Runs a plan inside a host, such as a Faust app, which shares out the partitions and hands over their records."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from threading import Event

from confluent_kafka import KafkaException, Message

from tocsin.delivery.destinations import Destinations
from tocsin.delivery.dispatcher import Dispatcher
from tocsin.errors import RunError, UsageError
from tocsin.files.tables import Held
from tocsin.kafka.clients import describe
from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.deployments import Beginning, Deployment
from tocsin.kafka.formats import Registry
from tocsin.kafka.partitioning import require_same_partitioning
from tocsin.kafka.restore import Restorer
from tocsin.kafka.topics import Names, find_inputs, prepare_topics
from tocsin.kafka.transactions import Aborted, Transactions
from tocsin.kafka.watching import Stale
from tocsin.language.plan import Plan
from tocsin.runner.app import App
from tocsin.runner.commits import COMMIT_SECONDS, COMMIT_WEIGHT
from tocsin.runner.hosted_inputs import HostedInputs, Inbox
from tocsin.runner.hosted_relay import RELAY, Relay
from tocsin.runner.pace import Every
from tocsin.runner.partition import Partition
from tocsin.runner.stored_rules import StoredRules
from tocsin.summary import Summary

log = logging.getLogger(__name__)

_LEASE_SECONDS = 5.0
_SECONDS_TO_END_A_DELIVERY = 2.0


def require_hostable(plan: Plan) -> None:
    instead = "Run this plan with tocsin run"
    if plan.shuffles:
        raise UsageError(
            "the plan moves records between partitions (as PARTITION BY or a GROUP BY without the key does), and "
            f"inside Faust each partition runs alone. {instead}"
        )
    for name, table in plan.tables.items():
        if table.topic:
            raise UsageError(
                f"the table {name} comes from a topic, all of which every worker needs, and Faust gives each "
                f"worker a part. {instead}, or give the table a FILE"
            )
    for flow in plan.flows_for(plan.outputs):
        if len(topics := {source.topic for source in flow.sources if source.topic}) > 1:
            raise UsageError(
                f"the topics {' and '.join(sorted(topics))} are computed together, and Faust doesn't keep two "
                f"topics in step. {instead}"
            )


@dataclass(frozen=True)
class Options:
    beginning: Beginning
    registry: Registry
    stored_actions: list[str]
    read_committed: bool
    """Whether the host reads that way."""


class Hosted:
    """Each partition commits under a transactional id of its own, so its next owner fences the last."""

    def __init__(
        self, plan: Plan, tables: Held, cluster: Cluster, destinations: Destinations, options: Options
    ) -> None:
        names = Names(destinations.app)
        self._cluster = cluster
        patiently(lambda: self._require_no_workers(names))
        inputs = find_inputs(cluster, plan)
        require_same_partitioning(cluster, names.app, plan, inputs)
        topics = prepare_topics(cluster, names, plan, inputs)
        rules = StoredRules(cluster, names, plan, options.stored_actions)
        self._app = app = App(plan, tables, topics, Summary(), options.registry, rules)
        sinks = sorted(destinations.sinks)
        self._starts = Deployment(
            cluster, topics, plan.text, app.fingerprint, None, options.beginning, rules.allowed, sinks
        ).starts
        self._leading = max(sorted(inputs), key=lambda name: inputs[name].partitions)
        destinations.provide(RELAY, Relay(cluster, topics))
        self._dispatcher = Dispatcher(destinations, cluster, plan, rules.allowed)
        self._inbox = Inbox()
        self._inputs = HostedInputs(cluster, app, options.read_committed)
        with closing(cluster.clients.reader(names.app)) as outsider:
            self._group = outsider.consumer_group_metadata()
        self._assigned: frozenset[int] | None = None
        """None during a rebalance."""
        self._resting, self._stop = Event(), Event()
        self._partitions: dict[int, Partition] = {}
        self._transactions: dict[int, Transactions] = {}
        self._lease = self._committed_at = self._took = 0.0
        self._checks, self._complaints = Every(5), Every(10)

    def offer(self, message: Message) -> None:
        """This and the next three are for the host's threads."""
        self._inbox.put(message)

    def assign(self, slots: Sequence[Slot]) -> None:
        """Whoever has partition N of the widest input runs partition N of all."""
        self._assigned = frozenset(number for topic, number in slots if topic == self._leading)

    def hand_over(self, patience: float) -> None:
        """Without this last commit nothing is lost, but the next owner repeats deliveries."""
        self._assigned = None
        self._resting.clear()
        self._resting.wait(patience)

    def stop(self) -> None:
        self._stop.set()

    def run(self) -> None:
        began = time.monotonic()
        with ExitStack() as ending:
            ending.callback(self._inputs.close)
            ending.callback(self._dispatcher.close, 1.0)
            while not self._stop.is_set():
                self._step(self._assigned)
            self._step(None)
        self._app.summary.seconds = time.monotonic() - began
        log.info("%s: %s", self._app.names.app, self._app.summary)

    def _step(self, assigned: frozenset[int] | None) -> None:
        self._dispatcher.check()
        try:
            if assigned is None:
                self._rest()
                return
            for number in self._transactions.keys() - assigned:
                self._drop(number)
            if missing := sorted(assigned - self._partitions.keys()):
                self._restore(missing, assigned)
            if self._checks.due():
                self._require_no_workers(self._app.names)
            self._inputs.read(self._partitions, self._inbox.take(0 if self._inputs.behind else 0.05))
            if self._commit_is_due():
                self._commit()
        except (Aborted, Stale, KafkaException) as error:
            if self._complaints.due():
                reason = describe(error) if isinstance(error, KafkaException) else error
                log.warning("waiting for Kafka: %s (%s)", reason, self._cluster.clients.last_words)
            self._stop.wait(0.1)

    def _rest(self) -> None:
        self._dispatcher.pause(_SECONDS_TO_END_A_DELIVERY)
        self._lease = 0.0
        if any(partition.has_changes for partition in self._partitions.values()):
            self._commit(deliver=False)
        self._resting.set()
        self._stop.wait(0.05)

    def _restore(self, numbers: list[int], assigned: frozenset[int]) -> None:
        topics = self._app.topics
        for number in numbers:
            identity = f"{topics.names.app}.partition-{number}"
            self._transactions[number] = Transactions(self._cluster.clients, identity, min(topics.room.values()))
            self._transactions[number].connect()
        with closing(Restorer(self._cluster, topics, self._starts)) as restorer:
            steps = restorer.restore(numbers)
            try:
                while self._assigned == assigned and not self._stop.is_set():
                    next(steps)
                    if self._complaints.due():
                        restorer.report(numbers)
                return
            except StopIteration as done:
                found = done.value
        self._app.rules.log.catch_up()
        for number, restored in found.items():
            partition = Partition(self._app, number, restored)
            for _ in partition.load(restored.records):
                pass
            partition.ledger.changed = True  # So that a commit proves it ours before anything is delivered.
            self._partitions[number] = partition
        log.info("running partitions %s of %s", sorted(self._partitions), topics.names.app)

    def _commit_is_due(self) -> bool:
        partitions, waited = self._partitions.values(), time.monotonic() - self._committed_at
        if self._lease_is_short and any(partition.ledger.waiting for partition in partitions):
            return True
        if not any(partition.has_changes for partition in partitions):
            return False
        # Commits for the sake of a firing take at most a fifth of the time.
        urgent = waited > 4 * self._took and any(partition.is_urgent for partition in partitions)
        return urgent or waited >= COMMIT_SECONDS or sum(p.weight for p in partitions) >= COMMIT_WEIGHT

    @property
    def _lease_is_short(self) -> bool:
        return self._lease - time.monotonic() < _LEASE_SECONDS / 2

    def _commit(self, deliver: bool = True) -> None:
        """A lease covers all the partitions, so renewing it takes a commit of each."""
        began, renewing = time.monotonic(), deliver and self._lease_is_short
        self._app.topics.verify(self._cluster)
        for number, partition in list(self._partitions.items()):
            if renewing or partition.has_changes:
                try:
                    partition.committed(self._write(partition))
                except Aborted as error:
                    log.warning("a commit of partition %d failed (%s), so going back to the last one", number, error)
                    self._drop(number)
        if deliver:
            self._lease = began + _LEASE_SECONDS if renewing else self._lease
            self._dispatcher.allow((partition.ledger for partition in self._partitions.values()), self._lease)
        self._committed_at = time.monotonic()
        self._took = self._committed_at - began

    def _write(self, partition: Partition) -> Mapping[Slot, int]:
        for fired in partition.engine.outputs.firings:
            if fired.listed:
                fired.effects = [*fired.effects, (RELAY, None)]
        writes = partition.prepare()
        return self._transactions[partition.number].commit(writes, partition.group_offsets(), self._group)

    def _drop(self, number: int) -> None:
        self._partitions.pop(number, None)
        del self._transactions[number]
        self._dispatcher.withdraw()
        self._lease = 0.0

    def _require_no_workers(self, names: Names) -> None:
        """They are fenced by their group and we by our ids, so neither would keep the other out."""
        if self._cluster.members(names.app):
            raise RunError(f"the consumer group {names.app} is in use, perhaps by tocsin run: stop that first")
