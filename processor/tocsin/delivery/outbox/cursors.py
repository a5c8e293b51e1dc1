"""How far each destination has come in one partition's outbox. It is checkpointed with the state."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from threading import RLock
from typing import Any

import msgspec

from tocsin.delivery.outbox.cursor import QUEUE_SIZE, Cursor
from tocsin.delivery.scheduling.state import KEY_PREFIX, DestinationState, Failure
from tocsin.delivery.sending.destinations import STORE
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.records.messages import Effect, encode_firing, failure_fields
from tocsin.kafka.topics.app_topics import AppTopics

log = logging.getLogger(__name__)

AGED_OUT = "effects that aged out of the outbox"

Milestone = dict[tuple[Address, int], int]
"""A number of effects for each queue."""


class OutboxCursors:
    """The worker's thread emits and checkpoints; each destination's thread reads and settles."""

    def __init__(
        self,
        partition: int,
        topics: AppTopics,
        saved: Iterable[Mapping[str, Any]],
        ends: dict[str, int],
        priority: Callable[[Address, Any], int],
    ) -> None:
        """`priority` gives the queue of an effect, from its address and its payload."""
        self.partition = partition
        self.partitions = topics.partitions
        self.urgent = False
        """A destination is waiting for the next commit."""
        self.checkpoints = self.confirmed = 0
        self.lock = RLock()
        self.cursors: dict[Address, dict[int, Cursor]] = {}
        """For each destination, by priority."""
        self.states: dict[Address, DestinationState] = {}
        self._changed = False
        self._topics = topics
        self._ends = ends
        self._priority = priority
        self._entered = 0
        """How many messages the next commit has for the firings topic."""
        self._counts: Counter[str] = Counter()
        self._settled: Milestone = {}
        # These three are kept until their commit has passed, so that `roll_back` loses none.
        self._records: dict[bytes, bytes | None] = {}
        self._failures: list[dict[str, Any]] = []
        self._forwards: list[Fired] = []
        self._forwarded: list[bytes] = []
        for entry in saved:
            self._load_cursors(entry)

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
    def backlog(self) -> dict[Address, int]:
        """How many effects in the outbox each destination has yet to settle."""
        with self.lock:
            return {address: sum(c.backlog for c in queues.values()) for address, queues in self.cursors.items()}

    @property
    def waiting(self) -> list[Address]:
        """The destinations that have something to send now."""
        return [a for a, count in self.backlog.items() if count or self.states[a].busy or self.states[a].forwards]

    def milestone(self) -> Milestone:
        """All effects so far, for `has_reached`."""
        return {queue: cursor.emitted for queue, cursor in self._queues()}

    def has_reached(self, milestone: Milestone) -> bool:
        """Whether the last checkpoint has those effects as settled, and nothing else is still to go out."""
        busy = any(state.busy or state.forwards or state.stages["ending"] for state in self.states.values())
        return not busy and all(self._settled[queue] >= count for queue, count in milestone.items())

    def hurry(self) -> int:
        """Asks for a commit, and gives what `confirmed` will be once all so far is in one."""
        with self.lock:
            self.urgent = self._changed = True
            return self.checkpoints + 1

    def topic(self, address: Address) -> str:
        return self._topics.names.dumps if address == STORE else self._topics.names.firings

    def open(self, address: Address) -> dict[int, Cursor]:
        """Gives a destination its state, if it has none, and returns its cursors. Only on the worker's thread."""
        if address not in self.cursors:
            self.states[address] = DestinationState(address)
            self.cursors[address] = {}
        return self.cursors[address]

    def emit(self, address: Address, priority: int = 0) -> int:
        """Gives the sequence of an effect that is about to be committed."""
        with self.lock:
            queues, end = self.open(address), self._ends[self.topic(address)]
            if priority not in queues:
                queues[priority] = Cursor({"emitted": 0, "settled": 0, "offset": end}, end)
            return priority * QUEUE_SIZE + queues[priority].emit(end if address == STORE else end + self._entered)

    def enter(self, fired: Fired) -> bytes:
        """Numbers a firing's effects, and gives its message, which must be the next one in the outbox."""
        effects = [Effect(a, self.emit(a, self._priority(a, payload)), payload) for a, payload in fired.effects]
        self._entered += 1
        return encode_firing(fired, effects, self._topics.room[self._topics.names.firings])

    def checkpoint(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]], Counter[str]]:
        """Gives the cursors, the failures since the last commit, and the counts since the last call."""
        with self.lock:
            taken = {address: state.take() for address, state in self.states.items()}
            self._forwards += [fired for address in taken for fired in self.states[address].take_forwards()]
            self._forwarded = [self.enter(fired) for fired in self._forwards]
            cursors = [self._save_cursors(address) for address in self.cursors]
            self._settled = {queue: cursor.first_unsettled for queue, cursor in self._queues()}
            counts, self._counts = self._counts, Counter()
            self._changed, self.urgent, self.checkpoints = False, False, self.checkpoints + 1
        for address, (records, failed, more) in taken.items():
            self._records.update(records)
            self._failures += (self._describe(address, failure) for failure in failed)
            counts.update(more)
        return cursors, self._failures, counts

    def state_changes(self) -> dict[bytes, bytes | None]:
        """The records that belong in one commit with the last checkpoint."""
        return self._records

    def forwarded(self) -> list[bytes]:
        """So do these messages for the outbox: effects that one destination has passed on to another."""
        return self._forwarded

    def confirm(self, ends: Mapping[tuple[str, int], int]) -> None:
        """The last checkpoint is committed."""
        with self.lock:
            self.confirmed, self._entered = self.checkpoints, 0
            self._records, self._failures, self._forwards, self._forwarded = {}, [], [], []
            self._ends = {topic: ends.get((topic, self.partition), end) for topic, end in self._ends.items()}
            for (address, _), cursor in self._queues():
                cursor.committed, cursor.committed_end = cursor.emitted, self._ends[self.topic(address)]

    def roll_back(self) -> None:
        """Forgets the effects that were emitted since the last commit, and keeps all that delivery has done."""
        with self.lock:
            self._entered = 0
            for _, cursor in self._queues():
                cursor.emitted = cursor.committed

    def settle(self, cursor: Cursor, number: int) -> None:
        with self.lock:
            cursor.settle(number)
            self._changed = True

    def skip_to(self, address: Address, cursor: Cursor, number: int) -> None:
        """The outbox no longer has the queue's effects before that number."""
        with self.lock:
            if gone := cursor.skip_to(number):
                log.error("%s: %d effects aged out of the outbox before they could be delivered", address, gone)
                self._counts[AGED_OUT] += gone
                self._changed = True
                # Their ends may have been among them, and nobody must be reminded of those for ever.
                self.states[address].clear()

    def _queues(self) -> list[tuple[tuple[Address, int], Cursor]]:
        return [((a, priority), cursor) for a, queues in self.cursors.items() for priority, cursor in queues.items()]

    def _load_cursors(self, entry: Mapping[str, Any]) -> None:
        address = Address(entry["action"], entry["target"])
        topic, cursors = self._topics.written[self.topic(address)], self.open(address)
        # Version 1 has one queue, which the totals describe.
        for queue in (entry.get("queues") or [{**entry, "priority": 0}]) if entry["emitted"] else ():
            offsets = {} if entry["topic_id"] == topic.id else {"offset": 0, "marks": []}
            cursors[queue["priority"]] = Cursor({**queue, **offsets}, self._ends[topic.name])

    def _save_cursors(self, address: Address) -> dict[str, Any]:
        cursors, topic = self.cursors[address], self._topics.written[self.topic(address)]
        queues = [cursor.save() | {"priority": priority} for priority, cursor in cursors.items()]
        return address._asdict() | {
            "emitted": sum(cursor.emitted for cursor in cursors.values()),
            "settled": sum(cursor.emitted - cursor.backlog for cursor in cursors.values()),
            "topic_id": topic.id,
            "offset": min((queue["offset"] for queue in queues), default=0),
            "queues": queues,
        }

    def _describe(self, address: Address, failure: Failure) -> dict[str, Any]:
        return failure_fields(address, *failure, room=self._topics.room[self._topics.names.failed])
