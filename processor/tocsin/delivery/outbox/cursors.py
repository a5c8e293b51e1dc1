"""Tracks how far each destination has come in one partition's outbox. The result is checkpointed with the state."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from threading import RLock
from typing import Any

import msgspec

from tocsin.delivery.correlation.effects import is_correlated
from tocsin.delivery.outbox.cursor import BAND_SIZE, UNQUEUED, Cursor, Saved
from tocsin.delivery.scheduling.state import KEY_PREFIX, DestinationState
from tocsin.delivery.sending.destinations import STORE
from tocsin.delivery.timeline import event_of_firing
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.records.messages import Effect, encode_firing, failure_fields
from tocsin.kafka.records.timeline import Event
from tocsin.kafka.topics.app_topics import AppTopics

log = logging.getLogger(__name__)

AGED_OUT = "effects that aged out of the outbox"

Milestone = dict[tuple[Address, int], int]
"""A milestone has a number of effects for each band, by its address and priority."""
Priority = Callable[[Address, Any], int]
"""Returns an effect's priority, from its address and its payload."""


def _lowest(address: Address, payload: Any) -> int:
    return 0


class OutboxCursors:
    """This holds the cursors and the state of every destination in one partition. No method waits for Kafka.

    For each commit, the worker's thread calls `enter` and `emit`, then `checkpoint`, and then `confirm` or `roll_back`.
    Each destination's thread reads and settles effects meanwhile, and `lock` keeps the two apart.
    """

    def __init__(
        self, partition: int, topics: AppTopics, saved: Iterable[Saved], ends: dict[str, int], priority: Priority
    ) -> None:
        """`saved` are the cursors of the last checkpoint, and `ends` has the end offset of each outbox topic."""
        self.partition = partition
        self.partitions = topics.partitions
        self.urgent = False
        """A destination is waiting for the next commit."""
        self.has_correlated = False
        """The next commit has an effect for the correlator."""
        self.checkpoints = self.confirmed = 0
        self.has_forwarded = False
        """A destination has passed an effect on to another, so that one which is settled may not be delivered yet."""
        self.lock = RLock()
        self.cursors: dict[Address, dict[int, Cursor]] = {}
        """Each destination has a cursor for each priority that it has used."""
        self.states: dict[Address, DestinationState] = {}
        self._changed = False
        self._topics = topics
        self._ends = ends
        self._priority = priority
        self._entered = 0
        """The next commit has this many messages for the firings topic."""
        self._counts: Counter[str] = Counter()
        self._settled: Milestone = {}
        self._new_events: list[Event] = []
        self._taken_events: list[Event] = []
        """These two have the timeline's events of what was read, before and after a checkpoint has taken them."""
        # These five are kept until their commit has passed, so that `roll_back` loses none.
        self._delivery_events: list[Event] = []
        self._records: dict[bytes, bytes | None] = {}
        self._failures: list[dict[str, Any]] = []
        self._forwards: list[Fired] = []
        self._forwarded: list[bytes] = []
        for entry in saved:
            self._load_cursors(entry)

    def load(self, records: dict[bytes, bytes]) -> None:
        """Restores delivery's records, and removes them from a partition's state records."""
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
        """Returns how many effects in the outbox each destination has yet to settle."""
        with self.lock:
            return {address: sum(c.backlog for c in bands.values()) for address, bands in self.cursors.items()}

    @property
    def waiting(self) -> list[Address]:
        """Returns the destinations that have something to send now."""
        return [a for a, count in self.backlog.items() if count or self.states[a].busy or self.states[a].forwards]

    @property
    def firings_end(self) -> int:
        """Returns an offset after all the firings of the commits that have passed."""
        return self._ends[self._topics.names.firings]

    def milestone(self) -> Milestone:
        """Returns a milestone that covers all effects so far, for `has_reached`."""
        return {band: cursor.emitted for band, cursor in self._bands()}

    def has_reached(self, milestone: Milestone) -> bool:
        """Returns whether the last checkpoint has those effects as settled, and nothing else is still to go out."""
        busy = any(state.busy or state.forwards or state.by_phase["ending"] for state in self.states.values())
        return not busy and all(self._settled[band] >= count for band, count in milestone.items())

    def request_commit(self) -> int:
        """Asks for a commit, and returns the value that `confirmed` will have once all changes so far are committed."""
        with self.lock:
            self.urgent = self._changed = True
            return self.checkpoints + 1

    def topic(self, address: Address) -> str:
        return self._topics.names.dumps if address == STORE else self._topics.names.firings

    def open(self, address: Address) -> dict[int, Cursor]:
        """Returns a destination's cursors, and creates its state if need be. Only the worker's thread may call it."""
        if address not in self.cursors:
            self.states[address] = DestinationState(address)
            self.cursors[address] = {}
        return self.cursors[address]

    def emit(self, address: Address, priority: int = 0) -> int:
        """Returns the sequence of an effect that is about to be committed."""
        with self.lock:
            bands, end = self.open(address), self._ends[self.topic(address)]
            if priority not in bands:
                bands[priority] = Cursor({"emitted": 0, "settled": 0, "offset": end}, end)
            return priority * BAND_SIZE + bands[priority].emit(end if address == STORE else end + self._entered)

    def enter(self, fired: Fired) -> bytes:
        """Numbers a firing's effects and returns its message, which must be the next one in the outbox."""
        self.note(event_of_firing(fired))
        return self._number(fired)

    def note(self, event: Event | None) -> None:
        """Adds an event to the timeline, with the next checkpoint. Only the worker's thread may call it."""
        if event:
            self._new_events.append(event)

    def _number(self, fired: Fired) -> bytes:
        # The end of an updated alert waits for all other bands, so it goes where that holds up the least.
        priority = _lowest if fired.firing.update and fired.firing.status == "resolved" else self._priority
        effects = []
        for address, payload in fired.effects:
            is_queued = not is_correlated(address, payload)
            sequence = self.emit(address, priority(address, payload)) if is_queued else UNQUEUED
            effects.append(Effect(address, sequence, payload))
            self.has_correlated |= not is_queued
        self._entered += 1
        return encode_firing(fired, effects, self._topics.room[self._topics.names.firings])

    def checkpoint(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]], Counter[str]]:
        """Returns the cursors, the failures since the last commit, and the counts since the last call.

        `state_changes`, `forwarded` and `events` then return the rest of what belongs in the same commit.
        """
        with self.lock:
            taken = {address: state.take() for address, state in self.states.items()}
            self._forwards += [fired for *_, forwards in taken.values() for fired in forwards]
            self._forwarded = [self._number(fired) for fired in self._forwards]
            self.has_forwarded |= bool(self._forwards)
            self._taken_events, self._new_events = self._taken_events + self._new_events, []
            cursors = [self._save_cursors(address) for address in self.cursors]
            self._settled = {band: cursor.first_unsettled for band, cursor in self._bands()}
            counts, self._counts = self._counts, Counter()
            self._changed = self.urgent = False
            self.checkpoints += 1
        room = self._topics.room[self._topics.names.failed]
        for address, (records, failures, more_counts, events, _) in taken.items():
            self._delivery_events += events
            self._records.update(records)
            self._failures += (failure_fields(address, *failure, room=room) for failure in failures)
            counts.update(more_counts)
        return cursors, self._failures, counts

    def state_changes(self) -> dict[bytes, bytes | None]:
        """Returns the state records that must be committed with the last checkpoint."""
        return self._records

    def forwarded(self) -> list[bytes]:
        """Returns the outbox messages that must be committed with the last checkpoint: effects that changed target."""
        return self._forwarded

    def events(self) -> list[Event]:
        """Returns the events of the timeline that must be committed with the last checkpoint."""
        return self._taken_events + self._delivery_events

    def confirm(self, ends: Mapping[tuple[str, int], int]) -> None:
        """Notes that the last checkpoint is committed, which lets the readers go on to its effects."""
        with self.lock:
            self.confirmed, self._entered, self.has_correlated = self.checkpoints, 0, False
            self._records, self._failures, self._forwards, self._forwarded = {}, [], [], []
            self._taken_events, self._delivery_events = [], []
            self._ends = {topic: ends.get((topic, self.partition), end) for topic, end in self._ends.items()}
            for (address, _), cursor in self._bands():
                cursor.committed, cursor.committed_end = cursor.emitted, self._ends[self.topic(address)]

    def roll_back(self) -> None:
        """Forgets the effects that were emitted since the last commit, and keeps all that delivery has done."""
        with self.lock:
            self._entered, self._new_events, self._taken_events = 0, [], []
            for _, cursor in self._bands():
                cursor.emitted = cursor.committed

    def settle(self, cursor: Cursor, number: int) -> None:
        """Notes that an effect need not be read again."""
        with self.lock:
            cursor.settle(number)
            self._changed = True

    def skip_to(self, address: Address, cursor: Cursor, number: int) -> None:
        """Moves a cursor on to that number, and reports any effects before it as having aged out of the outbox."""
        with self.lock:
            if gone := cursor.skip_to(number):
                log.error("%s: %d effects aged out of the outbox before they could be delivered", address, gone)
                self._counts[AGED_OUT] += gone
                self._changed = True
                # Their ends may have been among them, and nobody must be reminded of those for ever.
                self.states[address].clear()

    def _bands(self) -> list[tuple[tuple[Address, int], Cursor]]:
        return [((a, priority), cursor) for a, bands in self.cursors.items() for priority, cursor in bands.items()]

    def _load_cursors(self, entry: Saved) -> None:
        address = Address(entry["action"], entry["target"])
        topic, cursors = self._topics.written[self.topic(address)], self.open(address)
        if not entry["emitted"]:
            return
        # Version 1 has one band, which the totals describe.
        for band in entry.get("queues") or [{**entry, "priority": 0}]:
            offsets = {} if entry["topic_id"] == topic.id else {"offset": 0, "marks": []}
            cursors[band["priority"]] = Cursor({**band, **offsets}, self._ends[topic.name])

    def _save_cursors(self, address: Address) -> dict[str, Any]:
        cursors, topic = self.cursors[address], self._topics.written[self.topic(address)]
        bands = [cursor.save() | {"priority": priority} for priority, cursor in cursors.items()]
        return address._asdict() | {
            "emitted": sum(cursor.emitted for cursor in cursors.values()),
            "settled": sum(cursor.emitted - cursor.backlog for cursor in cursors.values()),
            "topic_id": topic.id,
            "offset": min((band["offset"] for band in bands), default=0),
            "queues": bands,
        }
