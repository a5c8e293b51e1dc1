"""Reads the alerts of an app's sinks from Kafka, for those who don't own its partitions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tocsin.delivery.scheduling.state import KEY_PREFIX, Alert, DestinationState, Name
from tocsin.engine.outputs import Address
from tocsin.kafka.changelog.state import StateLog
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of

ALERT = "ALERT"
"""The action whose targets are sinks."""


class SavedAlert(NamedTuple):
    sink: str
    name: Name
    alert: Alert


def saved_alerts(cluster: Cluster, app: str, state: Topic) -> list[SavedAlert]:
    """Gives those of the last commits, in every stage. It reads the whole state topic, and keeps only them."""
    found: list[SavedAlert] = []
    for records in with_retries(lambda: _delivery_records(cluster, app, state)).values():
        StateLog().join(records)
        for key, value in records.items():
            found += _alerts_in(key, value)
    return found


def _delivery_records(cluster: Cluster, app: str, state: Topic) -> dict[int, dict[bytes, bytes]]:
    records: dict[int, dict[bytes, bytes]] = defaultdict(dict)
    starts, ends = cluster.starts(state.tps), cluster.readable_ends(state.tps)
    for messages in read_range(cluster, app, starts, ends, PATIENCE):
        for message in messages:
            if (key := message.key() or b"").startswith(KEY_PREFIX):
                if value := message.value():
                    records[tp_of(message)[1]][key] = value
                else:
                    records[tp_of(message)[1]].pop(key, None)
    return records


def _alerts_in(key: bytes, value: bytes) -> Iterator[SavedAlert]:
    _, action, target, *rest = msgspec.json.decode(key)
    if action == ALERT:
        state = DestinationState(Address(action, target))
        state.load(rest, value)
        yield from (SavedAlert(target, *item) for alerts in state.stages.values() for item in alerts.items())
