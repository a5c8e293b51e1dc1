"""One destination's reader of the outbox."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident

from confluent_kafka import Consumer, Message, TopicPartition

from tocsin import avro
from tocsin.delivery.attempts import Abandoned
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.gate import Gate
from tocsin.delivery.ledger import Ledger
from tocsin.delivery.look_ahead import LookAhead
from tocsin.delivery.scheduler import QueuedEffect, Scheduler
from tocsin.delivery.sender import store_file
from tocsin.delivery.state import DestinationState
from tocsin.engine.outputs import Address
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import fetch, reached

_BUFFER_KIB = 4096
_LONGEST_BACKLOG_SECONDS = 5.0
"""For how long the outbox may go ahead of reminders and held alerts."""


@dataclass
class Ownership:
    """What the worker tells its outbox readers. It replaces the values, and never changes one in place."""

    ledgers: dict[int, Ledger]
    until: float = 0.0
    """The monotonic time up to which we are sure to own them."""
    closed: bool = False
    sending: set[int] = field(default_factory=set)
    """Their one word back: the threads that may have delivered something that is not yet noted."""


@dataclass
class _KafkaLane:
    ledger: Ledger
    state: DestinationState
    ownership: Ownership
    gate: Gate
    abandoned: bool = False
    """Should the partition come back, it is read again from its cursor."""
    file: int | None = None
    """The number of the file that is being read."""
    parts: list[bytes] = field(default_factory=list)

    def await_turn(self, not_before: float) -> None:
        while True:
            if not_before <= time.monotonic():
                self.gate.look()  # It may outlast the lease, so it comes first.
            self._require_ownership()
            self.ownership.sending.add(get_ident())
            if not_before <= time.monotonic() < self.ownership.until:
                return
            self.ownership.sending.discard(get_ident())
            if due := not_before <= time.monotonic():
                self.ledger.hurry()  # A commit renews the lease.
            time.sleep(0.005 if due else 0.05)

    def await_commit(self) -> None:
        self.ownership.sending.discard(get_ident())
        wanted = self.ledger.hurry()
        while self.ledger.confirmed < wanted:
            self._require_ownership()
            time.sleep(0.005)

    def _require_ownership(self) -> None:
        if self.ownership.closed or self.ownership.ledgers.get(self.ledger.partition) is not self.ledger:
            self.abandoned = True
            raise Abandoned


class OutboxReader:
    def __init__(self, address: Address, ownership: Ownership, destinations: Destinations, cluster: Cluster) -> None:
        self._address = address
        self._ownership = ownership
        self._destinations = destinations
        self._cluster = cluster
        self._look_ahead = LookAhead(address, destinations, self._open_reader)
        self._scheduler = Scheduler(address, destinations, meanwhile=self._read_ahead)
        self._lanes: dict[int, _KafkaLane] = {}
        self._partitions_owned = 0
        self._tended_at = 0.0

    def run(self) -> None:
        with closing(self._open_reader()) as consumer, closing(self._look_ahead):
            while not self._ownership.closed:
                self._ownership.sending.discard(get_ident())
                self._look_ahead.close()
                self._follow_ownership(consumer)
                for message in fetch(consumer, 0.1, most=200):
                    if (lane := self._lanes.get(message.partition() or 0)) and not lane.abandoned:
                        with suppress(Abandoned):
                            self._take(message, lane)
                with suppress(Abandoned):
                    self._tend()

    def _open_reader(self) -> Consumer:
        return self._cluster.reader(
            self._destinations.app, [], queued_max_messages_kbytes=_BUFFER_KIB, fetch_max_bytes=_BUFFER_KIB * 1024
        )

    def _read_ahead(self) -> None:
        self._look_ahead.go_on({number: lane.ledger for number, lane in self._lanes.items()})

    def _follow_ownership(self, consumer: Consumer) -> None:
        address, owned, before = self._address, self._ownership.ledgers, self._lanes
        lanes = {n: lane for n, lane in before.items() if owned.get(n) is lane.ledger and not lane.abandoned}
        new = {n: ledger for n, ledger in owned.items() if address in ledger.cursors and n not in lanes}
        if not new and len(lanes) == len(before) and len(owned) == self._partitions_owned:
            return
        if stale := [slot for slot in consumer.assignment() if slot.partition not in lanes]:
            consumer.incremental_unassign(stale)
        for number, ledger in new.items():
            lanes[number] = _KafkaLane(ledger, ledger.states[address], self._ownership, self._destinations.gate)
            consumer.incremental_assign([TopicPartition(ledger.topic(address), number, ledger.cursors[address].offset)])
        self._lanes, self._partitions_owned, self._tended_at = lanes, len(owned), time.monotonic()
        self._scheduler.own(list(lanes.values()), sum(1 / ledger.partitions for ledger in owned.values()))

    def _tend(self) -> None:
        cursors = [lane.ledger.cursors[self._address] for lane in self._lanes.values()]
        overdue = time.monotonic() - self._tended_at > _LONGEST_BACKLOG_SECONDS
        if caught_up := overdue or all(cursor.settled >= cursor.committed for cursor in cursors):
            self._tended_at = time.monotonic()
        self._scheduler.tend(caught_up)

    def _take(self, message: Message, lane: _KafkaLane) -> None:
        address, ledger, offset = self._address, lane.ledger, message.offset() or 0
        cursor = ledger.cursors[address]
        if message.error():
            if (end := reached(message)) is not None:
                ledger.reached_end(address, end)
        elif cursor.settled < cursor.emitted and offset >= cursor.offset:
            read = self._file if address == STORE else self._effects
            for sequence, handle in read(message.value() or b"", lane):
                if sequence >= cursor.settled:
                    ledger.begin(address, sequence)
                    handle()
                    ledger.settle(address, sequence, offset)

    def _effects(self, value: bytes, lane: _KafkaLane) -> Iterator[tuple[int, Callable[[], None]]]:
        firing, _, effects = decode_firing(value)
        inherited = lane.ledger.cursors[self._address].inherited
        for place, (_, sequence, payload) in enumerate(e for e in effects if e.address == self._address):
            yield (
                sequence,
                partial(self._scheduler.take, lane, QueuedEffect(firing, payload, place, sequence < inherited)),
            )

    def _file(self, value: bytes, lane: _KafkaLane) -> Iterator[tuple[int, Callable[[], None]]]:
        piece = avro.decode("file-part", value)
        if piece["sequence"] != lane.file or not piece["part"]:
            lane.file, lane.parts = piece["sequence"], []
        lane.parts.append(piece["data"])
        # A file whose first parts are settled already, or have aged out, never adds up.
        if len(lane.parts) == piece["parts"] == piece["part"] + 1:
            content, lane.parts = None if piece["data"] is None else b"".join(lane.parts), []
            yield piece["sequence"], partial(store_file, lane, self._destinations.store, piece["path"], content)
