"""Reads an app's committed firings."""

from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Message, TopicPartition

from tocsin.errors import RunError
from tocsin.kafka.cluster import Cluster, Topic, patiently
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import fetch, reached, read_all
from tocsin.kafka.topics import Names
from tocsin.plugin import Firing, did_you_mean


def app_topic(cluster: Cluster, names: Names, name: str) -> Topic:
    topic = patiently(lambda: cluster.topics([name])).get(name)
    if topic is None:
        apps = [n.removesuffix(".firings") for n in patiently(cluster.topic_names) if n.endswith(".firings")]
        raise RunError(
            f"there is no app {names.app}: {did_you_mean(names.app, apps) or 'it has never run on this cluster'}"
        )
    return topic


def read_firings(cluster: Cluster, names: Names, follow: bool) -> Iterator[list[Firing]]:
    """Those of one key come in order."""
    slots = app_topic(cluster, names, names.firings).slots
    if not follow:
        yield from map(_listed, read_all(cluster, names.app, slots))
        return
    starts = patiently(lambda: cluster.starts(slots))
    with closing(cluster.clients.reader(names.app)) as consumer:
        consumer.assign([TopicPartition(*slot, offset) for slot, offset in starts.items()])
        while True:
            yield _listed(fetch(consumer, 0.2))


def _listed(messages: list[Message]) -> list[Firing]:
    firings = []
    for message in messages:
        if message.error():
            reached(message)
            continue
        firing, listed, _ = decode_firing(message.value() or b"")
        if listed:
            firings.append(firing)
    return firings
