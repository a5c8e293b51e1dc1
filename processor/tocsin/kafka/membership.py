"""The consumer group, which decides who owns each partition."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from tocsin.errors import RunError
from tocsin.kafka.clients import SESSION_TIMEOUT_MS, Clients
from tocsin.kafka.cluster import DENIED, Slot
from tocsin.kafka.topics import Names

log = logging.getLogger(__name__)


class Membership:
    """Subscribes to the state topic, whose partition N stands for partition N of every input.

    This consumer reads nothing. So a rebalance happens only inside `poll`, and never in the middle of
    a batch of input.
    """

    def __init__(
        self,
        clients: Clients,
        names: Names,
        instance: str | None,
        on_assign: Callable[[list[int]], None],
        on_revoke: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.generation: Any = None
        """What a commit shows the fence. None while we are not in the group."""
        self.session_seconds = clients.number("session.timeout.ms", SESSION_TIMEOUT_MS) / 1000
        self._on_assign, self._on_revoke, self._on_lost = on_assign, on_revoke, on_lost
        self._closing = False
        self._consumer = clients.member(names.app, instance)
        self._consumer.subscribe([names.state], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)

    def poll(self, timeout: float = 0) -> None:
        event = self._consumer.poll(timeout)
        if event is not None and (error := event.error()):
            if error.fatal() or error.code() in DENIED | {
                KafkaError._FATAL,
                KafkaError.INVALID_SESSION_TIMEOUT,
            }:
                raise RunError(f"can't stay in the consumer group: {error.str()}")
            log.warning("consumer group: %s", error.str())

    def committed(self, slots: Iterable[Slot]) -> dict[Slot, TopicPartition]:
        """The group's offsets, where it has them. Raises KafkaException while a commit of them is open."""
        asked = [TopicPartition(*slot) for slot in slots]
        answers = self._consumer.committed(asked, timeout=0.5) if asked else []
        return {(answer.topic, answer.partition): answer for answer in answers if answer.offset >= 0}

    def close(self) -> None:
        self._closing = True
        self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        # Taken now and kept: once expelled, the client reports no generation, and the fence lets that by.
        generation = consumer.consumer_group_metadata()
        if consumer.memberid() and not self._closing:
            self.generation = generation
            self._on_assign(sorted(partition.partition for partition in partitions))

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self.generation is not None and not self._closing:
            self._on_revoke()
        self.generation = None

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.generation = None
        if not self._closing:
            self._on_lost()
