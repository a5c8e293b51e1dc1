"""Reads an app's committed dead letters."""

from collections.abc import Iterator
from typing import Any

from tocsin import avro
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.firings import app_topic
from tocsin.kafka.reading import read_all
from tocsin.kafka.topics import Names


def read_dead_letters(cluster: Cluster, names: Names) -> Iterator[list[dict[str, Any]]]:
    """As `schemas/dead-letter.avsc` has them. Those of one partition come in order."""
    for messages in read_all(cluster, names.app, app_topic(cluster, names, names.dead_letters).slots):
        yield [avro.decode("dead-letter", message.value() or b"") for message in messages]
