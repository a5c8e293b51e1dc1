"""How far each destination has come in one partition's outbox. It is checkpointed with the state."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from threading import RLock
from typing import Any

import msgspec

from tocsin.delivery.destinations import STORE
from tocsin.delivery.state import KEY_PREFIX, DestinationState, Failure
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.messages import Effect, encode_firing, failure_fields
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
    inherited: int = 0
    """This many were committed before the partition was restored."""


class Ledger:
    """The worker's thread emits and checkpoints; each destination's thread settles."""

    def __init__(
        self, partition: int, topics: AppTopics, saved: Iterable[Mapping[str, Any]], ends: dict[str, int]
    ) -> None:
        self.partition = partition
        self.partitions = topics.partitions
        self.urgent = False
        """A destination is waiting for the next commit."""
        self.checkpoints = self.confirmed = 0
        self._changed = False
        self._topics = topics
        self._ends = ends
        self._lock = RLock()
        self._records: dict[bytes, bytes | None] = {}
        self._forwarded: list[bytes] = []
        self._counts: Counter[str] = Counter()
        self.cursors: dict[Address, Cursor] = {}
        for entry in saved:
            address = Address(entry["action"], entry["target"])
            topic = topics.written[self.topic(address)]
            offset = entry["offset"] if entry["topic_id"] == topic.id else 0
            emitted = entry["emitted"]
            self.cursors[address] = Cursor(offset, emitted, entry["settled"], emitted, ends[topic.name], emitted)
        self.states = {address: DestinationState(address) for address in self.cursors}

    def load(self, records: dict[bytes, bytes]) -> None:
        """Takes its own out of a partition's state records."""
        for key in [key for key in records if key.startswith(KEY_PREFIX)]:
            _, action, target, *name = msgspec.json.decode(key)
            self.states[Address(action, target)].load(name, records.pop(key))

    @property
    def changed(self) -> bool:
        return self._changed or any(state.changed for state in self.states.values())

    @changed.setter
    def changed(self, changed: bool) -> None:
        self._changed = changed

    @property
    def busy(self) -> bool:
        """Something that has left the outbox may still have to go out now."""
        return any(state.busy or state.forwards for state in self.states.values())

    def hurry(self) -> int:
        """Asks for a commit, and gives what `confirmed` will be once all so far is in one."""
        with self._lock:
            self.urgent = self._changed = True
            return self.checkpoints + 1

    def topic(self, address: Address) -> str:
        return self._topics.names.dumps if address == STORE else self._topics.names.firings

    @property
    def waiting(self) -> list[Address]:
        busy = {address for address, state in self.states.items() if state.busy or state.forwards}
        return [a for a, cursor in self.cursors.items() if cursor.settled < cursor.emitted or a in busy]

    def open(self, address: Address) -> Cursor:
        """Gives a destination its cursor and its state, if it has none. Only on the worker's thread."""
        if address not in self.cursors:
            self.states[address] = DestinationState(address)
            self.cursors[address] = Cursor(self._ends[self.topic(address)])
        return self.cursors[address]

    def emit(self, address: Address) -> int:
        """Numbers an effect that is about to be committed."""
        with self._lock:
            cursor = self.open(address)
            if cursor.settled == cursor.emitted:
                cursor.offset = self._ends[self.topic(address)]
            cursor.emitted += 1
            return cursor.emitted - 1

    def enter(self, fired: Fired) -> bytes:
        """Numbers a firing's effects, and gives its message for the outbox."""
        effects = [Effect(address, self.emit(address), payload) for address, payload in fired.effects]
        return encode_firing(fired, effects, self._topics.room[self._topics.names.firings])

    def checkpoint(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]], Counter[str]]:
        """The cursors, and the failures and counts since the last call."""
        with self._lock:
            taken = {address: state.take() for address, state in self.states.items()}
            self._forwarded += [self.enter(fired) for a in taken for fired in self.states[a].take_forwards()]
            cursors = [
                address._asdict()
                | {"emitted": c.emitted, "settled": c.settled, "offset": c.offset}
                | {"topic_id": self._topics.written[self.topic(address)].id}
                for address, c in self.cursors.items()
            ]
            counts, self._counts = self._counts, Counter()
            self._changed, self.urgent, self.checkpoints = False, False, self.checkpoints + 1
        failures: list[dict[str, Any]] = []
        for address, (records, failed, more) in taken.items():
            self._records.update(records)
            failures += (self._describe(address, failure) for failure in failed)
            counts.update(more)
        return cursors, failures, counts

    def state_changes(self) -> dict[bytes, bytes | None]:
        """The records that belong in one commit with the last checkpoint."""
        records, self._records = self._records, {}
        return records

    def forwarded(self) -> list[bytes]:
        """So do these messages for the outbox: effects that one destination has passed on to another."""
        messages, self._forwarded = self._forwarded, []
        return messages

    def confirm(self, ends: Mapping[tuple[str, int], int]) -> None:
        with self._lock:
            self.confirmed = self.checkpoints
            self._ends = {topic: ends.get((topic, self.partition), end) for topic, end in self._ends.items()}
            for address, cursor in self.cursors.items():
                cursor.committed, cursor.committed_end = cursor.emitted, self._ends[self.topic(address)]

    def begin(self, address: Address, sequence: int) -> None:
        """This effect is the next that there is."""
        with self._lock:
            self._skip_to(address, sequence)

    def settle(self, address: Address, sequence: int, offset: int) -> None:
        with self._lock:
            cursor = self.cursors[address]
            cursor.settled, cursor.offset, self._changed = sequence + 1, offset, True

    def reached_end(self, address: Address, offset: int) -> None:
        with self._lock:
            if offset >= self.cursors[address].committed_end:
                self._skip_to(address, self.cursors[address].committed)

    def _skip_to(self, address: Address, sequence: int) -> None:
        cursor = self.cursors[address]
        if (gone := sequence - cursor.settled) > 0:
            log.error("%s: %d effects aged out of the outbox before they could be delivered", address, gone)
            self._counts[AGED_OUT] += gone
            cursor.settled, self._changed = sequence, True
            # Their ends may have been among them, and nobody must be reminded of those for ever.
            self.states[address].clear()

    def _describe(self, address: Address, failure: Failure) -> dict[str, Any]:
        return failure_fields(address, *failure, room=self._topics.room[self._topics.names.failed])
