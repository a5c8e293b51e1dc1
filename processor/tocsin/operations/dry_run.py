"""A cluster on which a worker's start can be gone through without creating anything."""

from collections.abc import Iterable, Mapping

from confluent_kafka import KafkaException
from confluent_kafka.cimpl import NewTopic

from tocsin.errors import RunError
from tocsin.kafka.clients import Clients, describe
from tocsin.kafka.cluster import Cluster, Topic, patiently

_KAFKA_DEFAULTS = {"cleanup.policy": "delete", "max.message.bytes": "1048588"}


class DryRunCluster(Cluster):
    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        self.to_create: dict[str, dict[str, str]] = {}

    def ensure(self, wanted: Mapping[str, tuple[int, dict[str, str]]]) -> dict[str, Topic]:
        topics = patiently(lambda: self.topics(wanted))
        for name, (count, config) in wanted.items():
            if name not in topics:
                try:
                    with self.asking() as admin:
                        request = NewTopic(name, count, self.replicas, config=config)
                        admin.create_topics([request], validate_only=True)[name].result()
                except KafkaException as error:
                    raise RunError(f"can't create the topic {name}: {describe(error)}") from None
                topics[name], self.to_create[name] = Topic(name, "", count), _KAFKA_DEFAULTS | config
        return topics

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        existing = [name for name in names if name not in self.to_create]
        return self.to_create | (super().settings(existing) if existing else {})
