"""Tries what a worker will need, for `tocsin doctor`. It writes nothing to Kafka and sends no notice."""

import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from confluent_kafka import KafkaException, TopicCollection

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.delivery.outbox.removed_sinks import sinks_of, use_of_sinks
from tocsin.delivery.policy.routes import Routes
from tocsin.delivery.sending.destinations import Destinations
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.changelog.position import AppPosition
from tocsin.kafka.client.clients import Clients, describe
from tocsin.kafka.client.cluster import Topic, with_retries
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.reading import newest
from tocsin.kafka.client.transactions import Aborted, Transactions
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.kafka.inputs.formats import Registry, open_format
from tocsin.kafka.inputs.keys import is_text
from tocsin.kafka.inputs.partitioning import require_same_partitioning
from tocsin.kafka.inputs.tombstones import with_tombstones
from tocsin.kafka.logs.deployments import DeploymentLog, deployments_of
from tocsin.kafka.logs.rules import whole_rule_log
from tocsin.kafka.logs.silences import SilenceLog
from tocsin.kafka.topics.app_topics import (
    RESET_OFFSETS,
    AppTopics,
    Names,
    existing_topics,
    find_inputs,
    grow_own_topics,
    prepare_topics,
)
from tocsin.kafka.topics.settings import Gravity, in_words, table_faults
from tocsin.language.model.encodings import Encodings
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.operations.dry_run import DryRunCluster
from tocsin.operations.sole_owner import ROOM
from tocsin.plugin import Reject, Retry
from tocsin.runner.watchdog.watchdog import check_watch_settings

_SAMPLE = 100
_SECONDS_FOR_SCHEMAS = 15

Level = Literal["ok", "warning", "failed"]
Verdicts = Iterator[tuple[Level, str]]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str


def examine(subject: str, check: Callable[[], Verdicts]) -> Iterator[Finding]:
    """Runs one check and yields its findings. An error that a worker could meet becomes a finding that has failed."""
    try:
        for level, text in check():
            yield Finding(level, subject, text)
    except KafkaException as error:
        yield Finding("failed", subject, describe(error))
    except (RunError, UsageError, Aborted, Retry, Reject, OSError, ValueError) as error:
        yield Finding("failed", subject, str(error))


@dataclass(repr=False)
class KafkaDoctor:
    """This makes the checks that need Kafka. They block, and run in the order of `findings`."""

    _plan: Plan
    _names: Names
    _clients: Clients
    _registry: Registry
    _sinks: Collection[str]
    """The settings define these names of sinks, earlier ones included."""
    _stops_on_input_change: bool
    _routes: Routes = field(default_factory=Routes.none)
    _inputs: dict[str, Topic] = field(default_factory=dict, init=False)

    def findings(self) -> Iterator[Finding]:
        [connection] = examine("brokers", self._connect)
        yield connection
        if connection.level == "failed":
            return
        yield from examine("inputs", self._find_inputs)
        yield from examine("tables", self._tables)
        for source in self._plan.sources:
            if source.topic in self._inputs:
                topic = self._inputs[source.topic]
                yield from examine(f"topic {topic.name}", partial(self._times, topic))
                yield from examine(f"stream {source.name}", partial(self._records, source, topic))
        for output in self._plan.outputs.values():
            yield from examine(f"topic {output.topic}", partial(self._formats, output.topic, output.format))
        if self._inputs:
            yield from examine("own topics", self._own_topics)
            yield from examine("replicas", self._replicas)
        yield from examine("group", self._group)
        yield from examine("transactions", self._transactions)
        yield from examine("state", self._state)
        yield from examine("logs", self._logs)
        yield from examine("earlier sinks", self._earlier_sinks)

    def _connect(self) -> Verdicts:
        self._cluster = DryRunCluster(self._clients)
        protocol = str(self._clients.properties.get("security.protocol", "plaintext")).upper()
        yield "ok", f"{self._cluster.brokers} at {self._clients.brokers}, over {protocol}"

    def _find_inputs(self) -> Verdicts:
        deployed = deployments_of(self._cluster, self._names)
        inputs = find_inputs(self._cluster, self._plan, placed_by=deployed.counts)
        table_topics = {table.topic for table in self._plan.tables.values() if table.topic}
        for name in (*inputs, *existing_topics(self._cluster, table_topics)):
            self._require_rights(name, "READ")
        require_same_partitioning(self._cluster, self._names.app, self._plan, inputs, deployed)
        self._inputs = inputs
        yield "ok", ", ".join(f"{name} has {topic.partitions} partitions" for name, topic in inputs.items())

    def _tables(self) -> Verdicts:
        yield from (("warning", text) for text in in_words(table_faults(self._cluster, self._plan)))

    def _times(self, topic: Topic) -> Verdicts:
        config = with_retries(lambda: self._cluster.settings([topic.name])).get(topic.name)
        if (stamp := config and config.values.get("message.timestamp.type")) is None:
            yield "warning", "who stamps its times is unknown, since the cluster won't tell that setting"
        elif stamp == "LogAppendTime":
            yield "ok", "the broker stamps its times"
        else:
            advice = "one with a fast clock can mislead a worker that lags. Set message.timestamp.type=LogAppendTime"
            yield "warning", f"producers stamp its times, so {advice}"

    def _formats(self, topic: str, formats: Encodings) -> Verdicts:
        for encoding, is_key in ((formats.value, False), (formats.key, True)):
            if encoding and (answered := open_format(encoding, topic, self._registry, is_key).probe()):
                yield "ok", answered

    def _records(self, source: Source, topic: Topic) -> Verdicts:
        yield from self._formats(topic.name, source.format)
        summary = Summary(logs=False)
        decoder = SourceDecoder(source, self._registry, summary)
        messages = with_retries(lambda: newest(self._cluster, self._names.app, topic, _SAMPLE))
        deadline = time.monotonic() + _SECONDS_FOR_SCHEMAS
        while not decoder.ready(messages):
            if time.monotonic() > deadline:
                raise RunError("the schemas of its newest records can't be fetched")
        if not (arrived := Arrived(with_tombstones(Messages.of(messages)), wall())).messages:
            yield "ok", "it has no records to try yet"
        elif refused := decoder.decode(arrived)[1]:
            count, total = len(refused), len(arrived.messages)
            level: Level = "failed" if count == total else "warning"
            yield level, f"{count:,} of its {total:,} newest records would be refused: {refused[min(refused)]}"
        elif not summary.unreadable:
            yield "ok", f"its {len(arrived.messages):,} newest records fit"
        keys = arrived.messages.keys.present() if source.format.key and source.format.key.format.only_keys else ()
        if keys and all(len(key) in (4, 8) and is_text(key) for key in keys):
            yield "warning", "its newest keys are all text, which KEY FORMAT reads as other numbers: leave it out"
        for watch in summary.unreadable:
            yield "failed" if watch in summary.misdeclared else "warning", f"among its newest records, {watch}"

    def _own_topics(self) -> Verdicts:
        cluster = self._cluster
        topics = prepare_topics(cluster, self._names, self._plan, self._inputs)
        existing = [name for name in topics.written if name not in cluster.to_create]
        for name in existing:
            if name == self._names.shuffle:
                self._require_rights(name, "DELETE")
            self._require_rights(name, "WRITE", *(["READ"] if name in self._names.own else []))
        yield from self._room_to_grow(topics)
        grave = [fault for fault in topics.faults if fault.gravity >= Gravity.LOSSY and not fault.mended]
        yield from (("failed", text) for text in in_words(grave))
        yield from (("warning", text) for text in in_words(fault for fault in topics.faults if fault not in grave))
        if existing:
            sound = "rights" if topics.faults else "settings and rights"
            yield "ok", f"{len(existing)} are there, with the {sound} that they need"
        if cluster.to_create:
            yield "ok", f"{len(cluster.to_create)} can be created; the rights to read and write them show only then"

    def _room_to_grow(self, topics: AppTopics) -> Verdicts:
        """Checks that the app's own topics could gain partitions. The cluster only says whether it would add them."""
        needed = max(topics.partitions, *(topic.partitions for topic in self._inputs.values()))
        if topics.narrower_than(needed):
            if refusal := grow_own_topics(self._cluster, topics, needed):
                yield "failed", refusal
        elif self._names.state not in self._cluster.to_create and grow_own_topics(self._cluster, topics, needed + 1):
            lack = f"without Alter on the topics with the prefix {self._names.app}., the state can't follow an input"
            yield "warning", f"{lack} that gains partitions, and one worker would then have to run the whole app"

    def _replicas(self) -> Verdicts:
        cluster = self._cluster
        own = {*with_retries(lambda: cluster.topics(self._names.own)), *(cluster.to_create.keys() & self._names.own)}
        found = with_retries(lambda: cluster.replication(own))
        if behind := sorted(name for name, each in found.items() if each.in_sync < each.replicas):
            yield "warning", f"some replicas of {', '.join(behind)} are down or behind"
        if (least := min((each.replicas for each in found.values()), default=0)) == 1:
            yield "warning", "state or alerts have only one replica, and would be lost with its broker"
        elif least > 1:
            yield "ok", f"each of the app's topics has at least {least}"

    def _group(self) -> Verdicts:
        app = self._names.app
        with self._cluster.asking() as admin:
            answers = admin.describe_consumer_groups([app], include_authorized_operations=True, request_timeout=10)
            group = answers[app].result()
        _require(f"the group {app}", group.authorized_operations, ["READ"])
        yield "ok", f"{app} has {len(group.members)} workers"

    def _transactions(self) -> Verdicts:
        Transactions(self._clients, f"{self._names.app}.{uuid.uuid4().hex}", ROOM).connect()
        yield "ok", f"ids that start with {self._names.app}. may write"

    def _state(self) -> Verdicts:
        if not with_retries(lambda: self._cluster.topics([self._names.plans])):
            yield "ok", "none: this will be the app's first start"
            return
        position = AppPosition(self._cluster, self._names)
        for trouble in position.troubles:
            if self._stops_on_input_change:
                yield "failed", f"{trouble}. To go on, {RESET_OFFSETS}"
            else:
                yield "warning", f"{trouble}. A worker will go on past that, with its state"
        yield from (("warning", change) for change in position.rescaling)
        if not position.troubles:
            is_same = position.deployments.text == self._plan.text
            edit = "this plan" if is_same else "another plan, which this one replaces"
            yield "ok", f"it is that of {edit}, and {sum(place.lag for place in position.places):,} offsets behind"

    def _logs(self) -> Verdicts:
        cluster, names = self._cluster, self._names
        there = with_retries(lambda: cluster.topics([names.state, names.plans, names.silences]))
        for name, log in ((names.plans, DeploymentLog(cluster, names)), (names.silences, SilenceLog(cluster, names))):
            if name in there and with_retries(log.catch_up) and log.loss:
                yield "warning", log.loss
        # The state comes first, or a change that is made meanwhile would seem to be missing.
        saved = last_checkpoints(cluster, names.app, there[names.state]) if names.state in there else {}
        if changes := whole_rule_log(cluster, names, saved.values()).changes:
            yield "ok", f"all {len(changes):,} changes in {names.rules} are there"

    def _earlier_sinks(self) -> Verdicts:
        """Tells of the sinks that the app has used, and that none of this plan's rules does."""
        cluster, names = self._cluster, self._names
        if len(with_retries(lambda: cluster.topics([names.plans, names.rules]))) < 2:
            return
        named = sinks_of(self._plan.rules)
        routed = self._routes.reachable(sink for sink in named if sink in self._routes)
        current = named | routed | _predefined_sinks(self._plan)
        deployed = with_retries(DeploymentLog(cluster, names).catch_up)
        for sink, use in sorted(use_of_sinks(cluster, deployed, self._plan, current).items()):
            if sink in self._sinks:
                yield "ok", f"{sink} is still needed ({use})" if use else f"nothing is left to send to {sink}"
            elif use:
                yield "failed", use.refusal(sink)

    def _require_rights(self, name: str, *needed: str) -> None:
        with self._cluster.asking() as admin:
            answers = admin.describe_topics(TopicCollection([name]), include_authorized_operations=True)
            _require(f"the topic {name}", answers[name].result().authorized_operations, needed)


def _predefined_sinks(plan: Plan) -> set[str]:
    return {sink_type.name for sink_type in plan.catalog.sinks.values() if sink_type.predefined}


def _require(subject: str, granted: list[Any] | None, needed: Iterable[str]) -> None:
    """Raises RunError if a needed right is not granted. It passes if the broker doesn't tell what is granted."""
    if granted and (lacking := set(needed) - {operation.name for operation in granted}):
        raise RunError(f"{subject} needs an ACL for {' and '.join(sorted(lacking))}")


def examine_watchdog(destinations: Destinations, notify: str | None, heartbeat: str | None) -> Iterator[Finding]:
    def settings() -> Verdicts:
        check_watch_settings(destinations, notify, heartbeat)
        yield "ok", f"its troubles go to {notify or 'no sink'}, and it pings {'a' if heartbeat else 'no'} heartbeat"

    return examine("watchdog", settings)


def examine_destinations(plan: Plan, destinations: Destinations) -> Iterator[Finding]:
    """Connects the plan's actions, writes and removes a file in the dump store, and probes each sink."""

    def store() -> Verdicts:
        name = f".doctor-{uuid.uuid4().hex}"
        destinations.store.put(name, b"")
        destinations.store.put(name, None)
        yield "ok", f"a file was written to {destinations.address('')} and removed"

    def actions() -> Verdicts:
        destinations.connect_all(plan)
        yield "ok", "each has its destination"

    def sink(name: str) -> Verdicts:
        outcome = destinations.sink(name).probe() or "its settings are right"
        trial = "shows where it sends an alert" if name in destinations.routes else "sends it a notice"
        yield "ok", f"{outcome}; tocsin sinks test {name} {trial}"

    yield from examine("actions", actions)
    yield from examine("dump store", store)
    for name in sorted(destinations.sinks.keys() - _predefined_sinks(plan)):
        yield from examine(f"sink {name}", partial(sink, name))
