"""This module reads an app's failed list, which has the effects that delivery has set aside, and closes entries."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from confluent_kafka import KafkaException, Message

from tocsin.common.errors import RunError
from tocsin.engine.outputs import Address
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.writing import Writer
from tocsin.kafka.records.listings import read_topic
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import Firing
from tocsin.schemas import avro


@dataclass(frozen=True)
class Failed:
    """One entry of the failed list."""

    address: Address
    subject: str
    reason: str
    time: int
    firing: Firing | None
    """This is None if the effect was a file."""
    payload: Any
    partition: int
    record: dict[str, Any]
    has_effect: bool
    """This is False if the action failed before it made an effect, so that there is nothing to send."""


class FailedList:
    """The topic <app>.failed, as commands see it. Its methods block, and read a whole topic."""

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster = cluster
        self._names = names
        self._writer = Writer(cluster.clients, names.failed)

    def read(self) -> list[Failed]:
        """Returns the entries that are not closed, in the order in which they failed."""
        entries: dict[tuple[Any, ...], Failed] = {}
        for message in self._messages(self._names.failed):
            record = avro.decode("failure", message.value() or b"")
            identity = record["action"], record["target"], record["subject"], record["firing"]
            if record["closed"]:
                entries.pop(identity, None)
            else:
                entries[identity] = _failed(record, message.partition() or 0)
        return sorted(entries.values(), key=lambda failed: failed.time)

    def outdated(self, entries: Collection[Failed]) -> dict[tuple[Address, str], str]:
        """Returns what has overtaken some of these starts and updates, by address and subject: "ended" or "changed"."""
        by_episode: dict[str, list[tuple[Failed, int]]] = defaultdict(list)
        for entry in entries:
            if entry.firing:
                by_episode[entry.firing.episode].append((entry, entry.firing.update))
        found: dict[tuple[Address, str], str] = {}
        for message in self._messages(self._names.firings) if by_episode else ():
            firing, _, effects = decode_firing(message.value() or b"")
            for entry, update in by_episode.get(firing.episode, ()):
                if firing.status == "resolved":
                    found[entry.address, entry.subject] = "ended"
                elif firing.update > update and any(effect.address == entry.address for effect in effects):
                    found.setdefault((entry.address, entry.subject), "changed")
        return found

    def close(self, failed: Failed) -> None:
        """Takes an entry off the list. Raises RunError if Kafka doesn't take the record."""
        try:
            self._writer.write(avro.encode("failure", **failed.record | {"closed": True}), None, failed.partition)
        except KafkaException as error:
            raise RunError(f"can't take {failed.subject} off the failed list: {describe(error)}") from None

    def _messages(self, name: str) -> Iterator[Message]:
        return chain.from_iterable(read_topic(self._cluster, self._names, name))


def _failed(record: dict[str, Any], partition: int) -> Failed:
    firing, _, effects = decode_firing(record["firing"]) if record["firing"] else (None, False, [])
    payload = effects[0].payload if effects else None
    has_effect = bool(effects) or firing is None
    address, subject = Address(record["action"], record["target"]), record["subject"]
    return Failed(address, subject, record["reason"], record["time"], firing, payload, partition, record, has_effect)
