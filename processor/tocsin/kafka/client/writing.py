"""This module writes one record at a time, outside any transaction."""

from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from tocsin.kafka.client.clients import Clients

_TIMEOUT_MS = 30_000


class Writer:
    """A blocking producer for one topic. It connects at its first write."""

    def __init__(self, clients: Clients, topic: str, **properties: Any) -> None:
        self._clients, self._topic, self._properties = clients, topic, properties
        self._producer: Producer | None = None

    def write(self, value: bytes, key: bytes | None = None, partition: int = -1) -> None:
        """Blocks until Kafka has the record. Raises KafkaException, after which the next write connects anew."""
        producer, self._producer = self._producer, None
        if producer is None:
            producer = self._clients.producer(linger_ms=0, message_timeout_ms=_TIMEOUT_MS, **self._properties)
            # Otherwise the first record waits a second: https://github.com/confluentinc/librdkafka/issues/3202
            producer.list_topics(self._topic, _TIMEOUT_MS / 1000)
        errors: list[KafkaError | None] = []
        producer.produce(self._topic, value, key, partition, lambda error, _: errors.append(error))
        producer.flush()
        if errors[0]:
            raise KafkaException(errors[0])
        self._producer = producer
