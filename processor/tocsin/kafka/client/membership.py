"""This module keeps a worker in its app's consumer group, which decides who owns each partition."""

import logging
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import DENIED, Cluster, with_retries
from tocsin.kafka.client.stalls import close_soon
from tocsin.kafka.topics.app_topics import Names

log = logging.getLogger(__name__)

_SECONDS_TO_JOIN = 20
_SECONDS_TO_LEAVE = 2


class Membership:
    """A worker's membership of the group, by a subscription to the state topic.

    Partition N of that topic stands for partition N of every input. This consumer reads nothing. So a rebalance, and
    with it each callback, happens only inside `poll`, and never in the middle of a batch of input.
    """

    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        instance: str | None,
        on_assign: Callable[[list[int]], None],
        on_revoke: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.generation: Any = None
        """A commit passes this group metadata to Kafka's fence. It is None while the worker is not in the group."""
        self.session_seconds = cluster.clients.session_ms / 1000
        self._on_assign, self._on_revoke, self._on_lost = on_assign, on_revoke, on_lost
        self._cluster, self._names, self._instance = cluster, names, instance
        self._consumer: Consumer | None = None
        self._member_id: str | None = None
        self._join_by = 0.0

    @property
    def has_joined(self) -> bool:
        """Whether it has asked to join, which it does at its first poll, and at the first after it has left."""
        return self._consumer is not None

    def poll(self, timeout: float = 0) -> None:
        """Joins if need be, and runs the callbacks of a rebalance. Raises RunError if the group won't have us."""
        if self._consumer is not None and self.generation is None and time.monotonic() > self._join_by:
            log.warning("still waiting to join the group, so connecting anew (%s)", self._cluster.clients.last_failure)
            self.close()
        consumer = self._join() if self._consumer is None else self._consumer
        event = consumer.poll(timeout)
        if event is None or not (error := event.error()):
            return
        from tocsin.kafka.client.librdkafka import fatal_code  # Commands that join the group need not load NumPy.

        code = fatal_code(consumer) if error.code() == KafkaError._FATAL else error.code()
        if code == KafkaError.FENCED_INSTANCE_ID and self._name_is_ours():
            log.warning("the group has fenced this worker, but no other seems to have its name, so connecting anew")
            if self.generation is not None:
                self._on_lost()
            self.close()
        elif error.fatal() or error.code() in DENIED | {KafkaError._FATAL, KafkaError.INVALID_SESSION_TIMEOUT}:
            raise RunError(f"can't stay in the consumer group: {error.str()}")
        else:
            log.warning("consumer group: %s", error.str())

    def close(self) -> None:
        """Disconnects. A named member doesn't leave, so the group keeps its partitions for it for a session."""
        self._quit(leave=not self._instance)

    def leave(self) -> None:
        """Leaves the group, even as a named member, so that others get the partitions at once."""
        self._quit(leave=True)

    def _quit(self, leave: bool) -> None:
        """Gets rid of the consumer, within a few seconds.

        Closing a member runs its rebalance callback, which can wait for ever with the GIL held:
        https://github.com/confluentinc/librdkafka/issues/4884. So only a member that has left is closed. Any other is
        dropped, which runs no callback.
        """
        held = [self._consumer]  # The thread takes the last reference, since destroying a client can block too.
        self._consumer = self.generation = None

        def end() -> None:
            if (consumer := held.pop()) is not None and leave:
                consumer.unsubscribe()
                deadline = time.monotonic() + _SECONDS_TO_LEAVE
                while consumer.memberid() and time.monotonic() < deadline:
                    consumer.poll(0.05)
                if not consumer.memberid():
                    consumer.close()

        close_soon(end)

    def _name_is_ours(self) -> bool:
        """Whether no other member is known to have this worker's name, so that a fence may be a false alarm.

        After a session times out, librdkafka can send a heartbeat with no member id, and so fence itself. The symptom
        is reported in https://github.com/confluentinc/librdkafka/issues/3437

        Before its first assignment, a client can't tell its own id from another's. If the coordinator moves then, the
        new one knows the name by an earlier id. So it joins again, and a real rival is fenced in turn and stops.
        """
        if self._member_id is None:
            return True
        members = with_retries(lambda: self._cluster.members(self._names.app))
        return all(member.id == self._member_id for member in members if member.instance == self._instance)

    def _join(self) -> Consumer:
        self._consumer = consumer = self._cluster.clients.member(self._names.app, self._instance)
        self._member_id = None
        consumer.subscribe([self._names.state], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)
        self._await_assignment()
        return consumer

    def _await_assignment(self) -> None:
        self.generation = None
        # A rebalance can wait a whole session for a member that has died.
        self._join_by = time.monotonic() + self.session_seconds + _SECONDS_TO_JOIN

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        if consumer is not self._consumer:
            return
        # Taken now and kept: once expelled, the client reports no generation, and the fence lets that by.
        generation = consumer.consumer_group_metadata()
        if member_id := consumer.memberid():
            self.generation, self._member_id = generation, member_id
            self._on_assign(sorted(partition.partition for partition in partitions))

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            if self.generation is not None:
                self._on_revoke()
            self._await_assignment()

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            self._await_assignment()
            self._on_lost()
