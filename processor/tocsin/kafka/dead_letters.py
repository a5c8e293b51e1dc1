"""Reads an app's committed dead letters."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tocsin import avro
from tocsin.kafka.cluster import Cluster, patiently
from tocsin.kafka.firings import app_topic
from tocsin.kafka.reading import read_to
from tocsin.kafka.topics import Names


def read_dead_letters(cluster: Cluster, names: Names) -> Iterator[list[dict[str, Any]]]:
    """As `schemas/dead-letter.avsc` has them. Those of one partition come in order."""
    slots = app_topic(cluster, names, names.dead_letters).slots
    starts, ends = patiently(lambda: (cluster.starts(slots), cluster.ends(slots)))
    with closing(cluster.clients.reader(names.app)) as consumer:
        for messages in read_to(consumer, starts, ends):
            yield [avro.decode("dead-letter", message.value() or b"") for message in messages]
