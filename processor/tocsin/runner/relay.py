"""Firings for the host's own code to read.

They are delivered like an alert, after the commit: a host that reads uncommitted records would otherwise act on
firings that never came to be.
"""

from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from tocsin.engine.outputs import Address
from tocsin.kafka.clients import describe
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.topics import AppTopics
from tocsin.plugin import Destination, Firing, Reject, Retry

RELAY = Address("Faust agents", "")
_SETTINGS = {"cleanup.policy": "delete", "retention.ms": str(30 * 24 * 3600 * 1000), "max.message.bytes": str(2**22)}


def relay_topic(app: str) -> str:
    return f"{app}.faust"


class Relay(Destination):
    def __init__(self, cluster: Cluster, topics: AppTopics) -> None:
        self._clients, self._topic = cluster.clients, relay_topic(topics.names.app)
        self._producer: Producer | None = None
        cluster.ensure({self._topic: (topics.partitions, _SETTINGS)})

    def deliver(self, firing: Firing, payload: Any) -> None:
        if self._producer is None:
            largest = int(_SETTINGS["max.message.bytes"])
            self._producer = self._clients.producer(linger_ms=0, message_timeout_ms=10_000, message_max_bytes=largest)
        errors: list[KafkaError | None] = []
        key, value = msgspec.json.encode(firing.key), msgspec.json.encode(firing.to_json())
        try:
            self._producer.produce(self._topic, value, key, on_delivery=lambda error, _: errors.append(error))
            self._producer.flush()
            if errors[0]:
                raise KafkaException(errors[0])
        except KafkaException as error:
            self._producer = None
            hopeless = error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
            raise (Reject if hopeless else Retry)(f"can't write to {self._topic}: {describe(error)}") from None
