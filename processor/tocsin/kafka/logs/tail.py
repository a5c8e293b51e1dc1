"""Follows one of an app's one-partition topics."""

import time
from collections.abc import Iterator
from typing import Any

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.reading import PATIENCE, read_range
from tocsin.schemas import avro

FRESH_SECONDS = 0.25
"""A worker judges no batch, and tries no delivery, on an older look at the stored rules and the silences."""


def await_readers() -> None:
    """Until no worker acts on a look from before this call."""
    time.sleep(FRESH_SECONDS * 1.2)


class Tail:
    def __init__(self, cluster: Cluster, group: str, topic: str, schema: str, start: int = 0) -> None:
        self._cluster, self._group, self._tp, self._schema = cluster, group, (topic, 0), schema
        self.position = start
        """The offset of the record that is being given out, or else of the next."""
        self.lost_before = 0
        """If records were deleted before they could be read: the offset at which the log went on."""

    def news(self) -> Iterator[dict[str, Any]]:
        """The records since the last call, to the very end. Raises KafkaException if Kafka doesn't answer."""
        tp = self._tp
        ends = self._cluster.ends([tp])
        if ends[tp] > self.position and (first := self.first_offset()) > self.position:
            self.position = self.lost_before = first
        for records in read_range(self._cluster, self._group, {tp: self.position}, ends, PATIENCE):
            for record in records:
                self.position = record.offset() or 0
                yield avro.decode(self._schema, record.value() or b"")
                self.position += 1
        self.position = max(self.position, ends[tp])

    def first_offset(self) -> int:
        """Raises KafkaException if Kafka doesn't answer."""
        return self._cluster.starts([self._tp])[self._tp]
