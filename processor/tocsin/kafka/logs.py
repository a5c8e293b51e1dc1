"""Follows one of an app's one-partition topics."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tocsin import avro
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.reading import read_to

FRESH_SECONDS = 0.25
"""A worker judges no batch, and tries no delivery, on an older look at the stored rules and the silences."""

_PATIENCE = 10.0


def await_readers() -> None:
    """Until no worker acts on a look from before this call."""
    time.sleep(FRESH_SECONDS * 1.2)


class Tail:
    def __init__(self, cluster: Cluster, group: str, topic: str, schema: str, start: int = 0) -> None:
        self._cluster, self._group, self._slot, self._schema = cluster, group, (topic, 0), schema
        self._end = start

    def news(self) -> Iterator[dict[str, Any]]:
        """The records since the last call, to the very end. Raises KafkaException if Kafka doesn't answer."""
        slot = self._slot
        if (ends := self._cluster.ends([slot]))[slot] <= self._end:
            return
        deadline = time.monotonic() + _PATIENCE
        with closing(self._cluster.clients.reader(self._group)) as consumer:
            for records in read_to(consumer, {slot: self._end}, ends):
                for record in records:
                    yield avro.decode(self._schema, record.value() or b"")
                    self._end, deadline = (record.offset() or 0) + 1, time.monotonic() + _PATIENCE
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"nothing comes from {slot[0]}"))
        self._end = max(self._end, ends[slot])
