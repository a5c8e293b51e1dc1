"""The records that a host hands over, and those that it leaves out.

A host goes by its own offsets, which may be before or after the state's, and it drops records: in a rebalance, or
when another of its readers can't decode one. So what comes twice is skipped, and each gap is read from Kafka.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from threading import Event, Lock

from confluent_kafka import Message

from tocsin.kafka.cluster import Cluster, Slot
from tocsin.kafka.reading import read_to, slot_of
from tocsin.kafka.restore import lost_records
from tocsin.kafka.watching import Reader
from tocsin.runner.app import App, wall
from tocsin.runner.pace import Every
from tocsin.runner.partition import Partition

_INBOX_BYTES, _BYTES_A_MESSAGE = 32 * 2**20, 256
_CATCH_UP_SECONDS = 1.0


class Inbox:
    """When it is full it makes a gap, so the host never waits."""

    def __init__(self) -> None:
        self._lock, self._filled = Lock(), Event()
        self._messages: list[Message] = []
        self._size = 0

    def put(self, message: Message) -> None:
        with self._lock:
            if self._size < _INBOX_BYTES:
                self._messages.append(message)
                self._size += _BYTES_A_MESSAGE + len(message)
            self._filled.set()

    def take(self, timeout: float) -> list[Message]:
        if timeout and self._filled.wait(timeout):
            time.sleep(0.005)  # For a batch, since the host hands them over one by one.
        with self._lock:
            messages, self._messages, self._size = self._messages, [], 0
            self._filled.clear()
        return messages


class HostedInputs:
    def __init__(self, cluster: Cluster, app: App, read_committed: bool) -> None:
        self._cluster, self._app = cluster, app
        self._isolation = "read_committed" if read_committed else "read_uncommitted"
        self._readable_ends = cluster.readable_ends if read_committed else cluster.ends
        self._reader = self._open_reader()
        self._goals: dict[Slot, int] = {}
        """How far to read where there is a gap."""
        self._looks = Every(1)
        self._last_look: dict[Slot, tuple[int, int]] = {}
        """The offset and the end."""

    @property
    def behind(self) -> bool:
        return bool(self._goals)

    def close(self) -> None:
        self._reader.close()

    def read(self, partitions: Mapping[int, Partition], handed: list[Message]) -> None:
        self._app.rules.look(before_a_batch=bool(handed))
        for (topic, number), messages in _by_slot(handed).items():
            if partition := partitions.get(number):
                self._take_in_order(partition, topic, messages)
        offsets = _offsets(partitions)
        self._goals = {slot: goal for slot, goal in self._goals.items() if offsets.get(slot, goal) < goal}
        if self._goals:
            self._catch_up(partitions, {slot: offsets[slot] for slot in self._goals})
        for partition in partitions.values():
            partition.follow_rules()
        if self._looks.due():
            self._look(partitions)

    def _take_in_order(self, partition: Partition, topic: str, messages: list[Message]) -> None:
        run, wanted = [], partition.offsets[topic]
        for message in messages:
            if message.offset() == wanted:
                run.append(message)
                wanted += 1
        if run and self._app.can_decode(topic, run):
            partition.take(topic, run, wall())
        if (end := (messages[-1].offset() or 0) + 1) > partition.offsets[topic]:
            self._goals[topic, partition.number] = end

    def _catch_up(self, partitions: Mapping[int, Partition], starts: Mapping[Slot, int]) -> None:
        """For a while, since commits and deliveries wait meanwhile."""
        for slot, first in self._cluster.starts(starts).items():
            if first > starts[slot]:
                raise lost_records(slot, starts[slot], first)
        deadline, came = time.monotonic() + _CATCH_UP_SECONDS, False
        for records in read_to(self._reader, starts, self._goals):
            self._app.rules.look(before_a_batch=bool(records))
            for (topic, number), messages in _by_slot(records).items():
                if not self._app.can_decode(topic, messages):
                    return
                partitions[number].take(topic, messages, wall())
                came = True
            if time.monotonic() > deadline + (0 if came else 4 * _CATCH_UP_SECONDS):
                if not came:  # A client that has lived through an outage may wait for ever.
                    self._reader.close()
                    self._reader = self._open_reader()
                return
        for (topic, number), goal in self._goals.items():
            partitions[number].reach(topic, goal)
        self._goals = {}

    def _look(self, partitions: Mapping[int, Partition]) -> None:
        """Moves idle clocks, and finds the gaps that no later record has shown."""
        now, offsets = wall(), _offsets(partitions)
        ends = self._cluster.ends(offsets)
        stuck = [slot for slot, (offset, end) in self._last_look.items() if offsets.get(slot) == offset < end]
        self._goals |= self._readable_ends(stuck)
        self._last_look = {slot: (offset, ends[slot]) for slot, offset in offsets.items()}
        for partition in partitions.values():
            partition.look(ends, now, until_end=False)

    def _open_reader(self) -> Reader:
        return self._cluster.clients.reader(
            self._app.names.app, auto_offset_reset="error", isolation_level=self._isolation
        )


def _offsets(partitions: Mapping[int, Partition]) -> dict[Slot, int]:
    return {(topic, number): offset for number, p in partitions.items() for topic, offset in p.offsets.items()}


def _by_slot(messages: Iterable[Message]) -> dict[Slot, list[Message]]:
    grouped = defaultdict(list)
    for message in messages:
        grouped[slot_of(message)].append(message)
    return grouped
