"""Kafka clients: Tocsin's defaults, under the user's properties, under what the guarantees need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tocsin.common.errors import UsageError
from tocsin.kafka.client.library_log import library_log, log_filter
from tocsin.kafka.client.stalls import Reader

T = TypeVar("T")

_DEFAULTS = {
    "client.id": "tocsin",
    "retry.backoff.ms": 5,
    "reconnect.backoff.max.ms": 2000,
    # Else a client whose connections have all closed, even for being idle, starts over from the bootstrap
    # servers, and then waits for a coordinator that it has thrown away. We make a new client instead.
    "metadata.recovery.strategy": "none",
}
_CONSUMER_DEFAULTS = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 100}
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "group.protocol": "classic",
    "allow.auto.create.topics": False,
}
_PRODUCER = {"enable.idempotence": True, "acks": "all", "partitioner": "murmur2_random"}
# One value for all clients would make them fence each other.
_IDENTITIES = ("group.id", "group.instance.id", "transactional.id")

SESSION_TIMEOUT_MS = 10_000


@dataclass
class Clients:
    brokers: str
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    refused: bool = False
    """A handshake or a login has failed, which waiting is unlikely to mend."""

    def __post_init__(self) -> None:
        log_filter.hide(self.properties)
        for name in _IDENTITIES:
            if name in self.properties:
                raise UsageError(f"[kafka] can't set {name}: Tocsin derives it from --app and --instance")

    @property
    def last_failure(self) -> str:
        return (
            f"the last failure to connect: {log_filter.last_failure}"
            if log_filter.last_failure
            else "no connection has failed"
        )

    def number(self, name: str, default: int) -> int:
        return int(self.properties.get(name, default))

    def admin(self) -> AdminClient:
        return self._create(AdminClient, {}, {})

    def producer(self, **required: Any) -> Producer:
        defaults = {"compression.type": "lz4", "queue.buffering.max.messages": 1_000_000}
        return self._create(Producer, defaults, _PRODUCER | _dotted(required))

    def reader(self, group: str, **required: Any) -> Reader:
        """It never joins the group, and never commits."""
        fixed = {"group.id": group, "enable.partition.eof": True, "auto.offset.reset": "earliest"}
        return self._create(Reader, _CONSUMER_DEFAULTS, _CONSUMER | fixed | _dotted(required))

    def member(self, group: str, instance: str | None) -> Consumer:
        session = self.number("session.timeout.ms", SESSION_TIMEOUT_MS)
        defaults = {"session.timeout.ms": session, "heartbeat.interval.ms": min(1000, session // 4)}
        fixed = {"group.id": group, "partition.assignment.strategy": "range"}
        return self._create(
            Consumer, defaults, _CONSUMER | fixed | ({"group.instance.id": instance} if instance else {})
        )

    def _create(
        self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any], required: Mapping[str, Any]
    ) -> T:
        own = {"bootstrap.servers": self.brokers, "logger": library_log, "error_cb": self._note_error}
        try:
            return kind({**_DEFAULTS, **defaults, **self.properties, **required, **own})
        except KafkaException as error:
            raise UsageError(f"the Kafka settings are wrong: {describe(error)}") from None

    def _note_error(self, error: KafkaError) -> None:
        self.refused |= error.code() in (KafkaError._SSL, KafkaError._AUTHENTICATION)


def describe(error: KafkaException) -> str:
    cause = error.args[0]
    return log_filter.censor(cause.str() if isinstance(cause, KafkaError) else str(cause))


def _dotted(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in properties.items()}
