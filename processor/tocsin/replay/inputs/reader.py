"""`RangeReader` buffers fixed ranges of several topic partitions, so that its caller can choose which to read next."""

import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, Message, TopicPartition

from tocsin.common.arguments import argument
from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.reading import BATCH, reached, tp_of
from tocsin.kafka.client.stalls import Stale

log = logging.getLogger(__name__)

_BYTES_HELD, _LEAST_BYTES_EACH = 32 * 2**20, 2**20
_BYTES_A_MESSAGE = 100
"""A buffered message takes about this much memory beside its key and its value."""


class RecordsGone(RunError):
    """Records were deleted while they were being read. The reader that raised this can't be used any more."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}: give a later {argument('--from')}")
        self.reason = reason


@dataclass
class Buffer:
    """A buffer holds the messages of one topic partition that have been fetched and not yet taken."""

    fetched: int
    """The next fetch starts at this offset."""
    end: int
    runs: deque[Messages] = field(default_factory=deque)
    size: int = 0
    assigned: bool = False

    @property
    def position(self) -> int:
        """Returns the offset of the next message to take."""
        return int(self.runs[0].offsets[0]) if self.runs else min(self.fetched, self.end)

    @property
    def ended(self) -> bool:
        return self.position >= self.end


class RangeReader:
    """The reader joins no group and commits nothing. It stops fetching a partition whose messages pile up."""

    def __init__(self, cluster: Cluster, group: str, ranges: Mapping[PartitionId, range]) -> None:
        self.buffers = {tp: Buffer(offsets.start, offsets.stop) for tp, offsets in ranges.items()}
        self.batch = BATCH
        """This many records are fetched at once."""
        self._cluster, self._group = cluster, group
        self._connect()

    def add(self, tp: PartitionId, offsets: range) -> None:
        """Starts to read one more partition, or reads one again from a new range."""
        if tp in self.buffers:
            self.cut_short(tp)
        self.buffers[tp] = Buffer(offsets.start, offsets.stop)
        self._cluster.look_up(self._consumer, [tp[0]])
        self._regulate(tp)

    def crowded(self, tp: PartitionId) -> bool:
        """Tells whether the partition's buffer has used over half of its share of the memory."""
        return self.buffers[tp].size > self._room // 2

    def fetch(self) -> None:
        """Fetches into the buffers. It blocks for up to 50 ms, and raises RecordsGone."""
        try:
            runs = self._consumer.fetch_runs(self.batch, 0.05)
        except Stale:
            self.close()
            self._connect()
            return
        for run in runs:
            if isinstance(run, Messages):
                self._hold(run.tp, run)
            else:
                self._handle(run)

    def take(self, tp: PartitionId, before: int) -> Messages:
        """Takes the first buffered run, as far as the offset `before`. The buffer must not be empty."""
        buffer = self.buffers[tp]
        run = buffer.runs.popleft()
        if run.end > before:
            cut = run.before(before)
            buffer.runs.appendleft(run[cut:])
            run = run[:cut]
        buffer.size -= _size(run)
        self._regulate(tp)
        return run

    def cut_short(self, tp: PartitionId) -> None:
        """Drops the rest of the partition's range."""
        buffer = self.buffers[tp]
        buffer.runs.clear()
        buffer.fetched, buffer.size = buffer.end, 0
        self._regulate(tp)

    def close(self) -> None:
        self._consumer.close()

    @property
    def _room(self) -> int:
        return max(_LEAST_BYTES_EACH, _BYTES_HELD // len(self.buffers))

    def _connect(self) -> None:
        self._consumer = self._cluster.reader(
            self._group,
            {topic for topic, _ in self.buffers},
            auto_offset_reset="error",
            max_partition_fetch_bytes=256 * 1024,
            queued_max_messages_kbytes=16 * 1024,
            fetch_max_bytes=16 * 2**20,
        )
        for tp, buffer in self.buffers.items():
            buffer.assigned = False
            self._regulate(tp)

    def _hold(self, tp: PartitionId, run: Messages) -> None:
        buffer = self.buffers[tp]
        if wanted := run[run.before(buffer.fetched) : run.before(buffer.end)]:
            buffer.runs.append(wanted)
            buffer.size += _size(wanted)
        buffer.fetched = max(buffer.fetched, run.end)
        self._regulate(tp)

    def _handle(self, event: Message) -> None:
        error, tp = event.error(), tp_of(event)
        assert error is not None
        if (offset := reached(event)) is not None:
            self.buffers[tp].fetched = max(self.buffers[tp].fetched, offset)
            self._regulate(tp)
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._UNKNOWN_PARTITION):
            raise RecordsGone(f"records of {tp[0]} partition {tp[1]} were deleted while they were being read")
        else:
            log.warning("reading %s: %s", tp[0] or "the input", error.str())

    def _regulate(self, tp: PartitionId) -> None:
        """Assigns the partition while it has more to fetch and room for it, and unassigns it otherwise."""
        buffer = self.buffers[tp]
        wanted = buffer.fetched < buffer.end and buffer.size <= (self._room if buffer.assigned else self._room // 2)
        if wanted != buffer.assigned:
            change = self._consumer.incremental_assign if wanted else self._consumer.incremental_unassign
            change([TopicPartition(*tp, buffer.fetched)])
            buffer.assigned = wanted


def _size(messages: Messages) -> int:
    return len(messages.keys.used) + len(messages.values.used) + _BYTES_A_MESSAGE * len(messages)
