"""This module follows one of an app's topics of one partition."""

import time
from collections.abc import Iterator
from typing import Any

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.reading import PATIENCE, read_range
from tocsin.schemas import avro

FRESH_SECONDS = 0.25
"""A worker judges no batch, and tries no delivery, on a look at the rules and silences that is older than this."""


def await_readers() -> None:
    """Sleeps until no worker can still act on a look that it took before this call."""
    time.sleep(FRESH_SECONDS * 1.2)


class Tail:
    """A position in a log, from which the records that have come since can be read. It keeps no connection."""

    def __init__(self, cluster: Cluster, group: str, topic: str, schema: str, start: int = 0) -> None:
        self._cluster, self._group, self._tp, self._schema = cluster, group, (topic, 0), schema
        self.position = start
        """This is the offset of the record that is being yielded, or else of the next one."""
        self.lost_before = 0
        """If records were deleted before they could be read, this is the offset at which the log went on."""

    def read_new(self) -> Iterator[dict[str, Any]]:
        """Yields the records since the last call, to the very end. Raises KafkaException if Kafka doesn't answer."""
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

    def loss(self, consequence: str) -> str | None:
        """Returns a warning if the log has lost its start, which ends with these words."""
        lost = self.lost_before
        return f"the topic {self._tp[0]} has lost its first {lost:,} records, {consequence}" if lost else None

    def first_offset(self) -> int:
        """Returns the first offset that the log still has. Raises KafkaException if Kafka doesn't answer."""
        return self._cluster.starts([self._tp])[self._tp]
