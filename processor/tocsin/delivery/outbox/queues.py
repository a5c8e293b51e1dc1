"""One destination's place in one partition of the outbox: which of its queues to read, and from where."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tocsin.delivery.outbox.cursor import FAR, QUEUE_SIZE, Cursor
from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.scheduling.effects import QueuedEffect, QueuedFile
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.sending.destinations import STORE
from tocsin.engine.outputs import Address
from tocsin.kafka.records.messages import decode_firing
from tocsin.schemas import avro

MOST_EFFECTS, MOST_BYTES = 20_000, 32 * 2**20
"""How much of one priority a worker holds in memory for a destination. Its partitions share that evenly."""


@dataclass
class Ownership:
    """What the worker tells its outbox readers. It replaces the values, and never changes one in place."""

    outboxes: dict[int, OutboxCursors]
    until: float = 0.0
    """The monotonic time up to which we are sure to own them."""
    closed: bool = False
    sending: dict[Address, float] = field(default_factory=dict)
    """The readers write this one: which destinations may have a try under way, and when the latest began."""


class OutboxLane:
    """Only the outbox reader's thread uses it.

    A destination's queues lie interleaved in the partition, and one consumer reads them all. While it keeps up, it
    takes every effect in order. Once a queue has its fill in memory, the consumer passes over that queue's effects,
    and comes back for them later.
    """

    def __init__(self, address: Address, outbox: OutboxCursors, ownership: Ownership, scheduler: Scheduler) -> None:
        self.outbox, self.state = outbox, outbox.states[address]
        self.position: int | None = None
        """The offset from which the consumer goes on, or None while it doesn't read this partition."""
        self.share = 1.0
        """This partition's part of the memory."""
        self._address, self._ownership, self._scheduler = address, ownership, scheduler
        self._cursors = outbox.cursors[address]
        self._full: set[Cursor] = set()
        self._at_an_early_end: set[Cursor] = set()
        """These queues wait at an end whose start may be unread in another queue."""
        self._parts: list[bytes] = []
        self._file: int | None = None
        """The number of the file that `_parts` belong to."""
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
        self.outbox.hurry()  # A commit renews the lease.
        return False

    def request_commit(self) -> int:
        return self.outbox.hurry()

    def is_committed(self, request: int) -> bool:
        return self.outbox.confirmed >= request

    @property
    def has_unread(self) -> bool:
        with self.outbox.lock:
            return any(cursor.read < cursor.committed for cursor in self._cursors.values())

    @property
    def is_far_behind(self) -> bool:
        with self.outbox.lock:
            return any(cursor.committed - cursor.read > FAR for cursor in self._cursors.values())

    def wanted(self) -> tuple[int, int] | None:
        """The highest priority that has unread effects and room for them, and the offset to read from."""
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
        self.position, self._parts = offset, []

    def read(self, offset: int, value: bytes) -> None:
        """Hands the scheduler those of a message's effects that are next in their queues."""
        if self.position is None:
            return
        with self.outbox.lock:
            queues = {
                priority: cursor
                for priority, cursor in self._cursors.items()
                if cursor.read < cursor.emitted and self.position <= cursor.read_offset <= offset
                if cursor not in self._full
            }
            read = self._read_file if self._address == STORE else self._read_effects
            found = read(queues, offset, value) if queues else []
            if not self._parts:  # A file is read again from its first part.
                self.position = offset + 1
                for cursor in queues.values():
                    cursor.read_offset = max(cursor.read_offset, offset + 1)
                    if self._fill(cursor) >= 1:
                        self._full.add(cursor)
        for item in found:
            self._scheduler.take(self, item)

    def reached_end(self, offset: int) -> None:
        with self.outbox.lock:
            for cursor in self._cursors.values():
                has_seen_all = self.position is not None and self.position <= cursor.read_offset
                if has_seen_all and offset >= cursor.committed_end:
                    self.outbox.skip_to(self._address, cursor, cursor.committed)

    def _read_effects(self, queues: dict[int, Cursor], offset: int, value: bytes) -> list[QueuedEffect | QueuedFile]:
        firing, _, effects = decode_firing(value)
        found: list[QueuedEffect | QueuedFile] = []
        for place, (_, sequence, payload) in enumerate(e for e in effects if e.address == self._address):
            priority, number = divmod(sequence, QUEUE_SIZE)
            if (cursor := queues.get(priority)) is None or not cursor.read <= number < cursor.emitted:
                continue
            is_end = firing.status == "resolved"
            if is_end and self._others_lag(cursor, offset) and not self._scheduler.has_start(self, firing, place):
                cursor.read_offset = offset
                self._at_an_early_end.add(queues.pop(priority))
            elif settle := self._take(cursor, number, offset, len(value)):
                found.append(QueuedEffect(firing, payload, place, number < cursor.inherited, settle))
        return found

    def _read_file(self, queues: dict[int, Cursor], offset: int, value: bytes) -> list[QueuedEffect | QueuedFile]:
        piece, cursor = avro.decode("file-part", value), queues[0]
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
        """Gives the call that settles the effect, or None if it is settled already."""
        self.outbox.skip_to(self._address, cursor, number)
        if cursor.read != number:
            return None
        cursor.take(offset, size)
        return partial(self.outbox.settle, cursor, number)

    def _others_lag(self, cursor: Cursor, offset: int) -> bool:
        return any(c is not cursor and c.read < c.emitted and c.read_offset < offset for c in self._cursors.values())

    def _fill(self, cursor: Cursor) -> float:
        return max(len(cursor.pending) / MOST_EFFECTS, cursor.pending_bytes / MOST_BYTES) / self.share
