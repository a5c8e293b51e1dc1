"""This module tells an outage of Kafka from the odd request that fails while a leader changes."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from tocsin.common.clock import wall
from tocsin.plugin import SECOND

_SHORTEST = 3 * SECOND


class Outages:
    """A record of outages. Kafka is out of reach once requests have failed for a few seconds with no answer between."""

    def __init__(self) -> None:
        self.seen_at = 0
        """This is the wall-clock time at which Kafka was last out of reach."""
        self._failing_since: int | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes whether the request inside the block succeeds or raises KafkaException."""
        began = wall()
        try:
            yield
        except KafkaException:
            self._failing_since = since = self._failing_since or began
            if (now := wall()) - since >= _SHORTEST:
                self.seen_at = now
            raise
        self._failing_since = None
