"""This module fetches the records that an app's journal says were rerouted to one of its partitions."""

from collections.abc import Sequence
from functools import lru_cache

from confluent_kafka import Consumer, Message

from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.reading import read_to

_OFFSETS_A_BLOCK, _MOST_BLOCKS = 2000, 128


class ReroutedRecords:
    """This finds records by offset. It caches blocks of them, since a replay's partitions ask for much the same."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster, self._group = cluster, group
        self._consumer: Consumer | None = None
        self._block = lru_cache(_MOST_BLOCKS)(self._read_block)

    def find(self, topic: str, partitions: Sequence[int], offsets: Sequence[int]) -> list[Message]:
        """Returns the messages at these places, up to the first that Kafka no longer has. It may block."""
        found = []
        for number, offset in zip(partitions, offsets, strict=True):
            if (message := self._block((topic, number), offset // _OFFSETS_A_BLOCK).get(offset)) is None:
                break
            found.append(message)
        return found

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _read_block(self, tp: PartitionId, number: int) -> dict[int, Message]:
        cluster, start = self._cluster, number * _OFFSETS_A_BLOCK
        first, end = with_retries(lambda: (cluster.starts([tp])[tp], cluster.readable_ends([tp])[tp]))
        if self._consumer is None:
            self._consumer = cluster.clients.reader(self._group, queued_max_messages_kbytes=1024)
            cluster.look_up(self._consumer, [tp[0]])
        end = min(end, start + _OFFSETS_A_BLOCK)
        batches = read_to(self._consumer, {tp: max(first, start)}, {tp: end}, is_input=True)
        return {offset: m for batch in batches for m in batch if (offset := m.offset() or 0) < end}
