"""This module encodes the events of alerts' timelines, and finds those of one alert in <app>.timeline."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import msgspec
from confluent_kafka import Consumer

from tocsin.common.clock import wall
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic
from tocsin.kafka.client.reading import PATIENCE, Offsets, read_range, tp_of
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE
from tocsin.schemas import avro

FIRST_EVENTS, LAST_EVENTS = 100, 400
"""A search keeps this many of an alert's events. Only reminders and a group's updates come to more."""
_EVENTS_IN_A_MESSAGE = 500
_AGES = (15 * MINUTE, 3 * HOUR, DAY, 7 * DAY)
"""A search reads this far back, step by step, and then the rest."""
_CLOCK_SKEW = MINUTE


class Event(msgspec.Struct, array_like=True, gc=False):
    """An event is one thing that became of an alert. docs/internals/formats.md lists the kinds and their details."""

    time: int
    episode: str
    kind: str
    sink: str | None
    details: dict[str, Any]


def encode_events(events: Sequence[Event], room: int) -> Iterator[bytes]:
    """Yields messages of at most `room` bytes. Each has many events, so that a storm makes few."""
    for start in range(0, len(events), _EVENTS_IN_A_MESSAGE):
        yield from _fitted(events[start : start + _EVENTS_IN_A_MESSAGE], room)


def decode_events(value: bytes) -> list[Event]:
    return msgspec.json.decode(avro.decode("timeline", value)["events"], type=list[Event])


def _fitted(events: Sequence[Event], room: int) -> Iterator[bytes]:
    if len(data := avro.encode("timeline", events=msgspec.json.encode(events).decode())) <= room:
        yield data
    elif middle := len(events) // 2:
        yield from _fitted(events[:middle], room)
        yield from _fitted(events[middle:], room)
    elif details := events[0].details:
        largest = max(details, key=lambda name: len(msgspec.json.encode(details[name])))
        rest = {name: value for name, value in details.items() if name != largest}
        yield from _fitted([msgspec.structs.replace(events[0], details=rest)], room)


@dataclass
class Search:
    """A search finds the events whose episode, or whose notice's id, starts with a prefix.

    It reads from the newest events back to the alert's opening, and decodes only the messages that have the prefix. So
    its cost goes by the alert's age, and not by the topic's size. A later `catch_up` reads only what is new.
    """

    prefix: str
    topic: Topic
    events: list[Event] = field(default_factory=list)
    """These are in order of time."""
    left_out: int = 0
    _ends: dict[PartitionId, int] | None = None

    def catch_up(self, cluster: Cluster, group: str) -> "Search":
        """Reads what has been committed. If Kafka doesn't answer, it raises KafkaException and changes nothing."""
        if (ends := cluster.readable_ends(self.topic.tps)) == self._ends:
            return self
        firsts = cluster.starts(self.topic.tps)
        with closing(cluster.clients.reader(group)) as reader:
            if self._ends is None:
                found = self._read_back(cluster, group, reader, firsts, ends)
            else:
                starts = {tp: max(offset, firsts[tp]) for tp, offset in self._ends.items()}
                found = self._read(cluster, group, reader, starts, ends)
        self.events, self._ends = sorted(self.events + found, key=lambda event: event.time), ends
        self.left_out += max(len(self.events) - FIRST_EVENTS - LAST_EVENTS, 0)
        del self.events[FIRST_EVENTS:-LAST_EVENTS]
        return self

    def _read_back(self, cluster: Cluster, group: str, reader: Consumer, firsts: Offsets, ends: Offsets) -> list[Event]:
        found: list[Event] = []
        for since in [wall() - age for age in _AGES]:
            offsets = cluster.offsets_at(ends, since // MILLISECOND)
            starts = {tp: end if offsets[tp] < 0 else min(offsets[tp], end) for tp, end in ends.items()}
            found, ends = self._read(cluster, group, reader, starts, ends) + found, starts
            if any(event.kind == "opened" and event.time > since + _CLOCK_SKEW for event in found):
                return found
        return self._read(cluster, group, reader, firsts, ends) + found

    def _read(self, cluster: Cluster, group: str, reader: Consumer, starts: Offsets, ends: Offsets) -> list[Event]:
        prefix, sought = self.prefix, f'"{self.prefix}'.encode()
        return [
            event
            for messages in read_range(cluster, group, starts, ends, PATIENCE, reader)
            for message in messages
            if sought in (value := message.value() or b"") and (message.offset() or 0) < ends[tp_of(message)]
            for event in decode_events(value)
            if event.episode.startswith(prefix) or event.details.get("id", "").startswith(prefix)
        ]
