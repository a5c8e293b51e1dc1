"""Reads the alerts of an app's sinks from Kafka, for callers that don't own its partitions."""

from collections.abc import Container, Iterator

import msgspec

from tocsin.delivery.correlation.effects import ALERT
from tocsin.delivery.scheduling.state import KEY_PREFIX, Alert, Name, decode_alert
from tocsin.kafka.changelog.snapshot import Records, read_state
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries

SavedAlert = tuple[str, Name, Alert]
"""A saved alert comes with its sink and its name."""


def saved_alerts(cluster: Cluster, app: str, state: Topic) -> list[SavedAlert]:
    """Returns the alerts of the last commits, in every phase. It blocks while it reads the whole state topic."""
    partitions = with_retries(lambda: read_state(cluster, app, state, lambda key: key.startswith(KEY_PREFIX)))
    return [alert for records in partitions for alert in alerts_in(records)]


def alerts_in(records: Records, but: Container[str] = ()) -> Iterator[SavedAlert]:
    """Yields the alerts among one partition's state records, but for those of these episodes."""
    for key in (key for key in records if key.startswith(KEY_PREFIX)):
        _, action, target, *name = msgspec.json.decode(key)
        if action == ALERT and name and name[0] not in but:  # The record with no name is the meter.
            yield target, (name[0], name[1]), decode_alert(records[key])
