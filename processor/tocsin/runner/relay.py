"""Delivers firings to the topic that the agents of a Faust app read.

They are delivered like an alert, after the commit: an agent reads uncommitted records, and would otherwise act on
firings that were aborted.
"""

from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException

from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.writing import Writer
from tocsin.kafka.topics.settings import MONTH
from tocsin.plugin import Destination, Firing, Reject, Retry
from tocsin.runner.app import App

_LARGEST = 2**22


def connect_relay(app: App, destinations: Destinations) -> None:
    """Adds the relay as a destination if the app has its topic. Any worker must, or the agents would miss firings."""
    cluster, topic = app.cluster, app.names.relay
    if app.options.in_faust:
        cluster.ensure({topic: (app.topics.partitions, MONTH | {"max.message.bytes": str(_LARGEST)})})
    if app.options.in_faust or with_retries(lambda: cluster.topics([topic])):
        app.relay = Address("Faust agents", "")
        destinations.provide(app.relay, _Relay(cluster, topic))


class _Relay(Destination):
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._topic, self._writer = topic, Writer(cluster.clients, topic, message_max_bytes=_LARGEST)

    def deliver(self, firing: Firing, payload: Any) -> None:
        try:
            self._writer.write(msgspec.json.encode(firing.to_json()), msgspec.json.encode(firing.key))
        except KafkaException as error:
            hopeless = error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
            raise (Reject if hopeless else Retry)(f"can't write to {self._topic}: {describe(error)}") from None
