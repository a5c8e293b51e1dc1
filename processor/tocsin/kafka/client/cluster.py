"""Questions to the cluster about topics and offsets."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from tocsin.common.errors import RunError, Unreachable
from tocsin.kafka.client.clients import SESSION_TIMEOUT_MS, Clients, describe
from tocsin.kafka.client.group_members import AskingProcess, Member, ask_for_members
from tocsin.kafka.client.library_log import log_filter
from tocsin.kafka.client.outages import Outages
from tocsin.kafka.client.stalls import PartitionId as PartitionId
from tocsin.kafka.client.stalls import Patience, Reader
from tocsin.kafka.client.writing import Writer
from tocsin.kafka.topics.creation import negotiate

T = TypeVar("T")

_TIMEOUT = 5.0
_PATIENCE = 30.0
DENIED = frozenset(
    {
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
)
REFUSED = DENIED | {
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError.UNKNOWN,
    KafkaError._UNSUPPORTED_FEATURE,
}
"""How ACLs, policies and managed services turn a request down. Asking again won't help."""
_UNANSWERED = {KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT, KafkaError.NOT_CONTROLLER}


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: int

    @property
    def tps(self) -> list[PartitionId]:
        return [(self.name, partition) for partition in range(self.partitions)]


@dataclass(frozen=True)
class TopicConfig:
    values: dict[str, str]
    overridden: frozenset[str] = frozenset()
    """The settings that were given to this topic, and don't come from the broker's defaults."""


@dataclass(frozen=True)
class Replication:
    """Each number is the least among a topic's partitions."""

    replicas: int
    in_sync: int


class Cluster:
    """A question raises KafkaException if it gets no answer in a few seconds."""

    validate_only = False
    """Whether changes to topics are only tried out."""

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self.outages = Outages()
        self._patience = Patience()
        self._asking_process: AskingProcess | None = None
        self._group_readers: dict[str, Consumer] = {}
        self._admin, self._connected_at = clients.admin(), time.monotonic()
        self.brokers = self._count_brokers()
        """Those that are up."""

    @cached_property
    def known_brokers(self) -> int:
        """It includes those that are down, if they hold a replica."""
        cluster = with_retries(lambda: self._admin.list_topics(timeout=_TIMEOUT))
        partitions = (partition for topic in cluster.topics.values() for partition in topic.partitions.values())
        return len(set(cluster.brokers).union(*(partition.replicas for partition in partitions)))

    def _count_brokers(self) -> int:
        deadline, wait = time.monotonic() + 2 * _TIMEOUT, 1.0
        while True:
            try:
                return len(self._admin.list_topics(timeout=wait).brokers)
            except KafkaException as error:
                self._admin.poll(0)
                if self.clients.refused or (wait := min(2 * wait, deadline - time.monotonic())) <= 0:
                    reason = log_filter.last_failure or describe(error)
                    hint = "; is security.protocol that of this listener?" if "closed by peer" in reason else ""
                    raise RunError(f"can't reach Kafka at {self.clients.brokers}: {reason}{hint}") from None

    def reader(self, group: str, topics: Iterable[str], **required: Any) -> Reader:
        """One that raises Stale."""
        reader = self.clients.reader(group, **required)
        reader.watch(self.readable_ends, self._patience)
        self.look_up(reader, topics)
        return reader

    def look_up(self, reader: Consumer, topics: Iterable[str]) -> None:
        """A reader that had yet to look these up would take a second over an assignment."""
        with suppress(KafkaException):
            for topic in topics:
                reader.list_topics(topic, _TIMEOUT)

    def topic_names(self) -> list[str]:
        with self.asking() as admin:
            return sorted(admin.list_topics(timeout=_TIMEOUT).topics)

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        found = {}
        with self.asking() as admin:
            answers = admin.describe_topics(TopicCollection(list(set(names))), request_timeout=_TIMEOUT)
            for name, answer in answers.items():
                try:
                    described = answer.result()
                    found[name] = Topic(name, str(described.topic_id), len(described.partitions))
                except KafkaException as error:
                    if error.args[0].code() in DENIED:
                        raise RunError(f"the topic {name} needs an ACL: {describe(error)}") from None
                    if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                        raise
        return found

    def ensure(self, wanted: Mapping[str, tuple[int, dict[str, str]]]) -> dict[str, Topic]:
        """Creates the missing ones, each with its partition count, and as many of its settings as are allowed."""
        existing = with_retries(lambda: self.topics(wanted))
        self._create([self.request_for(name, *wanted[name]) for name in wanted if name not in existing])

        def once_known() -> dict[str, Topic]:
            topics = self.topics(wanted)
            if len(topics) < len(wanted):
                raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
            self.ends(tp for topic in topics.values() for tp in topic.tps)  # Waits for leaders.
            return topics

        return with_retries(once_known)

    def request_for(self, name: str, partitions: int, config: Mapping[str, str]) -> NewTopic:
        """The one that a missing topic would be created with."""

        def validate(request: NewTopic) -> KafkaError | None:
            error = self._admin.create_topics([request], validate_only=True)[name].exception()
            return error.args[0] if error else None

        return negotiate(validate, name, partitions, config)

    def _create(self, requests: list[NewTopic]) -> None:
        answers = self._admin.create_topics(requests, validate_only=self.validate_only) if requests else {}
        for name, answer in answers.items():
            try:
                answer.result()
            except KafkaException as error:
                if (code := error.args[0].code()) != KafkaError.TOPIC_ALREADY_EXISTS:
                    kind = Unreachable if code in _UNANSWERED else RunError
                    raise kind(f"can't create the topic {name}: {describe(error)}") from None

    def widen(self, names: Iterable[str], partitions: int) -> None:
        """Those of them that exist and have fewer."""
        narrow = [t.name for t in with_retries(lambda: self.topics(names)).values() if t.partitions < partitions]
        requests = [NewPartitions(name, partitions) for name in narrow]
        options = {"validate_only": self.validate_only, "request_timeout": 2 * _TIMEOUT}
        answers = self._admin.create_partitions(requests, **options) if narrow else {}
        for name, answer in answers.items():
            try:
                answer.result()
            except KafkaException as error:
                # Another worker may have been first. Some clusters give the same answer for too many partitions.
                if error.args[0].code() != KafkaError.INVALID_PARTITIONS or not self._has_grown(name, partitions):
                    raise RunError(f"can't add partitions to {name}: {describe(error)}") from None
        if not self.validate_only:
            with_retries(
                lambda: self.ends((name, n) for name in narrow for n in range(partitions))
            )  # Waits for leaders.

    def _has_grown(self, name: str, partitions: int) -> bool:
        """It waits a moment, since a broker's own view of the count may lag behind the controller's."""
        deadline = time.monotonic() + 2
        while not any(topic.partitions >= partitions for topic in with_retries(lambda: self.topics([name])).values()):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def settings(self, names: Iterable[str]) -> dict[str, TopicConfig]:
        """A topic is left out if the cluster refuses to tell its settings."""
        resources, found = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)], {}
        with self.asking() as admin:
            answers = admin.describe_configs(resources, request_timeout=_TIMEOUT) if resources else {}
            for resource, answer in answers.items():
                if (error := answer.exception()) is None or error.args[0].code() not in REFUSED:
                    entries = [entry for entry in answer.result().values() if entry.value is not None]
                    own = [entry.name for entry in entries if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value]
                    found[resource.name] = TopicConfig({entry.name: entry.value for entry in entries}, frozenset(own))
        return found

    def alter(self, topic: str, setting: str, value: str) -> str | None:
        """Changes one setting, or says why that failed."""
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        options = {"validate_only": self.validate_only, "request_timeout": _TIMEOUT}
        try:
            self._admin.incremental_alter_configs([resource], **options)[resource].result()
        except KafkaException as error:
            denied = error.args[0].code() in DENIED
            return "it has no ACL for AlterConfigs" if denied else f"the cluster answers: {describe(error)}"
        return None

    def replication(self, names: Iterable[str]) -> dict[str, Replication]:
        with self.asking() as admin:
            answers = admin.describe_topics(TopicCollection(list(set(names))), request_timeout=_TIMEOUT)
            found = {name: answer.result().partitions for name, answer in answers.items()}
        return {
            name: Replication(min(len(p.replicas) for p in partitions), min(len(p.isr) for p in partitions))
            for name, partitions in found.items()
        }

    def starts(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        return self._offsets(tps, OffsetSpec.earliest())

    def ends(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Past open transactions too, which a consumer's own watermarks are not."""
        return self._offsets(tps, OffsetSpec.latest())

    def readable_ends(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Up to the first open transaction."""
        return self._offsets(tps, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def offsets_at(self, tps: Iterable[PartitionId], milliseconds: int) -> dict[PartitionId, int]:
        """-1 where no record is that late."""
        return self._offsets(tps, OffsetSpec.for_timestamp(milliseconds))

    def append(self, topic: str, *values: bytes) -> None:
        """To a topic of one partition, outside any transaction."""
        try:
            writer = Writer(self.clients, topic)
            for value in values:
                writer.write(value, unique_key(), partition=0)
        except KafkaException as error:
            kind = RunError if error.args[0].code() in DENIED | {KafkaError.MSG_SIZE_TOO_LARGE} else Unreachable
            raise kind(f"can't write to {topic}: {describe(error)}") from None

    def delete_before(self, offsets: Mapping[PartitionId, int]) -> None:
        with self.asking() as admin:
            asked = [TopicPartition(*tp, offset) for tp, offset in offsets.items()]
            for answer in admin.delete_records(asked, request_timeout=_TIMEOUT).values():
                answer.result()

    def committed(self, group: str, tps: Iterable[PartitionId]) -> dict[PartitionId, TopicPartition]:
        """The group's offsets, where it has them. It waits while a commit of them is open."""
        if not (asked := [TopicPartition(*tp) for tp in tps]):
            return {}
        # Not the admin client, which crashes the process if the coordinator has just moved (librdkafka issue 5040).
        reader = self._group_readers.pop(group) if group in self._group_readers else self.clients.reader(group)
        try:
            reader.poll(0)  # Or its log events would pile up.
            offsets = reader.committed(asked, _TIMEOUT)
        except KafkaException:
            reader.close()
            raise
        self._group_readers[group] = reader
        for offset in offsets:
            if offset.error:
                raise KafkaException(offset.error)
        return {(offset.topic, offset.partition): offset for offset in offsets if offset.offset >= 0}

    def members(self, group: str) -> list[Member]:
        if self._asking_process:
            return self._asking_process.members(group)
        with self.asking() as admin:
            return ask_for_members(admin, group)

    def ask_for_members_apart(self) -> None:
        """From now on that question can't crash this process. It costs another process, so only workers want it."""
        self._asking_process = AskingProcess(self.clients)

    def members_that_stay(self, group: str) -> list[Member]:
        """A worker that has a name, or was killed, stays in its group for a session. This waits that out."""
        deadline = time.monotonic() + self.clients.number("session.timeout.ms", SESSION_TIMEOUT_MS) / 1000 + 2
        while (members := with_retries(lambda: self.members(group))) and time.monotonic() < deadline:
            time.sleep(0.2)
        return members

    @contextmanager
    def asking(self) -> Iterator[AdminClient]:
        admin = self._admin
        admin.poll(0)  # Or its log events would pile up.
        try:
            with self.outages.watching():
                yield admin
        except KafkaException:
            # It would go on asking a leader or coordinator that it has cached, long after that one has gone.
            if time.monotonic() > self._connected_at + 1:
                self._admin, self._connected_at = self.clients.admin(), time.monotonic()
            raise

    def _offsets(
        self, tps: Iterable[PartitionId], spec: Any, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED
    ) -> dict[PartitionId, int]:
        if not (request := {TopicPartition(*tp): spec for tp in tps}):
            return {}
        with self.asking() as admin:
            answers = admin.list_offsets(request, isolation_level=isolation, request_timeout=_TIMEOUT)
            offsets = {(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}
            # If a leader doesn't answer, librdkafka reports success and leaves the offset unset.
            for topic, number in (tp for tp, offset in offsets.items() if offset == OFFSET_INVALID):
                reason = f"the leader of {topic} partition {number} didn't answer"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, reason))
            return offsets


def unique_key() -> bytes:
    """For a record of a log, so that it survives where only a compacted topic is kept for good."""
    return uuid.uuid4().hex.encode()


def with_retries(ask: Callable[[], T]) -> T:
    """Repeats a question while leaders change or a new topic becomes known."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return ask()
        except KafkaException as error:
            if error.args[0].code() in DENIED:
                raise RunError(f"Kafka: {describe(error)}") from None
            if time.monotonic() > deadline:
                raise Unreachable(f"Kafka: {describe(error)}") from None
            time.sleep(0.05)
