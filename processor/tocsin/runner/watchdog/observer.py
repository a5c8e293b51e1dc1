"""Reads from Kafka how the whole app is doing, whichever workers run it."""

import time
from collections import Counter

from confluent_kafka import Consumer, KafkaException

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.runner.watchdog.diagnosis import Observation


class Observer:
    """Makes the observations. It blocks, so it has a thread and connections of its own, made at the first look."""

    def __init__(self, clients: Clients, topics: AppTopics) -> None:
        self._clients, self._topics = clients, topics
        self._connections: tuple[Cluster, Consumer] | None = None

    def observe(self) -> Observation:
        """Returns the tallies and the offsets. Raises KafkaException or RunError if Kafka doesn't answer."""
        topics, names = self._topics, self._topics.names
        if self._connections is None:
            self._connections = Cluster(self._clients), self._clients.reader(names.app)
        cluster, reader = self._connections
        try:
            tps = [tp for topic in topics.inputs.values() for tp in topic.tps]
            offsets = {tp: found.offset for tp, found in cluster.committed(names.app, tps).items()}
            saved = last_checkpoints(cluster, names.app, topics.written[names.state], reader=reader)
            tallies = sum((Counter(each.checkpoint["tallies"]) for each in saved.values()), Counter[str]())
            offsets |= saved[0].correlated(topics.written[names.firings]) if 0 in saved else {}
            return Observation(time.monotonic(), tallies, offsets, cluster.ends(offsets))
        except (KafkaException, RunError):
            self.close()  # A client may wait for ever on a broker that it knew before an outage.
            raise

    def close(self) -> None:
        if self._connections:
            self._connections[1].close()
        self._connections = None
