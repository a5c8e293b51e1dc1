"""Runs one destination's thread, which reads the outbox and polls the scheduler."""

import time
from contextlib import closing, suppress

from confluent_kafka import Consumer, TopicPartition

from tocsin.delivery.outbox.cursor import FAR
from tocsin.delivery.outbox.queues import OutboxQueue, Ownership
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.sending.destinations import STORE, Destinations
from tocsin.engine.outputs import Address
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.reading import fetch, reached
from tocsin.kafka.client.stalls import Stale
from tocsin.kafka.topics.app_topics import Names

_BUFFER_KIB = 4096
_BATCH = 200
_IDLE_SECONDS, _BUSY_SECONDS = 0.1, 0.01
_HEAD_START_SECONDS = 1.0
"""Other partitions wait this long for one that has more severe effects, and no longer, since its broker may be away."""
_LONGEST_BACKLOG_SECONDS = 5.0
"""The outbox may go ahead of reminders and held alerts for this long."""


class OutboxReader:
    """A reader feeds one destination's scheduler from all its delivery queues, with one consumer."""

    def __init__(self, address: Address, ownership: Ownership, destinations: Destinations, cluster: Cluster) -> None:
        self.scheduler = Scheduler(address, destinations)
        self._address = address
        self._ownership = ownership
        self._names = names = Names(destinations.app)
        self._topic = names.dumps if address == STORE else names.firings
        self._cluster = cluster
        self._queues: dict[int, OutboxQueue] = {}
        self._partitions_owned = 0
        self._tended_at = 0.0
        self._first_priority, self._first_since = 0, 0.0
        """These are the highest priority that any queue wants to read, and since when."""

    def run(self) -> None:
        """Reads and delivers until the ownership is closed. A consumer that has gone stale is replaced."""
        while not self._ownership.closed:
            with suppress(Stale), closing(self._open_consumer()) as consumer:
                while not self._ownership.closed:
                    self._step(consumer)
            for queue in self._queues.values():
                queue.move_to(None)

    def _open_consumer(self) -> Consumer:
        buffers = {"queued_max_messages_kbytes": _BUFFER_KIB, "fetch_max_bytes": _BUFFER_KIB * 1024}
        return self._cluster.reader(self._names.app, [self._topic], **buffers)

    def _step(self, consumer: Consumer) -> None:
        self._follow_ownership(consumer)
        self._steer(consumer)
        # No call waits for both Kafka and the tries under way, so this waits for whichever is likelier to have news.
        is_sending = self.scheduler.is_sending
        timeout = _IDLE_SECONDS if self.scheduler.is_idle else _BUSY_SECONDS
        messages = fetch(consumer, 0 if is_sending else timeout, _BATCH)
        for message in messages:
            queue = self._queues.get(message.partition() or 0)
            if message.error():
                if (end := reached(message)) is not None and queue:
                    queue.reached_end(end)
            elif queue:
                queue.read(message.offset() or 0, message.value() or b"")
        overdue = time.monotonic() - self._tended_at > _LONGEST_BACKLOG_SECONDS
        if caught_up := overdue or not any(queue.lag for queue in self._queues.values()):
            self._tended_at = time.monotonic()
        self.scheduler.poll(caught_up, wait=_BUSY_SECONDS if is_sending and not messages else 0)
        if not self.scheduler.is_sending:
            self._ownership.sending.pop(self._address, None)

    def _follow_ownership(self, consumer: Consumer) -> None:
        """Opens a delivery queue for each partition that the worker has gained, and drops those that it has lost."""
        address, owned, before = self._address, self._ownership.outboxes, self._queues
        queues = {number: queue for number, queue in before.items() if owned.get(number) is queue.outbox}
        new = {number: outbox for number, outbox in owned.items() if address in outbox.cursors and number not in queues}
        if not new and len(queues) == len(before) and len(owned) == self._partitions_owned:
            return
        for number in before.keys() - queues.keys():
            self._move(consumer, before[number], None)
        queues |= {n: OutboxQueue(address, outbox, self._ownership, self.scheduler) for n, outbox in new.items()}
        for queue in queues.values():
            queue.share = 1 / len(queues)
        self._queues, self._partitions_owned, self._tended_at = queues, len(owned), time.monotonic()
        self.scheduler.own(list(queues.values()), sum(1 / outbox.partitions for outbox in owned.values()))

    def _steer(self, consumer: Consumer) -> None:
        """Points the consumer at what is wanted. Where all is read, it stays, to hear of the next effect at once."""
        wanted, now = {queue: queue.wanted() for queue in self._queues.values()}, time.monotonic()
        first = max((priority for priority, _ in filter(None, wanted.values())), default=0)
        if first != self._first_priority:
            self._first_priority, self._first_since = first, now
        for queue, want in wanted.items():
            # The consumer has one buffer, in which severe effects would wait behind another partition's storm.
            if want and (want[0] == first or queue.lag <= FAR or now > self._first_since + _HEAD_START_SECONDS):
                if queue.position is None or not want[1] - FAR <= queue.position <= want[1]:
                    self._move(consumer, queue, want[1])
            elif queue.position is not None and queue.lag:
                self._move(consumer, queue, None)

    def _move(self, consumer: Consumer, queue: OutboxQueue, offset: int | None) -> None:
        if queue.position is not None:
            consumer.incremental_unassign([TopicPartition(self._topic, queue.outbox.partition)])
        if offset is not None:
            consumer.incremental_assign([TopicPartition(self._topic, queue.outbox.partition, offset)])
        queue.move_to(offset)
