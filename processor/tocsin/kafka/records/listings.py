"""This module reads an app's committed firings and dead letters, for the commands that list them."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Message, TopicPartition

from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.reading import fetch, reached, read_all
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.plugin import Firing
from tocsin.schemas import avro


def read_topic(cluster: Cluster, names: Names, name: str) -> Iterator[list[Message]]:
    """Yields all that one of an app's own topics holds now. Raises RunError if there is no such app."""
    return read_all(cluster, names.app, app_topic(cluster, names, name).tps)


def read_firings(cluster: Cluster, names: Names, follow: bool) -> Iterator[list[Firing]]:
    """Yields batches of the listed firings, for ever if it is to follow. Those of one key come in order."""
    if not follow:
        yield from map(_listed, read_topic(cluster, names, names.firings))
        return
    tps = app_topic(cluster, names, names.firings).tps
    starts = with_retries(lambda: cluster.starts(tps))
    with closing(cluster.clients.reader(names.app)) as consumer:
        consumer.assign([TopicPartition(*tp, offset) for tp, offset in starts.items()])
        while True:
            yield _listed(fetch(consumer, 0.2))


def read_dead_letters(cluster: Cluster, names: Names) -> Iterator[list[dict[str, Any]]]:
    """Yields batches of letters, as `schemas/dead-letter.avsc` defines them. Each partition's come in order."""
    for messages in read_topic(cluster, names, names.dead_letters):
        yield [avro.decode("dead-letter", message.value() or b"") for message in messages]


def _listed(messages: list[Message]) -> list[Firing]:
    firings = []
    for message in messages:
        if message.error():
            reached(message)  # This raises RunError for a fatal error, and other events don't matter here.
            continue
        firing, listed, _ = decode_firing(message.value() or b"")
        if listed:
            firings.append(firing)
    return firings
