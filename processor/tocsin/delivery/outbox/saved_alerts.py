"""Reads the alerts of an app's sinks from Kafka, for callers that don't own its partitions."""

from collections import defaultdict

import msgspec

from tocsin.delivery.scheduling.state import KEY_PREFIX, Alert, Name, decode_alert
from tocsin.kafka.changelog.state import StateLog
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of

ALERT = "ALERT"
"""The targets of this action are sinks."""

SavedAlert = tuple[str, Name, Alert]
"""A saved alert comes with its sink and its name."""


def saved_alerts(cluster: Cluster, app: str, state: Topic) -> list[SavedAlert]:
    """Returns the alerts of the last commits, in every phase. It blocks while it reads the whole state topic."""
    found: list[SavedAlert] = []
    for records in with_retries(lambda: _delivery_records(cluster, app, state)).values():
        StateLog().join(records)
        for key, value in records.items():
            _, action, target, *name = msgspec.json.decode(key)
            if action == ALERT and name:  # The record with no name is the meter.
                found.append((target, (name[0], name[1]), decode_alert(value)))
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
