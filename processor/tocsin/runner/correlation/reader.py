"""Reads the firings of all partitions for the correlator, in cuts that each have all that was committed by a moment."""

import logging
from collections import deque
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
_SECONDS_BETWEEN_CUTS = 0.2
_BUFFER_KIB = 4096
_MOST_AHEAD = 10 * BATCH
"""With this many messages fetched past the cut, the partitions that have come so far are paused."""


class Fetched(NamedTuple):
    """This is a part of one cut."""

    moment: float
    """The cut has what was committed by this wall time."""
    values: list[bytes]
    offsets: list[int]
    """The next offset to read of each partition, after these values."""
    lost: int
    """So many offsets were deleted before they could be read."""
    is_last: bool
    is_stuck: bool
    """Whether the cut ends without some partition's share."""


class _Cut(NamedTuple):
    moment: float
    ends: dict[PartitionId, int] | None
    """These are None if Kafka wouldn't tell them."""


class FiringsReader:
    """Fetches committed firings. It can block on Kafka, so only a thread beside the worker's loop calls it.

    It notes where all partitions end at one moment, and hands out nothing past there until each has come so far.
    Otherwise one partition's ends could be read before another's earlier starts, and would end their group.
    """

    def __init__(self, cluster: Cluster, names: Names, offsets: Sequence[int], clock: Clock) -> None:
        self._cluster, self._names, self._clock = cluster, names, clock
        self._offsets = {(names.firings, number): offset for number, offset in enumerate(offsets)}
        self._consumer: Consumer | None = None
        self._ahead = {tp: deque[Message]() for tp in self._offsets}
        """These messages and events are fetched, and not yet handed out."""
        self._paused: list[TopicPartition] = []
        self._lost = 0
        self._cut: _Cut | None = None
        self._next_cut_at = 0.0
        self._standing: dict[PartitionId, tuple[int, float]] = {}
        """Each partition that is short of the cut has its offset here, and since when it has stood there."""
        self._stuck: list[int] = []

    def fetch(self, wants_time: bool) -> Fetched | None:
        """Returns what is there, without waiting for more. An empty cut is made only if the caller `wants_time`."""
        values: list[bytes] = []
        try:
            is_full = self._consume()
            if self._cut is None and (wants_time or any(self._ahead.values())):
                self._begin_cut()
            if self._cut:
                self._hand_out(self._cut, values)
        except (Stale, KafkaException):
            self.close()  # The next fetch goes on with a new consumer.
            is_full = False
        if (cut := self._cut) is None:
            return None
        is_last = len(values) < BATCH and self._end_cut(cut, is_full)
        lost, self._lost = self._lost, 0
        return Fetched(cut.moment, values, list(self._offsets.values()), lost, is_last, bool(self._stuck))

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer, self._paused = None, []
        for messages in self._ahead.values():
            messages.clear()

    def _consume(self) -> bool:
        """Fetches a batch, and returns whether that was full."""
        if self._consumer is None:
            buffers = {"queued_max_messages_kbytes": _BUFFER_KIB, "fetch_max_bytes": _BUFFER_KIB * 1024}
            topics = [self._names.firings]
            self._consumer = self._cluster.reader(self._names.app, topics, auto_offset_reset="error", **buffers)
            self._consumer.assign([TopicPartition(*tp, offset) for tp, offset in self._offsets.items()])
        has_enough = sum(map(len, self._ahead.values())) > _MOST_AHEAD
        paused = [TopicPartition(*tp) for tp, messages in self._ahead.items() if messages and has_enough]
        if paused != self._paused:
            self._consumer.resume([tp for tp in self._paused if tp not in paused])
            self._consumer.pause(paused)
            self._paused = paused
        messages = self._consumer.consume(BATCH, 0)
        for message in messages:
            error = message.error()
            if error is None or reached(message) is not None or error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._ahead[tp_of(message)].append(message)
        return len(messages) == BATCH

    def _begin_cut(self) -> None:
        if self._clock.monotonic() < self._next_cut_at:
            return
        moment, ends = self._clock.wall() / SECOND, None
        with suppress(KafkaException):
            # These lie past open transactions, behind which committed firings may wait.
            ends = self._cluster.ends(self._offsets)
        self._cut, self._next_cut_at = _Cut(moment, ends), self._clock.monotonic() + _SECONDS_BETWEEN_CUTS

    def _hand_out(self, cut: _Cut, values: list[bytes]) -> None:
        """Adds values of the cut, up to a batch."""
        for tp, messages in self._ahead.items():
            while messages and len(values) < BATCH:
                offset = messages[0].offset() or 0
                if messages[0].error():
                    self._handle(tp, messages.popleft())
                elif offset < self._offsets[tp]:  # It was fetched again after a pause.
                    messages.popleft()
                elif cut.ends and offset >= cut.ends[tp]:
                    self._offsets[tp] = offset
                    break
                else:
                    values.append(messages.popleft().value() or b"")
                    self._offsets[tp] = offset + 1

    def _handle(self, tp: PartitionId, event: Message) -> None:
        """Takes the event that a partition ends, or that it lacks the offset to fetch."""
        if (end := reached(event)) is not None:
            self._offsets[tp] = max(self._offsets[tp], end)
            return
        first, end = self._cluster.starts([tp])[tp], self._cluster.ends([tp])[tp]
        offset = min(max(self._offsets[tp], first), end)
        self._lost += abs(offset - self._offsets[tp])
        self._offsets[tp] = offset
        assert self._consumer is not None
        self._consumer.incremental_unassign([TopicPartition(*tp)])
        self._consumer.incremental_assign([TopicPartition(*tp, offset)])

    def _end_cut(self, cut: _Cut, is_full: bool) -> bool:
        """Returns whether each partition has come to the cut's end or is stuck."""
        ends, now, before = cut.ends, self._clock.monotonic(), self._standing
        short = {tp: offset for tp, offset in self._offsets.items() if ends is None or offset < ends[tp]}
        # Without the ends, a partition that moves proves nothing, so it must not renew the patience.
        kept = {tp for tp, offset in short.items() if tp in before and (ends is None or before[tp][0] == offset)}
        self._standing = {tp: (offset, before[tp][1] if tp in kept else now) for tp, offset in short.items()}
        patience = _PATIENCE_UNDER_A_BACKLOG if is_full else PATIENCE
        if any(now < since + patience for _, since in self._standing.values()):
            self._cut = cut if ends else None
            return False
        self._cut, was_stuck, self._stuck = None, self._stuck, [number for _, number in short]
        if self._stuck and self._stuck != was_stuck:
            log.warning(
                "grouping and inhibition go on without partitions %s of %s, which have given nothing for %d s: a "
                "transaction on them is still open, or a broker is away",
                *(self._stuck, self._names.firings, PATIENCE),
            )
        return True
