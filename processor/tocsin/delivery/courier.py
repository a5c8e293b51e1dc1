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
from tocsin.delivery.book import Book
from tocsin.delivery.desk import Desk, Effect, store_file
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.gate import Gate
from tocsin.delivery.ledger import Ledger
from tocsin.delivery.scout import Scout
from tocsin.engine.outputs import Address
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import fetch, reached

_BUFFER_KIB = 4096
_LONGEST_BACKLOG_SECONDS = 5.0
"""For how long the outbox may go ahead of reminders and held alerts."""


@dataclass
class Ownership:
    """What the worker tells its couriers. It replaces the values, and never changes one in place."""

    ledgers: dict[int, Ledger]
    until: float = 0.0
    """The monotonic time up to which we are sure to own them."""
    closed: bool = False
    sending: set[int] = field(default_factory=set)
    """The couriers' one word back: the threads that may have delivered something that is not yet noted."""


@dataclass
class _Tray:
    ledger: Ledger
    book: Book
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


class Courier:
    def __init__(self, address: Address, ownership: Ownership, destinations: Destinations, cluster: Cluster) -> None:
        self._address = address
        self._ownership = ownership
        self._destinations = destinations
        self._cluster = cluster
        self._scout = Scout(address, destinations, self._open_reader)
        self._desk = Desk(address, destinations, meanwhile=self._look_ahead)
        self._trays: dict[int, _Tray] = {}
        self._partitions_owned = 0
        self._tended_at = 0.0

    def run(self) -> None:
        with closing(self._open_reader()) as consumer, closing(self._scout):
            while not self._ownership.closed:
                self._ownership.sending.discard(get_ident())
                self._scout.close()
                self._follow_ownership(consumer)
                for message in fetch(consumer, 0.1, most=200):
                    if (tray := self._trays.get(message.partition() or 0)) and not tray.abandoned:
                        with suppress(Abandoned):
                            self._take(message, tray)
                with suppress(Abandoned):
                    self._tend()

    def _open_reader(self) -> Consumer:
        return self._cluster.reader(
            self._destinations.app, [], queued_max_messages_kbytes=_BUFFER_KIB, fetch_max_bytes=_BUFFER_KIB * 1024
        )

    def _look_ahead(self) -> None:
        self._scout.go_on({number: tray.ledger for number, tray in self._trays.items()})

    def _follow_ownership(self, consumer: Consumer) -> None:
        address, owned, before = self._address, self._ownership.ledgers, self._trays
        trays = {n: tray for n, tray in before.items() if owned.get(n) is tray.ledger and not tray.abandoned}
        new = {n: ledger for n, ledger in owned.items() if address in ledger.cursors and n not in trays}
        if not new and len(trays) == len(before) and len(owned) == self._partitions_owned:
            return
        if stale := [slot for slot in consumer.assignment() if slot.partition not in trays]:
            consumer.incremental_unassign(stale)
        for number, ledger in new.items():
            trays[number] = _Tray(ledger, ledger.books[address], self._ownership, self._destinations.gate)
            consumer.incremental_assign([TopicPartition(ledger.topic(address), number, ledger.cursors[address].offset)])
        self._trays, self._partitions_owned, self._tended_at = trays, len(owned), time.monotonic()
        self._desk.own(list(trays.values()), sum(1 / ledger.partitions for ledger in owned.values()))

    def _tend(self) -> None:
        cursors = [tray.ledger.cursors[self._address] for tray in self._trays.values()]
        overdue = time.monotonic() - self._tended_at > _LONGEST_BACKLOG_SECONDS
        if caught_up := overdue or all(cursor.settled >= cursor.committed for cursor in cursors):
            self._tended_at = time.monotonic()
        self._desk.tend(caught_up)

    def _take(self, message: Message, tray: _Tray) -> None:
        address, ledger, offset = self._address, tray.ledger, message.offset() or 0
        cursor = ledger.cursors[address]
        if message.error():
            if (end := reached(message)) is not None:
                ledger.reached_end(address, end)
        elif cursor.settled < cursor.emitted and offset >= cursor.offset:
            read = self._file if address == STORE else self._effects
            for sequence, handle in read(message.value() or b"", tray):
                if sequence >= cursor.settled:
                    ledger.begin(address, sequence)
                    handle()
                    ledger.settle(address, sequence, offset)

    def _effects(self, value: bytes, tray: _Tray) -> Iterator[tuple[int, Callable[[], None]]]:
        firing, _, effects = decode_firing(value)
        inherited = tray.ledger.cursors[self._address].inherited
        for place, (_, sequence, payload) in enumerate(e for e in effects if e.address == self._address):
            yield sequence, partial(self._desk.take, tray, Effect(firing, payload, place, sequence < inherited))

    def _file(self, value: bytes, tray: _Tray) -> Iterator[tuple[int, Callable[[], None]]]:
        piece = avro.decode("file-part", value)
        if piece["sequence"] != tray.file or not piece["part"]:
            tray.file, tray.parts = piece["sequence"], []
        tray.parts.append(piece["data"])
        # A file whose first parts are settled already, or have aged out, never adds up.
        if len(tray.parts) == piece["parts"] == piece["part"] + 1:
            content, tray.parts = None if piece["data"] is None else b"".join(tray.parts), []
            yield piece["sequence"], partial(store_file, tray, self._destinations.store, piece["path"], content)
