"""This module writes a commit's records and offsets in one Kafka transaction."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from tocsin.common.errors import RunError
from tocsin.kafka.client.clients import Clients, code_of, describe, timed_out
from tocsin.kafka.client.cluster import DENIED, PartitionId
from tocsin.kafka.client.stalls import within

log = logging.getLogger(__name__)

ANY_PARTITION = -1
_TIMEOUT_MS = 10_000
_LONGEST_TIMEOUT_MS = 640_000
_STALL_SECONDS = 10.0
"""A producer that makes no progress for this long is replaced."""
_LARGE_RECORDS, _LARGE_BYTES = 200_000, 128 * 2**20
_PERMANENT_ERRORS = DENIED | {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.FENCED_INSTANCE_ID,
}


@dataclass(frozen=True)
class Writes:
    """The keys and values that a commit writes to one topic partition."""

    topic: str
    partition: int
    records: Sequence[tuple[bytes | None, bytes | None]]


class Aborted(Exception):
    """The commit failed, or may have. What is in memory no longer counts: restore."""


class Transactions:
    """A worker's transactional producer, which is replaced after any failure. One thread at a time uses it."""

    def __init__(self, clients: Clients, id: str, batch_bytes: int) -> None:
        self._clients = clients
        self._id = id
        self._batch_bytes = batch_bytes
        self._timeout_ms = clients.number("transaction.timeout.ms", _TIMEOUT_MS)
        self._producer: Producer | None = None

    def connect(self) -> Producer:
        """Returns the producer, and creates one if there is none. Raises as `commit` does.

        A new producer ends whatever transaction its id left open, so a worker calls this before a restore.
        """
        if self._producer is None:
            timeouts = {"transaction_timeout_ms": self._timeout_ms, "message_timeout_ms": self._timeout_ms}
            producer = self._clients.producer(transactional_id=self._id, batch_size=self._batch_bytes, **timeouts)
            try:
                _repeat(producer.init_transactions)
            except KafkaException as error:
                raise _failure(error) from None
            self._producer = producer
        return self._producer

    def disconnect(self) -> None:
        self._producer = None

    def commit(self, writes: Sequence[Writes], offsets: list[TopicPartition], group: Any) -> dict[PartitionId, int]:
        """Writes the records and the group's offsets atomically, and blocks until Kafka has committed them.

        `group` is the member's generation. Returns the offset after the last record of each Writes. Raises Aborted if
        the commit failed or may have, and RunError if Kafka will refuse every commit.
        """
        self._allow_time_for(writes)
        producer = self.connect()
        ends: dict[PartitionId, int] = {}

        def note_end(error: KafkaError | None, message: Message) -> None:
            ends[message.topic() or "", message.partition() or 0] = (message.offset() or 0) + 1

        try:
            producer.begin_transaction()
            for batch in writes:
                _produce(producer, batch, note_end)
            # With the records in the log first, whoever takes over after the fence waits for them.
            _flush(producer)
            # The fence: this fails unless we are in the group's current generation.
            _send_offsets(producer, offsets, group)
            _repeat(producer.commit_transaction)
        except (KafkaException, SystemError) as error:
            self._abort(producer)
            raise _failure(error) from None
        return ends

    def _allow_time_for(self, writes: Sequence[Writes]) -> None:
        """Raises the transaction time-out for a large commit, which would otherwise be tried for ever."""
        records = sum(len(batch.records) for batch in writes)
        size = sum(len(value) for batch in writes for _, value in batch.records if value)
        needed = min(_TIMEOUT_MS * int(max(records / _LARGE_RECORDS, size / _LARGE_BYTES) + 1), _LONGEST_TIMEOUT_MS)
        if needed > max(self._timeout_ms, _TIMEOUT_MS):
            log.info("a commit of %s records needs a longer transaction time-out: %d s", f"{records:,}", needed // 1000)
            self._timeout_ms, self._producer = needed, None

    def _abort(self, producer: Producer) -> None:
        """Aborts and drops the producer. Even if the abort works, it may be waiting for a coordinator that has gone."""
        self._producer = None
        try:
            producer.abort_transaction(2.0)
        except (KafkaException, SystemError):
            producer.purge()


def _repeat(call: Callable[[float], Any]) -> None:
    """Repeats a transactional call while its error is retriable, for a limited time."""
    deadline = time.monotonic() + _STALL_SECONDS
    while True:
        try:
            call(_STALL_SECONDS / 2)
            return
        except KafkaException as error:
            if not error.args[0].retriable() or time.monotonic() > deadline:
                raise


def _flush(producer: Producer) -> None:
    """Waits for the producer's queue to empty, for as long as it keeps shrinking."""
    before = len(producer)
    while left := producer.flush(_STALL_SECONDS):
        if left >= before:
            raise _stalled_on("its records to be written")
        before = left


def _send_offsets(producer: Producer, offsets: list[TopicPartition], group: Any) -> None:
    """Adds the offsets to the transaction, on a thread that can be abandoned.

    If the coordinator that the producer knew has been away, the call never returns, whatever its time-out:
    https://github.com/confluentinc/librdkafka/issues/5456
    """
    try:
        within(_STALL_SECONDS, lambda: _repeat(partial(producer.send_offsets_to_transaction, offsets, group)))
    except TimeoutError:
        raise _stalled_on("the group's coordinator") from None


def _stalled_on(what: str) -> KafkaException:
    return timed_out(f"it waited {_STALL_SECONDS:.0f} s for {what}")


def _produce(producer: Producer, writes: Writes, on_last: Callable[[KafkaError | None, Message], None]) -> None:
    produce, topic, partition = producer.produce, writes.topic, writes.partition
    last = len(writes.records) - 1
    for n, (key, value) in enumerate(writes.records):
        while True:
            try:
                produce(topic, value, key, partition, on_last if n == last else None)
                break
            except BufferError:
                producer.poll(0.01)


def _failure(error: BaseException) -> BaseException:
    """Returns the exception that a failed transaction raises to its caller."""
    # The client raises a fatal error in one callback, then runs the next with that exception still set, which Python
    # turns into a SystemError: https://github.com/confluentinc/confluent-kafka-python/pull/1146
    while isinstance(error, SystemError) and error.__cause__:
        error = error.__cause__
    if not isinstance(error, KafkaException):
        return Aborted(repr(error)) if isinstance(error, SystemError) else error
    if code_of(error) in _PERMANENT_ERRORS:
        return RunError(f"Kafka refuses the app's commits: {describe(error)}")
    return Aborted(describe(error))
