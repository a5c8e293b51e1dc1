"""The publisher writes the events of all clients to the topic, in rounds that share Kafka's round trips."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from threading import Condition, Thread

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
    done: Future[Outcomes] = field(default_factory=Future)


class Publisher:
    """A round writes all that came during the round before it, on the publisher's own thread."""

    def __init__(self, cluster: Cluster, topic: str, partitions: int, seconds: float = SECONDS_TO_WRITE) -> None:
        """A missing topic is created with `partitions`, where -1 is the cluster's default."""
        self.topic = topic
        self._cluster, self._partitions, self._seconds = cluster, partitions, seconds
        self._producer: Producer | None = None
        self._changed = Condition()
        self._waiting: list[_Request] = []
        self._waiting_bytes = 0
        self._is_closed = False
        self._troubles = Troubles()
        Thread(target=self._run, name="riemann-publisher", daemon=True).start()

    def publish(self, frames: Sequence[Sequence[Record]]) -> Future[Outcomes]:
        """Queues the records of some frames, and never blocks. Records are written in the order of the calls."""
        request = _Request(frames, [None] * len(frames))
        request.done.set_running_or_notify_cancel()  # A client that leaves doesn't take its events back.
        size = sum(len(key) + len(value) for records in frames for key, value in records)
        with self._changed:
            if self._waiting_bytes > MOST_WAITING_BYTES:
                request.done.set_result(["too many events wait for Kafka: send these again later"] * len(frames))
            else:
                self._waiting.append(request)
                self._waiting_bytes += size
                self._changed.notify()
        return request.done

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _run(self) -> None:
        requests: list[_Request] = []  # The first round is empty, and creates the topic for the workers.
        while True:
            if failure := self._try(requests):
                self._troubles.tell(failure)
            for request in requests:
                request.done.set_result(request.outcomes)
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    return
                requests, self._waiting, self._waiting_bytes = self._waiting, [], 0

    def _try(self, requests: Sequence[_Request]) -> str | None:
        """Runs a round, and returns one of its failures, if it had any."""
        try:
            self._write(requests)
        except Exception as error:  # The thread must go on, or all clients would wait for ever.
            failure = self._failure(error)
            if not isinstance(error, KafkaException | TimeoutError | RunError | UsageError):
                log.exception("writing events failed")
            if producer := self._producer:
                producer.purge(blocking=False)
            self._producer = None
            for request in requests:
                request.outcomes = [failure] * len(request.frames)
            return failure
        return next((outcome for request in requests for outcome in request.outcomes if outcome), None)

    def _write(self, requests: Sequence[_Request]) -> None:
        producer = self._producer = self._producer or within(self._seconds, self._connect)
        deadline, topic = time.monotonic() + self._seconds, self.topic

        def note(outcomes: Outcomes, frame: int, error: KafkaError | None, _: Message | None) -> None:
            if error:
                outcomes[frame] = self._failure(KafkaException(error))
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
