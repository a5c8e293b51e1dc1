"""The publisher writes the events of all clients to the topic, in rounds that share Kafka's round trips."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tocsin.common.errors import RunError, UsageError
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.stalls import within
from tocsin.server.riemann.events import Record
from tocsin.server.riemann.troubles import Troubles

log = logging.getLogger(__name__)

SECONDS_TO_WRITE = 10.0
MOST_WAITING_BYTES = 128 * 2**20

Outcomes = list[str | None]
"""This has, for each frame, why Kafka may lack one of its events, or None if it has them all."""


@dataclass
class _Request:
    frames: Sequence[Sequence[Record]]
    outcomes: Outcomes


@dataclass
class _Round:
    requests: list[_Request] = field(default_factory=list)
    size: int = 0
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Publisher:
    """A round writes all that came during the round before it. It is used on one event loop, which it never blocks."""

    def __init__(self, cluster: Cluster, topic: str, partitions: int, seconds: float = SECONDS_TO_WRITE) -> None:
        """A missing topic is created at once, with `partitions`, where -1 is the cluster's default."""
        self.topic = topic
        self._cluster, self._partitions, self._seconds = cluster, partitions, seconds
        self._producer: Producer | None = None
        self._next = _Round()
        self._rounds: asyncio.Task[None] | None = None
        self._troubles = Troubles()
        self._thread = ThreadPoolExecutor(1, "riemann-publisher")
        self._thread.submit(self._run, [])

    async def publish(self, frames: Sequence[Sequence[Record]]) -> Outcomes:
        """Writes the records of some frames, in the order of the calls."""
        request, joined = _Request(frames, [None] * len(frames)), self._next
        if joined.size > MOST_WAITING_BYTES:
            return ["too many events wait for Kafka: send these again later"] * len(frames)
        joined.requests.append(request)
        joined.size += sum(len(key) + len(value) for records in frames for key, value in records)
        if self._rounds is None or self._rounds.done():
            self._rounds = asyncio.create_task(self._run_rounds())
        await joined.done.wait()
        return request.outcomes

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _run_rounds(self) -> None:
        while self._next.requests:
            current, self._next = self._next, _Round()
            await asyncio.wrap_future(self._thread.submit(self._run, current.requests))
            current.done.set()

    def _run(self, requests: Sequence[_Request]) -> None:
        """Blocks for one round, and notes each failure in its request."""
        try:
            self._write(requests)
        except Exception as error:  # The round must end, or all clients would wait for ever.
            self._troubles.tell(failure := self._failure(error))
            if not isinstance(error, KafkaException | TimeoutError | RunError | UsageError):
                log.exception("writing events failed")
            if producer := self._producer:
                producer.purge(blocking=False)
            self._producer = None
            for request in requests:
                request.outcomes = [failure] * len(request.frames)

    def _write(self, requests: Sequence[_Request]) -> None:
        producer = self._producer = self._producer or within(self._seconds, self._connect)
        deadline, topic = time.monotonic() + self._seconds, self.topic

        def note(outcomes: Outcomes, frame: int, error: KafkaError | None, _: Message | None) -> None:
            if error:
                outcomes[frame] = failure = self._failure(KafkaException(error))
                self._troubles.tell(failure)
                if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    self._producer = None  # One that has lived through an outage may never work again.

        for request in requests:
            for frame, records in enumerate(request.frames):
                on_delivery = partial(note, request.outcomes, frame)
                for key, value in records:
                    try:
                        producer.produce(topic, value, key, -1, on_delivery)
                    except KafkaException as error:
                        on_delivery(error.args[0], None)
        if producer.flush(max(deadline - time.monotonic(), 0) + 2):
            raise TimeoutError

    def _connect(self) -> Producer:
        self._cluster.ensure({self.topic: (self._partitions, {})})
        producer = self._cluster.clients.producer(
            linger_ms=100,  # The flush that ends a round doesn't wait for it.
            message_timeout_ms=round(1000 * self._seconds),
            delivery_report_only_error=True,
            queue_buffering_max_messages=0,  # A round's size is limited here.
            allow_auto_create_topics=False,
        )
        # Otherwise the first record waits a second: https://github.com/confluentinc/librdkafka/issues/3202
        producer.list_topics(self.topic, self._seconds)
        return producer

    def _failure(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"can't write to {self.topic}: Kafka has not answered in {self._seconds:g} s"
        return f"can't write to {self.topic}: {describe(error) if isinstance(error, KafkaException) else error}"
