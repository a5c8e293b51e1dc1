"""How far each destination has come in one partition's outbox. It is checkpointed with the state."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

from tocsin.delivery.attempts import DELIVERED, SET_ASIDE
from tocsin.delivery.destinations import STORE
from tocsin.engine.outputs import Address
from tocsin.kafka.topics import AppTopics

log = logging.getLogger(__name__)

AGED_OUT = "effects that aged out of the outbox"


@dataclass
class Cursor:
    """Effects are numbered, so a repeat is skipped and a gap is counted."""

    offset: int
    emitted: int = 0
    settled: int = 0
    committed: int = 0
    """This many are known to be in the outbox, all of them before `committed_end`."""
    committed_end: int = 0


class Ledger:
    """The worker's thread emits and checkpoints; each destination's thread settles."""

    def __init__(
        self, partition: int, topics: AppTopics, saved: Iterable[Mapping[str, Any]], ends: dict[str, int]
    ) -> None:
        self.partition = partition
        self.changed = False
        self._topics = topics
        self._ends = ends
        self._lock = Lock()
        self._failures: list[dict[str, Any]] = []
        self._counts: Counter[str] = Counter()
        self.cursors: dict[Address, Cursor] = {}
        for entry in saved:
            address = Address(entry["action"], entry["target"])
            topic = topics.written[self.topic(address)]
            offset = entry["offset"] if entry["topic_id"] == topic.id else 0
            self.cursors[address] = Cursor(
                offset, entry["emitted"], entry["settled"], entry["emitted"], ends[topic.name]
            )

    def topic(self, address: Address) -> str:
        return self._topics.names.dumps if address == STORE else self._topics.names.firings

    @property
    def waiting(self) -> list[Address]:
        return [address for address, cursor in self.cursors.items() if cursor.settled < cursor.emitted]

    def emit(self, address: Address) -> int:
        """Numbers an effect that is about to be committed."""
        with self._lock:
            cursor = self.cursors.setdefault(address, Cursor(0))
            if cursor.settled == cursor.emitted:
                cursor.offset = self._ends[self.topic(address)]
            cursor.emitted += 1
            return cursor.emitted - 1

    def checkpoint(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]], Counter[str]]:
        """The cursors, and the failures and counts since the last call."""
        with self._lock:
            cursors = [
                address._asdict()
                | {"emitted": c.emitted, "settled": c.settled, "offset": c.offset}
                | {"topic_id": self._topics.written[self.topic(address)].id}
                for address, c in self.cursors.items()
            ]
            taken = cursors, self._failures, self._counts
            self._failures, self._counts, self.changed = [], Counter(), False
            return taken

    def confirm(self, ends: Mapping[tuple[str, int], int]) -> None:
        with self._lock:
            self._ends = {topic: ends.get((topic, self.partition), end) for topic, end in self._ends.items()}
            for address, cursor in self.cursors.items():
                cursor.committed, cursor.committed_end = cursor.emitted, self._ends[self.topic(address)]

    def settle(self, address: Address, sequence: int, offset: int, subject: str, failure: str | None) -> None:
        with self._lock:
            cursor = self.cursors[address]
            self._skip_to(address, sequence)
            cursor.settled, cursor.offset, self.changed = sequence + 1, offset, True
            self._counts[DELIVERED if failure is None else SET_ASIDE] += 1
            if failure is not None:
                self._failures.append(
                    address._asdict() | {"reason": failure[:1000], "subject": subject, "offset": offset}
                )

    def reached_end(self, address: Address, offset: int) -> None:
        with self._lock:
            if offset >= self.cursors[address].committed_end:
                self._skip_to(address, self.cursors[address].committed)

    def _skip_to(self, address: Address, sequence: int) -> None:
        cursor = self.cursors[address]
        if (gone := sequence - cursor.settled) > 0:
            log.error("%s: %d effects aged out of the outbox before they could be delivered", address, gone)
            self._counts[AGED_OUT] += gone
            cursor.settled, self.changed = sequence, True
