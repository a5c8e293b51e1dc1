"""This module creates every Kafka client, and reads their errors.

A client's settings have three layers: Tocsin's defaults, then the user's properties, then what the guarantees need.
"""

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
    # By default, a client whose connections have all closed, even for being idle, starts over from the bootstrap
    # servers, and then waits for a coordinator that it has thrown away. We make a new client instead. The wait is
    # reported for producers in https://github.com/confluentinc/librdkafka/issues/5511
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
    """A factory for the clients of one cluster. Its methods raise UsageError if the user's properties are wrong."""

    brokers: str
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    refused: bool = False
    """Whether a TLS handshake or a login has failed, which waiting is unlikely to mend."""

    def __post_init__(self) -> None:
        log_filter.hide(self.properties)
        for name in _IDENTITIES:
            if name in self.properties:
                raise UsageError(f"[kafka] can't set {name}: Tocsin derives it from --app and --instance")

    @property
    def last_failure(self) -> str:
        """Describes the last failed connection of any client, for a log line."""
        failure = log_filter.last_failure
        return f"the last failure to connect: {failure}" if failure else "no connection has failed"

    @property
    def session_ms(self) -> int:
        return self.number("session.timeout.ms", SESSION_TIMEOUT_MS)

    def number(self, name: str, default: int) -> int:
        """Returns the user's value of a numeric property, or the default."""
        return int(self.properties.get(name, default))

    def admin(self) -> AdminClient:
        return self._create(AdminClient, {}, {})

    def producer(self, **required: Any) -> Producer:
        """Creates an idempotent producer. `required` has properties with `_` in place of each dot."""
        defaults = {"compression.type": "lz4", "queue.buffering.max.messages": 1_000_000}
        return self._create(Producer, defaults, _PRODUCER | _dotted(required))

    def reader(self, group: str, **required: Any) -> Reader:
        """Creates a consumer that is assigned by hand. It never joins the group, and never commits."""
        fixed = {"group.id": group, "enable.partition.eof": True, "auto.offset.reset": "earliest"}
        return self._create(Reader, _CONSUMER_DEFAULTS, _CONSUMER | fixed | _dotted(required))

    def member(self, group: str, instance: str | None) -> Consumer:
        """Creates a consumer that joins the group. With an `instance` name, it is a static member."""
        defaults = {"session.timeout.ms": self.session_ms, "heartbeat.interval.ms": min(1000, self.session_ms // 4)}
        fixed = {"group.id": group, "partition.assignment.strategy": "range"}
        named = {"group.instance.id": instance} if instance else {}
        return self._create(Consumer, defaults, _CONSUMER | fixed | named)

    def _create(self, kind: Callable[..., T], defaults: Mapping[str, Any], required: Mapping[str, Any]) -> T:
        own = {"bootstrap.servers": self.brokers, "logger": library_log, "error_cb": self._note_error}
        try:
            return kind({**_DEFAULTS, **defaults, **self.properties, **required, **own})
        except KafkaException as error:
            raise UsageError(f"the Kafka settings are wrong: {describe(error)}") from None

    def _note_error(self, error: KafkaError) -> None:
        self.refused |= error.code() in (KafkaError._SSL, KafkaError._AUTHENTICATION)


def code_of(error: BaseException) -> int:
    """Returns the KafkaError code of a KafkaException."""
    return int(error.args[0].code())


def timed_out(reason: str) -> KafkaException:
    """Returns the exception for a wait that Tocsin gave up, so that callers treat it like the client's own."""
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, reason))


def describe(error: BaseException) -> str:
    """Returns the text of a KafkaException without secrets, for a message."""
    cause = error.args[0]
    return log_filter.censor(cause.str() if isinstance(cause, KafkaError) else str(cause))


def _dotted(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in properties.items()}
