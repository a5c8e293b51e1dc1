"""This module makes the requests about topics, offsets and groups, and retries them for callers that can wait."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import OFFSET_INVALID, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource, OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic

from tocsin.common.errors import RunError, Unreachable
from tocsin.kafka.client.clients import Clients, code_of, describe, timed_out
from tocsin.kafka.client.group_members import Member, MembersProcess, ask_for_members
from tocsin.kafka.client.library_log import log_filter
from tocsin.kafka.client.outages import Outages
from tocsin.kafka.client.stalls import PartitionId as PartitionId
from tocsin.kafka.client.stalls import Reader, StallTimeout
from tocsin.kafka.client.writing import Writer
from tocsin.kafka.topics.creation import negotiate

T = TypeVar("T")

_TIMEOUT = 5.0
_RETRY_SECONDS = 30.0
DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
"""These codes mean that an ACL is missing."""
_REFUSED = DENIED | {
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError.UNKNOWN,
    KafkaError._UNSUPPORTED_FEATURE,
}
"""ACLs, policies and managed services refuse a request with these codes, so a retry won't help."""
_UNANSWERED = {KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT, KafkaError.NOT_CONTROLLER}


@dataclass(frozen=True)
class Topic:
    """A topic as the cluster describes it. Its id changes if it is deleted and created again."""

    name: str
    id: str
    partitions: int

    @property
    def tps(self) -> list[PartitionId]:
        return [(self.name, partition) for partition in range(self.partitions)]


@dataclass(frozen=True)
class TopicConfig:
    """A topic's settings, as the cluster reports them."""

    values: dict[str, str]
    overridden: frozenset[str] = frozenset()
    """These settings were set on the topic itself, and don't come from the broker's defaults."""


@dataclass(frozen=True)
class Replication:
    """The smallest number of replicas, and of in-sync replicas, among a topic's partitions."""

    replicas: int
    in_sync: int


class Cluster:
    """A connection to one cluster, for admin requests and for creating readers.

    Every request blocks. Unless its docstring says otherwise, it raises KafkaException if no answer comes in a few
    seconds. A worker's loop catches that and goes on; callers that can wait wrap the request in `with_retries`.
    """

    validate_only = False
    """If this is set, the cluster only validates changes to topics, and makes none."""

    def __init__(self, clients: Clients) -> None:
        """Connects, and raises RunError if no broker answers."""
        self.clients = clients
        self.outages = Outages()
        self._stall_timeout = StallTimeout()
        self._members_process: MembersProcess | None = None
        self._group_readers: dict[str, Reader] = {}
        self._admin, self._connected_at = clients.admin(), time.monotonic()
        self.brokers = self._count_brokers()
        """This many brokers were up at the time of connecting."""

    @cached_property
    def known_brokers(self) -> int:
        """Counts the brokers, including those that are down but hold a replica."""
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
                wait = min(2 * wait, deadline - time.monotonic())
                if self.clients.refused or wait <= 0:
                    reason = log_filter.last_failure or describe(error)
                    # librdkafka has one code, _TRANSPORT, for a broker that is down and for one that hangs up. Only
                    # its words tell them apart, and they decide nothing but this hint.
                    hint = "; is security.protocol that of this listener?" if "closed by peer" in reason else ""
                    raise RunError(f"can't reach Kafka at {self.clients.brokers}: {reason}{hint}") from None

    def close(self) -> None:
        """Ends the admin client now, and not when the garbage collector comes. No request may follow."""
        del self._admin

    def reader(self, group: str, topics: Iterable[str], **required: Any) -> Reader:
        """Creates a reader for these topics, which raises Stale if it stalls."""
        reader = self.clients.reader(group, **required)
        reader.watch(self.readable_ends, self._stall_timeout)
        self.look_up(reader, topics)
        return reader

    def look_up(self, reader: Reader, topics: Iterable[str]) -> None:
        """Fetches the topics' metadata for a reader, and ignores a failure.

        Otherwise its first assignment takes a second, because librdkafka looks up unknown topics only that often:
        https://github.com/confluentinc/librdkafka/issues/3202
        """
        with suppress(KafkaException):
            for topic in topics:
                reader.list_topics(topic, _TIMEOUT)

    def topic_names(self) -> list[str]:
        with self.asking() as admin:
            return sorted(admin.list_topics(timeout=_TIMEOUT).topics)

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describes those of the named topics that exist. Raises RunError if an ACL is missing."""
        found = {}
        with self.asking() as admin:
            for name, answer in _describe_topics(admin, names).items():
                if (error := answer.exception()) is None:
                    found[name] = Topic(name, str(answer.result().topic_id), len(answer.result().partitions))
                elif code_of(error) in DENIED:
                    raise RunError(f"the topic {name} needs an ACL: {describe(error)}")
                elif code_of(error) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise error
        return found

    def ensure(self, wanted: Mapping[str, tuple[int, dict[str, str]]]) -> dict[str, Topic]:
        """Creates the topics that are missing, waits for their leaders, and returns all the wanted topics.

        `wanted` has each topic's partition count and settings. A topic gets as many of those settings as the cluster
        allows. This method retries, and raises RunError or Unreachable.
        """
        existing = with_retries(lambda: self.topics(wanted))
        self._create([self.request_for(name, *wanted[name]) for name in wanted if name not in existing])

        def once_known() -> dict[str, Topic]:
            topics = self.topics(wanted)
            if len(topics) < len(wanted):
                raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
            self.ends(tp for topic in topics.values() for tp in topic.tps)  # This fails until all have leaders.
            return topics

        return with_retries(once_known)

    def request_for(self, name: str, partitions: int, config: Mapping[str, str]) -> NewTopic:
        """Returns the request that a missing topic would be created with. It creates nothing."""

        def validate(request: NewTopic) -> KafkaError | None:
            error = self._admin.create_topics([request], validate_only=True)[name].exception()
            return error.args[0] if error else None

        return negotiate(validate, name, partitions, config)

    def _create(self, requests: list[NewTopic]) -> None:
        answers = self._admin.create_topics(requests, validate_only=self.validate_only) if requests else {}
        for name, answer in answers.items():
            if (error := answer.exception()) and code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                kind = Unreachable if code_of(error) in _UNANSWERED else RunError
                raise kind(f"can't create the topic {name}: {describe(error)}")

    def add_partitions(self, names: Iterable[str], partitions: int) -> None:
        """Adds partitions to those of the topics that exist and have fewer. Raises RunError if Kafka refuses."""
        narrow = [t.name for t in with_retries(lambda: self.topics(names)).values() if t.partitions < partitions]
        requests = [NewPartitions(name, partitions) for name in narrow]
        options = {"validate_only": self.validate_only, "request_timeout": 2 * _TIMEOUT}
        answers = self._admin.create_partitions(requests, **options) if narrow else {}
        for name, answer in answers.items():
            error = answer.exception()
            # Another worker may have been first. Some clusters give the same answer for too many partitions.
            if error and not (code_of(error) == KafkaError.INVALID_PARTITIONS and self._has_grown(name, partitions)):
                raise RunError(f"can't add partitions to {name}: {describe(error)}")
        if not self.validate_only:
            # Asking for the end offsets waits until each partition has a leader.
            with_retries(lambda: self.ends((name, n) for name in narrow for n in range(partitions)))

    def _has_grown(self, name: str, partitions: int) -> bool:
        """Waits up to two seconds for the count, since a broker's view of it may lag behind the controller's."""
        deadline = time.monotonic() + 2
        while not any(topic.partitions >= partitions for topic in with_retries(lambda: self.topics([name])).values()):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def settings(self, names: Iterable[str]) -> dict[str, TopicConfig]:
        """Returns the topics' settings. A topic is left out if the cluster refuses to describe it."""
        resources, found = [ConfigResource(ConfigResource.Type.TOPIC, name) for name in set(names)], {}
        with self.asking() as admin:
            answers = admin.describe_configs(resources, request_timeout=_TIMEOUT) if resources else {}
            for resource, answer in answers.items():
                if (error := answer.exception()) is None or code_of(error) not in _REFUSED:
                    entries = [entry for entry in answer.result().values() if entry.value is not None]
                    own = [entry.name for entry in entries if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value]
                    found[resource.name] = TopicConfig({entry.name: entry.value for entry in entries}, frozenset(own))
        return found

    def alter(self, topic: str, setting: str, value: str) -> str | None:
        """Changes one setting of a topic. Returns None if that worked, and otherwise the reason. It never raises."""
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic, incremental_configs=[entry])
        options = {"validate_only": self.validate_only, "request_timeout": _TIMEOUT}
        try:
            self._admin.incremental_alter_configs([resource], **options)[resource].result()
        except KafkaException as error:
            denied = code_of(error) in DENIED
            return "it has no ACL for AlterConfigs" if denied else f"the cluster answers: {describe(error)}"
        return None

    def replication(self, names: Iterable[str]) -> dict[str, Replication]:
        with self.asking() as admin:
            found = {name: answer.result().partitions for name, answer in _describe_topics(admin, names).items()}
        return {
            name: Replication(min(len(p.replicas) for p in partitions), min(len(p.isr) for p in partitions))
            for name, partitions in found.items()
        }

    def starts(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Returns the first offset that each topic partition still has."""
        return self._offsets(tps, OffsetSpec.earliest())

    def ends(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Returns each topic partition's end offset, past open transactions too, unlike a consumer's own query."""
        return self._offsets(tps, OffsetSpec.latest())

    def readable_ends(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Returns each topic partition's last stable offset, where its first open transaction begins."""
        return self._offsets(tps, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def offsets_at(self, tps: Iterable[PartitionId], milliseconds: int) -> dict[PartitionId, int]:
        """Returns the first offset at or after a timestamp, or -1 where no record is that late."""
        return self._offsets(tps, OffsetSpec.for_timestamp(milliseconds))

    def append(self, topic: str, *values: bytes) -> None:
        """Writes to a topic of one partition, outside any transaction. Raises RunError or Unreachable."""
        try:
            writer = Writer(self.clients, topic)
            for value in values:
                writer.write(value, unique_key(), partition=0)
        except KafkaException as error:
            kind = RunError if code_of(error) in DENIED | {KafkaError.MSG_SIZE_TOO_LARGE} else Unreachable
            raise kind(f"can't write to {topic}: {describe(error)}") from None

    def delete_before(self, offsets: Mapping[PartitionId, int]) -> None:
        with self.asking() as admin:
            asked = [TopicPartition(*tp, offset) for tp, offset in offsets.items()]
            for answer in admin.delete_records(asked, request_timeout=_TIMEOUT).values():
                answer.result()

    def committed(self, group: str, tps: Iterable[PartitionId]) -> dict[PartitionId, TopicPartition]:
        """Returns the group's committed offsets, where it has any. It waits while a commit of them is open."""
        if not (asked := [TopicPartition(*tp) for tp in tps]):
            return {}
        # A consumer asks, because the admin client crashes the process if the coordinator has just moved:
        # https://github.com/confluentinc/librdkafka/issues/5040
        reader = self._group_readers.pop(group) if group in self._group_readers else self.clients.reader(group)
        try:
            reader.poll(0)  # This serves its log events, which would otherwise pile up.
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
        """Returns the members of a consumer group, or none if the group doesn't exist."""
        if self._members_process:
            return self._members_process.members(group)
        with self.asking() as admin:
            return ask_for_members(admin, group)

    def isolate_member_requests(self) -> None:
        """Makes `members` ask through a child process, so that a crash in librdkafka can't end this one.

        Only workers call it, since it costs another process.
        """
        self._members_process = MembersProcess(self.clients)

    def members_that_stay(self, group: str) -> list[Member]:
        """Returns the group's members that outlast one session, and blocks that long unless the group empties.

        A worker that has a name, or was killed, stays in its group for a session after it has stopped.
        """
        deadline = time.monotonic() + self.clients.session_ms / 1000 + 2
        while (members := with_retries(lambda: self.members(group))) and time.monotonic() < deadline:
            time.sleep(0.2)
        return members

    @contextmanager
    def asking(self) -> Iterator[AdminClient]:
        """Lends the admin client for one request. A failure counts towards an outage, and replaces the client."""
        admin = self._admin
        admin.poll(0)  # This serves its log events, which would otherwise pile up.
        try:
            with self.outages.watching():
                yield admin
        except KafkaException:
            # The old client was seen to keep asking a cached leader or coordinator long after that broker had gone.
            # We know of no upstream report.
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
            for (topic, number), offset in offsets.items():
                # If a leader doesn't answer, librdkafka was seen to report success and leave the offset unset.
                # We know of no upstream report.
                if offset == OFFSET_INVALID:
                    raise timed_out(f"the leader of {topic} partition {number} didn't answer")
            return offsets


def _describe_topics(admin: AdminClient, names: Iterable[str]) -> Mapping[str, Any]:
    return admin.describe_topics(TopicCollection(list(set(names))), request_timeout=_TIMEOUT)


def unique_key() -> bytes:
    """Returns a random key for a log's record, so that the record survives if the log has to be a compacted topic."""
    return uuid.uuid4().hex.encode()


def with_retries(ask: Callable[[], T]) -> T:
    """Repeats a request for up to 30 s, as while leaders change or a new topic becomes known.

    Raises RunError at once if an ACL is missing, and Unreachable once the time is up.
    """
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return ask()
        except KafkaException as error:
            if code_of(error) in DENIED:
                raise RunError(f"Kafka: {describe(error)}") from None
            if time.monotonic() > deadline:
                raise Unreachable(f"Kafka: {describe(error)}") from None
            time.sleep(0.05)
