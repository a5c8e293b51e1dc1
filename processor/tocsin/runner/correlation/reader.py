"""Reads the firings of all partitions for the correlator, and tells up to which moment it has them all."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tocsin.common.clock import Clock
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.client.reading import BATCH, reached, tp_of
from tocsin.kafka.client.stalls import Stale
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import SECOND

log = logging.getLogger(__name__)

PATIENCE = 10.0
"""After so many seconds, a partition that has more and gives nothing no longer holds up the others."""
_PATIENCE_UNDER_A_BACKLOG = 60.0
"""While the others fill every batch, a partition may well be waiting for its turn."""
_SECONDS_BETWEEN_TARGETS = 0.2
_BUFFER_KIB = 4096


class Fetched(NamedTuple):
    values: list[bytes]
    offsets: list[int]
    """The next offset to read of each partition, after these values."""
    lost: int
    """So many offsets were deleted before they could be read."""
    read_to: float | None
    """If it is set, all that was committed by this wall time has now been fetched, except from stuck partitions."""
    is_stuck: bool
    """Whether `read_to` leaves out some partition."""


class FiringsReader:
    """Fetches committed firings. It can block on Kafka, so only a thread beside the worker's loop calls it.

    Reaching the end of each partition in turn would say nothing under a steady flow. So it sets itself a *target*,
    which is where all partitions end at one moment, and reports that moment once it has read so far.
    """

    def __init__(self, cluster: Cluster, names: Names, offsets: Sequence[int], clock: Clock) -> None:
        self._cluster, self._names, self._clock = cluster, names, clock
        self._offsets = {(names.firings, number): offset for number, offset in enumerate(offsets)}
        self._consumer: Consumer | None = None
        self._lost = 0
        self._target: tuple[float, dict[PartitionId, int] | None] | None = None
        """The target's moment and its ends, which are None if Kafka wouldn't tell them."""
        self._next_target_at = 0.0
        self._standing: dict[PartitionId, tuple[int, float]] = {}
        """Each partition that is short of the target has its offset here, and since when it has stood there."""
        self._stuck: list[int] = []

    def fetch(self, wants_time: bool) -> Fetched:
        """Returns what is there, without waiting for more. It sets a new target only if the caller `wants_time`."""
        if wants_time and self._target is None and self._clock.monotonic() >= self._next_target_at:
            self._set_target()
        values: list[bytes] = []
        try:
            is_full = self._consume(values)
        except (Stale, KafkaException):
            self.close()  # The next fetch goes on with a new consumer.
            is_full = False
        read_to = self._reached_target(is_full)
        lost, self._lost = self._lost, 0
        return Fetched(values, list(self._offsets.values()), lost, read_to, bool(self._stuck))

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer = None

    def _set_target(self) -> None:
        moment, ends = self._clock.wall() / SECOND, None
        with suppress(KafkaException):
            # These lie past open transactions, behind which committed firings may wait.
            ends = self._cluster.ends(self._offsets)
        self._target, self._next_target_at = (moment, ends), self._clock.monotonic() + _SECONDS_BETWEEN_TARGETS

    def _consume(self, values: list[bytes]) -> bool:
        """Adds the values of a batch, and returns whether that was full."""
        if self._consumer is None:
            buffers = {"queued_max_messages_kbytes": _BUFFER_KIB, "fetch_max_bytes": _BUFFER_KIB * 1024}
            topics = [self._names.firings]
            self._consumer = self._cluster.reader(self._names.app, topics, auto_offset_reset="error", **buffers)
            self._consumer.assign([TopicPartition(*tp, offset) for tp, offset in self._offsets.items()])
        messages = self._consumer.consume(BATCH, 0)
        for message in messages:
            if message.error() is None:
                values.append(message.value() or b"")
                self._offsets[tp_of(message)] = (message.offset() or 0) + 1
            else:
                self._handle(message, self._consumer)
        return len(messages) == BATCH

    def _handle(self, event: Message, consumer: Consumer) -> None:
        tp, error = tp_of(event), event.error()
        if (end := reached(event)) is not None:
            self._offsets[tp] = max(self._offsets[tp], end)
        elif error and error.code() == KafkaError._AUTO_OFFSET_RESET:
            first, end = self._cluster.starts([tp])[tp], self._cluster.ends([tp])[tp]
            offset = min(max(self._offsets[tp], first), end)
            self._lost += abs(offset - self._offsets[tp])
            self._offsets[tp] = offset
            consumer.incremental_unassign([TopicPartition(*tp)])
            consumer.incremental_assign([TopicPartition(*tp, offset)])

    def _reached_target(self, is_full: bool) -> float | None:
        """Returns the target's moment once each partition has reached it or is stuck."""
        if self._target is None:
            return None
        (moment, ends), now, before = self._target, self._clock.monotonic(), self._standing
        short = {tp: offset for tp, offset in self._offsets.items() if ends is None or offset < ends[tp]}
        # Without the ends, a partition that moves proves nothing, so it must not renew the patience.
        kept = {tp for tp, offset in short.items() if tp in before and (ends is None or before[tp][0] == offset)}
        self._standing = {tp: (offset, before[tp][1] if tp in kept else now) for tp, offset in short.items()}
        patience = _PATIENCE_UNDER_A_BACKLOG if is_full else PATIENCE
        if any(now < since + patience for _, since in self._standing.values()):
            self._target = self._target if ends else None
            return None
        self._target, was_stuck, self._stuck = None, self._stuck, [number for _, number in short]
        if self._stuck and self._stuck != was_stuck:
            log.warning(
                "grouping and inhibition go on without partitions %s of %s, which have given nothing for %d s: a "
                "transaction on them is still open, or a broker is away",
                *(self._stuck, self._names.firings, PATIENCE),
            )
        return moment
