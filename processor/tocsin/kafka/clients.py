"""Kafka clients: Tocsin's defaults, under the user's properties, under what the guarantees need."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tocsin.errors import UsageError
from tocsin.kafka.watching import Reader

T = TypeVar("T")

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_FAILURES = 30


class _Noise(logging.Filter):
    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        # While a broker is away, each client reports some twenty failed connections a second.
        if message.startswith("FAIL "):
            if time.monotonic() < self._quiet_until:
                return False
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_FAILURES
        # The user's properties go to every client, and each warns of those that are meant for another kind.
        return "CONFWARN" not in message


_library_log = logging.getLogger("librdkafka")
_library_log.addFilter(_Noise())

_DEFAULTS = {"client.id": "tocsin", "retry.backoff.ms": 5, "reconnect.backoff.max.ms": 2000}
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
    last_error: str = ""
    """Why a connection last failed."""

    def __post_init__(self) -> None:
        for name in _IDENTITIES:
            if name in self.properties:
                raise UsageError(f"[kafka] can't set {name}: Tocsin derives it from --app and --instance")

    @property
    def last_words(self) -> str:
        return f"the last failure to connect: {self.last_error}" if self.last_error else "no connection has failed"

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
        own = {"bootstrap.servers": self.brokers, "logger": _library_log, "error_cb": self._note_error}
        try:
            return kind({**_DEFAULTS, **defaults, **self.properties, **required, **own})
        except KafkaException as error:
            raise UsageError(f"the Kafka settings are wrong: {describe(error)}") from None

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()


def describe(error: KafkaException) -> str:
    cause = error.args[0]
    return cause.str() if isinstance(cause, KafkaError) else str(cause)


def _dotted(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in properties.items()}
