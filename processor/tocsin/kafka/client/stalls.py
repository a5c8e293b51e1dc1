"""This module notices a client that has stalled, so that its caller can replace it.

A librdkafka client that has lived through an outage can wait for ever, where a new one would work. For a consumer that
is assigned by hand, see https://github.com/confluentinc/librdkafka/issues/5153
"""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

if TYPE_CHECKING:
    from tocsin.kafka.client.librdkafka import ConsumerQueue
    from tocsin.kafka.client.message_columns import Run

T = TypeVar("T")
PartitionId = tuple[str, int]
"""A topic partition is its topic's name and its number."""
_EndOffsets = Callable[[Iterable[PartitionId]], dict[PartitionId, int]]

_SECONDS_TO_CLOSE = 3.0
_LEAST_SECONDS, _MOST_SECONDS = 3.0, 60.0


class Stale(Exception):
    """A reader gets nothing from a partition that has more. The caller should begin again with a new reader."""


def within(seconds: float, call: Callable[[], T]) -> T:
    """Runs a call that may ignore its own time-out on a thread. Raises TimeoutError, and abandons the call."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome.result(seconds)


def close_soon(close: Callable[[], None]) -> None:
    """Closes a client, but waits only a few seconds for that, and ignores Kafka's errors."""
    with suppress(TimeoutError, KafkaException):
        within(_SECONDS_TO_CLOSE, close)


class StallTimeout:
    """How long a partition may stand still. A cluster's readers share one.

    It doubles each time it runs out, since a fetch that is only slow would otherwise be cut short for ever. It goes
    back to its least once it has not run out for ten times its length.
    """

    def __init__(self) -> None:
        self._seconds, self._until = _LEAST_SECONDS, 0.0

    @property
    def seconds(self) -> float:
        return self._seconds if time.monotonic() < self._until else _LEAST_SECONDS

    def ran_out(self) -> None:
        self._seconds = min(2 * self.seconds, _MOST_SECONDS)
        self._until = time.monotonic() + 10 * self._seconds


class Reader(Consumer):
    """A consumer that is assigned by hand. After `watch`, its `consume` and `fetch_runs` raise Stale if it stalls."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._on_error = settings["error_cb"]
        self.is_behind = False
        """Whether the last `fetch_runs` got as much as it asked for."""
        self._readable_ends: _EndOffsets | None = None
        self._paused: set[PartitionId] = set()
        self._known: dict[PartitionId, int] = {}
        """This has the offset at which each partition was assigned or last ended, in case no record has come since."""
        self._positions: dict[PartitionId, int] = {}
        self._behind: set[PartitionId] = set()
        self._timeout, self._check_at = StallTimeout(), 0.0

    def watch(self, readable_ends: _EndOffsets, timeout: StallTimeout) -> None:
        """Turns on the check for stalls, which compares the reader's positions with `readable_ends`."""
        self._readable_ends, self._timeout = readable_ends, timeout

    def assign(self, partitions: list[TopicPartition]) -> None:
        super().assign(partitions)
        self._begin(partitions)

    def incremental_assign(self, partitions: list[TopicPartition]) -> None:
        super().incremental_assign(partitions)
        self._begin(partitions)

    def pause(self, partitions: list[TopicPartition]) -> None:
        super().pause(partitions)
        self._paused |= set(map(_tp, partitions))

    def resume(self, partitions: list[TopicPartition]) -> None:
        super().resume(partitions)
        self._paused -= set(map(_tp, partitions))

    def poll(self, timeout: float = -1) -> Message | None:
        if (message := super().poll(timeout)) is not None:
            self._note_ends([message])
        return message

    def consume(self, num_messages: int = 1, timeout: float = -1) -> list[Message]:
        messages = super().consume(num_messages, timeout)
        # Under a backlog, a partition may well wait for its turn.
        if len(messages) < num_messages:
            self._note_ends(messages)
            self._check()
        return messages

    def fetch_runs(self, most: int, timeout: float, with_headers: bool = True, with_ids: bool = False) -> list["Run"]:
        """Returns up to `most` messages and events, with the messages in columns. All input topics are read so.

        It waits, for up to `timeout` seconds, only if nothing is there. Even without `with_headers`, a run gets its
        headers if one of them names a schema. That is looked for `with_ids`, or if a key `may_be_encoded`.
        """
        runs, count = self._queue.take(most, timeout, with_headers, with_ids)
        self._note_ends([run for run in runs if isinstance(run, Message)])
        self.is_behind = count == most
        if not self.is_behind:
            self._check()
        return runs

    @cached_property
    def _queue(self) -> "ConsumerQueue":
        from tocsin.kafka.client.librdkafka import ConsumerQueue  # Commands that read no input need not load NumPy.

        return ConsumerQueue(self, self._on_error)

    def close(self) -> None:
        close_soon(super().close)

    def _begin(self, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._known[_tp(partition)] = partition.offset
            self._positions.pop(_tp(partition), None)

    def _note_ends(self, messages: list[Message]) -> None:
        for event in filter(Message.error, messages):
            if (tp := (event.topic() or "", event.partition() or 0)) in self._known:
                self._known[tp] = max(self._known[tp], event.offset() or 0)

    def _check(self) -> None:
        """Raises Stale if a partition has stood still, behind its end, from one check to the next."""
        if self._readable_ends is None or time.monotonic() <= self._check_at:
            return
        before, behind = self._positions, self._behind
        self._behind = set()
        reading = [partition for partition in self.assignment() if _tp(partition) not in self._paused]
        self._positions = {_tp(p): max(p.offset, self._known[_tp(p)]) for p in self.position(reading)}
        still = [tp for tp, position in self._positions.items() if before.get(tp) == position]
        with suppress(KafkaException):  # Then the trouble is not this client's.
            self._behind = {tp for tp, end in self._readable_ends(still).items() if end > self._positions[tp]}
        self._check_at = time.monotonic() + self._timeout.seconds
        if stalled := self._behind & behind:
            topic, number = stalled.pop()
            self._timeout.ran_out()
            raise Stale(f"nothing comes from {topic} partition {number}, though it has more")


def _tp(partition: TopicPartition) -> PartitionId:
    return partition.topic, partition.partition
