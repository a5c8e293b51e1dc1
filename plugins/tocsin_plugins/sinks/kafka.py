"""Implements the `kafka` sink, which writes one JSON message for each notice, keyed by its rule and key."""

import logging
import time
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Notice, Reject, Retry, Services, Sink, SinkType, hookimpl


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    topic: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    brokers: str | None = None
    properties: dict[str, str | int | bool] = {}
    timeout: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 10


class KafkaSink(Sink):
    """This sink has a producer of its own, and `send` blocks until the brokers have acknowledged the notice."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._settings = msgspec.convert(table, _Settings, strict=False)
        if names := self._settings.properties.keys() & {"bootstrap.servers", "metadata.broker.list"}:
            raise ValueError(f"give brokers in place of {min(names)}, or that cluster would get the app's credentials")

    def attach(self, services: Services) -> None:
        from confluent_kafka import KafkaException, Producer

        settings = self._settings
        # Another cluster is not shown the credentials of the app's.
        cluster = {"bootstrap.servers": settings.brokers} if settings.brokers else dict(services.kafka)
        if "bootstrap.servers" not in cluster:
            raise ValueError("the app has no brokers, so the sink needs its own")
        defaults = {"client.id": "tocsin", "linger.ms": 0, "partitioner": "murmur2_random"}
        required = {"enable.idempotence": True, "acks": "all", "logger": logging.getLogger("librdkafka")}
        required["message.timeout.ms"] = round(settings.timeout * 1000)
        self._properties = defaults | cluster | settings.properties | required
        try:
            self._producer = Producer(self._properties)
        except KafkaException as error:
            raise ValueError(error.args[0].str()) from None

    def probe(self) -> str:
        from confluent_kafka import KafkaException

        try:
            if self._settings.topic not in self._producer.list_topics(timeout=self._settings.timeout).topics:
                raise Retry(f"there is no topic {self._settings.topic}, or no right to it")
        except KafkaException as error:
            raise Retry(f"its brokers don't answer: {error.args[0].str()}") from None
        return "its topic is there"

    def send(self, notice: Notice) -> None:
        from confluent_kafka import KafkaError, KafkaException, Producer

        firing, topic, producer = notice.firing, self._settings.topic, self._producer
        key = msgspec.json.encode([notice.app, firing.stream, firing.rule, *firing.key.values()])
        errors: list[KafkaError | None] = []
        try:
            value = msgspec.json.encode(notice.to_json())
            producer.produce(topic, value, key, headers={"id": notice.id}, on_delivery=lambda e, _: errors.append(e))
            deadline = time.monotonic() + self._settings.timeout + 5
            while not errors and time.monotonic() < deadline:
                producer.poll(0.01)  # Another thread's poll may bring this notice's outcome.
        except KafkaException as raised:
            errors.append(raised.args[0])
        if (error := errors[0] if errors else KafkaError(KafkaError._TIMED_OUT)) is None:
            return
        if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD):
            raise Reject(f"the topic {topic} refuses the notice: {error.str()}")
        # A producer that has failed may go on failing, or believe for minutes that the topic is missing.
        if self._producer is producer:
            self._producer = Producer(self._properties)
        producer.purge()
        raise Retry(f"can't write to the topic {topic} (is it there, and are its brokers?): {error.str()}", away=True)


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("kafka", KafkaSink, concurrency=8)]
