"""Reads an app's committed firings and dead letters."""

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


def read_firings(cluster: Cluster, names: Names, follow: bool) -> Iterator[list[Firing]]:
    """Those of one key come in order."""
    tps = app_topic(cluster, names, names.firings).tps
    if not follow:
        yield from map(_listed, read_all(cluster, names.app, tps))
        return
    starts = with_retries(lambda: cluster.starts(tps))
    with closing(cluster.clients.reader(names.app)) as consumer:
        consumer.assign([TopicPartition(*tp, offset) for tp, offset in starts.items()])
        while True:
            yield _listed(fetch(consumer, 0.2))


def read_dead_letters(cluster: Cluster, names: Names) -> Iterator[list[dict[str, Any]]]:
    """As `schemas/dead-letter.avsc` has them. Those of one partition come in order."""
    for messages in read_all(cluster, names.app, app_topic(cluster, names, names.dead_letters).tps):
        yield [avro.decode("dead-letter", message.value() or b"") for message in messages]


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
