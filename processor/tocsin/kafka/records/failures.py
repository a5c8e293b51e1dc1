"""An app's failed list: the effects that were set aside."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException, Message

from tocsin.common.errors import RunError
from tocsin.engine.outputs import Address
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.reading import read_all
from tocsin.kafka.client.writing import Writer
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.plugin import Firing
from tocsin.schemas import avro


@dataclass(frozen=True)
class Failed:
    address: Address
    subject: str
    reason: str
    time: int
    firing: Firing | None
    """None for a file."""
    payload: Any
    partition: int
    record: dict[str, Any]
    has_effect: bool
    """False if the action failed before it had made one, so that there is nothing to send."""


class FailedList:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster = cluster
        self._names = names
        self._writer = Writer(cluster.clients, names.failed)

    def read(self) -> list[Failed]:
        """In the order in which they failed."""
        entries: dict[tuple[Any, ...], Failed] = {}
        for message in self._messages(self._names.failed):
            record = avro.decode("failure", message.value() or b"")
            identity = record["action"], record["target"], record["subject"], record["firing"]
            if record["closed"]:
                entries.pop(identity, None)
            else:
                entries[identity] = _failed(record, message.partition() or 0)
        return sorted(entries.values(), key=lambda failed: failed.time)

    def ended(self, episodes: Collection[str]) -> set[str]:
        """Those of the episodes that are resolved."""
        messages = self._messages(self._names.firings) if episodes else ()
        firings = (decode_firing(message.value() or b"")[0] for message in messages)
        return {firing.episode for firing in firings if firing.status == "resolved" and firing.episode in episodes}

    def close(self, failed: Failed) -> None:
        """Takes it off the list."""
        try:
            self._writer.write(avro.encode("failure", **failed.record | {"closed": True}), None, failed.partition)
        except KafkaException as error:
            raise RunError(f"can't take {failed.subject} off the failed list: {describe(error)}") from None

    def _messages(self, name: str) -> Iterator[Message]:
        for messages in read_all(self._cluster, self._names.app, app_topic(self._cluster, self._names, name).tps):
            yield from messages


def _failed(record: dict[str, Any], partition: int) -> Failed:
    firing, _, effects = decode_firing(record["firing"]) if record["firing"] else (None, False, [])
    payload, has_effect = effects[0].payload if effects else None, bool(effects) or firing is None
    address = Address(record["action"], record["target"])
    return Failed(
        address, record["subject"], record["reason"], record["time"], firing, payload, partition, record, has_effect
    )
