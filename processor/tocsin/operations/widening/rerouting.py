"""Reads an app's input as if its topics had never grown."""

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import lru_cache

from confluent_kafka import Consumer, Message

from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.reading import read_to, slot_of
from tocsin.operations.widening.placement import Growth

_WINDOW, _SLICE = 5000, 2000


class Rerouting:
    """A key's records may lie in two partitions, so all are merged by their timestamps."""

    def __init__(
        self,
        cluster: Cluster,
        consumer: Consumer,
        positions: dict[Slot, int],
        widths: Mapping[str, int],
        growths: Mapping[str, Growth],
    ) -> None:
        """`widths` are the topics' partition counts as the state knows them."""
        self.positions = positions
        self.straggler_at = time.monotonic()
        """When a record was last read that a producer had placed by the old count."""
        self._cluster, self._consumer, self._widths = cluster, consumer, widths
        self._homes = {topic: lru_cache(2**18)(growth.homes) for topic, growth in growths.items()}
        self._buffers: dict[Slot, deque[Message]] = {slot: deque() for slot in positions}
        self._fetched, self._ends = dict(positions), dict(positions)

    @property
    def at_the_end(self) -> bool:
        """That it last looked up."""
        return all(self.positions[slot] >= end for slot, end in self._ends.items())

    def look_for_more(self) -> bool:
        """False if an open transaction hides some."""
        ends = patiently(lambda: self._cluster.ends(self.positions))
        self._ends = patiently(lambda: self._cluster.readable_ends(self.positions))
        return all(self._ends[slot] >= end for slot, end in ends.items())

    def next_slice(self) -> dict[Slot, list[Message]]:
        """By the partition that their keys used to go to."""
        self._fill()
        runs: dict[Slot, list[Message]] = defaultdict(list)
        heads = [self._head(slot) for slot, buffer in self._buffers.items() if buffer]
        heapq.heapify(heads)
        for _ in range(_SLICE):
            if not heads:
                break
            *_order, slot, home = heapq.heappop(heads)
            buffer = self._buffers[slot]
            runs[slot[0], home].append(buffer.popleft())
            self.positions[slot] = (buffer[0].offset() or 0) if buffer else self._fetched[slot]
            if buffer:
                heapq.heappush(heads, self._head(slot))
            elif self._fetched[slot] < self._ends[slot]:
                break  # Its next records may be the earliest.
        return runs

    def _head(self, slot: Slot) -> tuple[int, bool, Slot, int]:
        """Of two with one timestamp, the one in its key's old partition is first."""
        (topic, number), message = slot, self._buffers[slot][0]
        home = number % self._widths[topic]
        if topic in self._homes and (key := message.key()):
            before, after = self._homes[topic](key)
            home = before if number == after else home
            if number == before != after:
                self.straggler_at = time.monotonic()
        return message.timestamp()[1], home != number, slot, home

    def _fill(self) -> None:
        while starts := {s: at for s, at in self._fetched.items() if not self._buffers[s] and at < self._ends[s]}:
            ends = {slot: min(start + _WINDOW, self._ends[slot]) for slot, start in starts.items()}
            for messages in read_to(self._consumer, starts, ends):
                for message in messages:
                    if (message.offset() or 0) < ends[slot := slot_of(message)]:
                        self._buffers[slot].append(message)
            self._fetched |= ends
            self.positions |= {slot: end for slot, end in ends.items() if not self._buffers[slot]}
