"""Implements the delivery queue on Kafka, which decides which of its bands to read next, and from which offset."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tocsin.delivery.outbox.cursor import BAND_SIZE, FAR, Cursor
from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.scheduling.effects import QueuedEffect, QueuedFile
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.sending.destinations import STORE
from tocsin.engine.outputs import Address
from tocsin.kafka.records.messages import decode_firing
from tocsin.schemas import avro

MOST_EFFECTS, MOST_BYTES = 20_000, 32 * 2**20
"""A worker holds this much of one priority in memory for a destination. Its partitions share that evenly."""


@dataclass
class Ownership:
    """This tells the outbox readers which partitions the worker owns, and for how long.

    The worker replaces its values, and never changes one in place.
    """

    outboxes: dict[int, OutboxCursors]
    until: float = 0.0
    """The worker is sure to own the partitions up to this monotonic time."""
    closed: bool = False
    sending: dict[Address, float] = field(default_factory=dict)
    """The readers note here each destination that may have a try under way, and when the latest began."""


class OutboxQueue:
    """This is one destination's delivery queue in one partition of the outbox. Only its reader's thread uses it.

    The queue's bands lie interleaved in the partition, and one consumer reads them all. While it keeps up, it takes
    every effect in order. Once a band has its fill in memory, the consumer passes over that band's effects, and comes
    back for them later. That is how a critical alert overtakes a storm without a second consumer.
    """

    def __init__(self, address: Address, outbox: OutboxCursors, ownership: Ownership, scheduler: Scheduler) -> None:
        self.outbox, self.state = outbox, outbox.states[address]
        self.position: int | None = None
        """The consumer goes on from this offset. It is None while the consumer doesn't read this partition."""
        self.share = 1.0
        """This partition may use this fraction of the memory."""
        self._address, self._ownership, self._scheduler = address, ownership, scheduler
        self._cursors = outbox.cursors[address]
        self._full: set[Cursor] = set()
        self._at_an_early_end: set[Cursor] = set()
        """These bands wait at an end whose start may be unread in another band."""
        self._parts: list[bytes] = []
        self._file: int | None = None
        """This is the number of the file that `_parts` belong to."""
        with outbox.lock:
            for cursor in self._cursors.values():
                cursor.rewind()

    def may_send(self) -> bool:
        ownership = self._ownership
        if ownership.closed or ownership.outboxes.get(self.outbox.partition) is not self.outbox:
            return False
        ownership.sending[self._address] = now = time.monotonic()  # First, so that a pause can't miss this try.
        if now < ownership.until:
            return True
        self.outbox.request_commit()  # A commit renews the lease.
        return False

    def request_commit(self) -> int:
        return self.outbox.request_commit()

    def is_committed(self, request: int) -> bool:
        return self.outbox.confirmed >= request

    @property
    def lag(self) -> int:
        """Returns how many committed effects are unread in the band that is furthest behind."""
        with self.outbox.lock:
            return max([0, *(cursor.committed - cursor.read for cursor in self._cursors.values())])

    def wanted(self) -> tuple[int, int] | None:
        """Returns the highest priority that has unread effects and room for them, and the offset to read from."""
        with self.outbox.lock:
            self._full = {cursor for cursor in self._full if self._fill(cursor) > 0.5}
            self._at_an_early_end = {c for c in self._at_an_early_end if self._others_lag(c, c.read_offset)}
            waiting = self._full | self._at_an_early_end
            offsets = {p: c.read_offset for p, c in self._cursors.items() if c.read < c.committed and c not in waiting}
        if not offsets:
            return None
        # Lesser effects just before the most severe one are taken on the way, which keeps a key's order.
        priority = max(offsets)
        return priority, min(offset for offset in offsets.values() if offset >= offsets[priority] - FAR)

    def move_to(self, offset: int | None) -> None:
        """Notes that the consumer has been moved to the offset or, with None, taken off the partition."""
        self.position, self._parts = offset, []

    def read(self, offset: int, value: bytes) -> None:
        """Hands the scheduler those of a message's effects that are next in their bands."""
        if self.position is None:
            return
        with self.outbox.lock:
            bands = {
                priority: cursor
                for priority, cursor in self._cursors.items()
                if cursor.read < cursor.emitted and self.position <= cursor.read_offset <= offset
                if cursor not in self._full
            }
            read = self._read_file if self._address == STORE else self._read_effects
            found = read(bands, offset, value) if bands else []
            if not self._parts:  # A file is read again from its first part.
                self.position = offset + 1
                for cursor in bands.values():
                    cursor.read_offset = max(cursor.read_offset, offset + 1)
                    if self._fill(cursor) >= 1:
                        self._full.add(cursor)
        for item in found:
            self._scheduler.take(self, item)

    def reached_end(self, offset: int) -> None:
        """Notes that the partition ends here. Committed effects that were not found on the way have aged out."""
        with self.outbox.lock:
            for cursor in self._cursors.values():
                has_seen_all = self.position is not None and self.position <= cursor.read_offset
                if has_seen_all and offset >= cursor.committed_end:
                    self.outbox.skip_to(self._address, cursor, cursor.committed)

    def _read_effects(self, bands: dict[int, Cursor], offset: int, value: bytes) -> list[QueuedEffect | QueuedFile]:
        firing, _, effects = decode_firing(value)
        found: list[QueuedEffect | QueuedFile] = []
        for place, (_, sequence, payload) in enumerate(e for e in effects if e.address == self._address):
            priority, number = divmod(sequence, BAND_SIZE)
            if (cursor := bands.get(priority)) is None or not cursor.read <= number < cursor.emitted:
                continue
            is_early = firing.status == "resolved" and self._others_lag(cursor, offset)
            if is_early and not self._scheduler.has_start(self, QueuedEffect(firing, payload, place)):
                cursor.read_offset = offset
                self._at_an_early_end.add(bands.pop(priority))
            elif settle := self._take(cursor, number, offset, len(value)):
                found.append(QueuedEffect(firing, payload, place, number < cursor.inherited, settle))
        return found

    def _read_file(self, bands: dict[int, Cursor], offset: int, value: bytes) -> list[QueuedEffect | QueuedFile]:
        piece, cursor = avro.decode("file-part", value), bands[0]
        if piece["sequence"] != self._file or not piece["part"]:
            self._file, self._parts = piece["sequence"], []
        self._parts.append(piece["data"])
        if piece["part"] + 1 < piece["parts"]:
            return []
        parts, self._parts = self._parts, []
        # A file whose first parts are settled already, or have aged out, doesn't add up.
        if len(parts) < piece["parts"] or not cursor.read <= piece["sequence"] < cursor.emitted:
            return []
        content = None if piece["data"] is None else b"".join(parts)
        settle = self._take(cursor, piece["sequence"], cursor.read_offset, len(content or b""))
        return [QueuedFile(piece["path"], lambda: content, settle)] if settle else []

    def _take(self, cursor: Cursor, number: int, offset: int, size: int) -> Callable[[], None] | None:
        """Returns the call that settles the effect, or None if it is settled already."""
        self.outbox.skip_to(self._address, cursor, number)
        if cursor.read != number:
            return None
        cursor.take(offset, size)
        return partial(self.outbox.settle, cursor, number)

    def _others_lag(self, cursor: Cursor, offset: int) -> bool:
        """Returns whether another band may have unread effects before the offset."""
        return any(c is not cursor and c.read < c.emitted and c.read_offset < offset for c in self._cursors.values())

    def _fill(self, cursor: Cursor) -> float:
        """Returns the fraction of its room in memory that a band uses."""
        return max(len(cursor.pending) / MOST_EFFECTS, cursor.pending_bytes / MOST_BYTES) / self.share
