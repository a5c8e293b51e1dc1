"""One destination's reader of the outbox."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from confluent_kafka import Consumer, Message, TopicPartition

from tocsin import avro
from tocsin.delivery.attempts import Abandoned, Attempt
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.ledger import Ledger
from tocsin.engine.outputs import Address
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import fetch, reached

_BUFFER_KIB = 4096


@dataclass
class Ownership:
    """What the worker tells its couriers. It replaces the values, and never changes one in place."""

    ledgers: dict[int, Ledger]
    until: float = 0.0
    """The monotonic time up to which we are sure to own them."""
    closed: bool = False


class Courier:
    def __init__(self, address: Address, ownership: Ownership, destinations: Destinations, cluster: Cluster) -> None:
        self._address = address
        self._ownership = ownership
        self._destinations = destinations
        self._cluster = cluster
        self._reading: dict[int, Ledger] = {}
        self._parts: dict[int, tuple[int, list[bytes]]] = {}
        """For each partition, the number of the file that is being read, and its parts so far."""

    def run(self) -> None:
        reader = self._cluster.reader(
            self._destinations.app, [], queued_max_messages_kbytes=_BUFFER_KIB, fetch_max_bytes=_BUFFER_KIB * 1024
        )
        with closing(reader) as consumer:
            while not self._ownership.closed:
                self._follow_ownership(consumer)
                for message in fetch(consumer, 0.1, most=200):
                    if ledger := self._reading.get(message.partition() or 0):
                        self._take(message, ledger)

    def _follow_ownership(self, consumer: Consumer) -> None:
        address = self._address
        wanted = {number: ledger for number, ledger in self._ownership.ledgers.items() if address in ledger.cursors}
        for number, ledger in list(self._reading.items()):
            if wanted.get(number) is not ledger:
                self._drop(number)
        stale = [slot for slot in consumer.assignment() if slot.partition not in self._reading]
        if stale:
            consumer.incremental_unassign(stale)
        for number, ledger in wanted.items():
            if number not in self._reading:
                self._reading[number] = ledger
                consumer.incremental_assign(
                    [TopicPartition(ledger.topic(address), number, ledger.cursors[address].offset)]
                )

    def _drop(self, number: int) -> None:
        del self._reading[number]
        self._parts.pop(number, None)

    def _take(self, message: Message, ledger: Ledger) -> None:
        address, offset = self._address, message.offset() or 0
        cursor = ledger.cursors[address]
        if message.error():
            if (end := reached(message)) is not None:
                ledger.reached_end(address, end)
        elif cursor.settled < cursor.emitted and offset >= cursor.offset:
            with suppress(Abandoned):
                for sequence, subject, attempt in self._attempts(message, ledger.partition):
                    if sequence >= cursor.settled:
                        failure = attempt.run(partial(self._await_turn, ledger))
                        ledger.settle(address, sequence, offset, subject, failure)

    def _attempts(self, message: Message, partition: int) -> Iterator[tuple[int, str, Attempt]]:
        if self._address != STORE:
            firing, _, effects = decode_firing(message.value() or b"")
            for effect in effects:
                if effect.address == self._address:
                    yield (
                        effect.sequence,
                        firing.id,
                        self._destinations.attempt(effect.address, firing, effect.payload),
                    )
            return
        piece = avro.decode("file-part", message.value() or b"")
        sequence, parts = self._parts.get(partition, (None, []))
        parts = [*parts, piece["data"]] if sequence == piece["sequence"] and piece["part"] else [piece["data"]]
        self._parts[partition] = piece["sequence"], parts
        # A file whose first parts are settled already, or have aged out, never adds up.
        if len(parts) == piece["parts"] == piece["part"] + 1:
            del self._parts[partition]
            content = None if piece["data"] is None else b"".join(parts)
            put = partial(self._destinations.store.put, piece["path"], content)
            yield piece["sequence"], piece["path"], Attempt(STORE, piece["path"], put)

    def _await_turn(self, ledger: Ledger, not_before: float) -> None:
        ownership = self._ownership
        while not ownership.closed and ownership.ledgers.get(ledger.partition) is ledger:
            if not_before <= time.monotonic() < ownership.until:
                return
            time.sleep(0.005 if not_before <= time.monotonic() else 0.05)
        # Should the partition come back, it is read again from its cursor.
        self._drop(ledger.partition)
        raise Abandoned
