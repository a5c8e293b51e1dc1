"""Tells an outage of Kafka from the odd question that fails while a leader changes."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from tocsin.common.clock import wall
from tocsin.plugin import SECOND

_SHORTEST = 3 * SECOND


class Outages:
    """Kafka is out of reach once questions have failed for a few seconds, with no answer in between."""

    def __init__(self) -> None:
        self.seen_at = 0
        """When it was last out of reach, by the wall."""
        self._failing_since: int | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around each question."""
        began = wall()
        try:
            yield
        except KafkaException:
            self._failing_since = since = self._failing_since or began
            if (now := wall()) - since >= _SHORTEST:
                self.seen_at = now
            raise
        self._failing_since = None
