"""Reads a backfill's input from a topic whose records may not be in the partitions that have their keys' state."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from confluent_kafka import Message

from tocsin.common.clock import wall
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.kafka.client.cluster import PartitionId, Topic
from tocsin.kafka.client.partitioners import Partitioner
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import between_table_changes, feed_messages
from tocsin.plugin import MILLISECOND
from tocsin.replay.inputs.base import Input
from tocsin.replay.inputs.interleaving import by_home, take_in_order
from tocsin.replay.inputs.reader import RangeReader

Route = Callable[[Sequence[SourceDecoder], Sequence[Message]], list[int]]
"""Takes messages of one topic, and returns the partition of the state that is to have each."""

_MOST_RUNS_HELD = 16


def route_by(partitioner: Partitioner, partitions: int) -> Route:
    def route(_: Sequence[SourceDecoder], messages: Sequence[Message]) -> list[int]:
        return [partitioner(key, partitions) if (key := m.key()) else m.partition() or 0 for m in messages]

    return route


class RoutedTopic:
    """Merges the ranges that the reader has of a topic, and sorts the records by the partition that is to have them."""

    def __init__(self, reader: RangeReader, topic: Topic, decoders: Sequence[SourceDecoder], route: Route) -> None:
        self.topic, self.decoders = topic, decoders
        self.runs: defaultdict[int, deque[list[Message]]] = defaultdict(deque)
        self._reader, self._route = reader, route

    @property
    def ended(self) -> bool:
        return all(self._reader.buffers[tp].ended for tp in self.topic.tps)

    def fetch(self) -> None:
        messages = take_in_order(self._reader, {tp: self._reader.buffers[tp].end for tp in self.topic.tps})
        if not messages:
            self._reader.fetch()
            return
        while not all(decoder.ready(messages) for decoder in self.decoders):
            pass
        for home, run in by_home(messages, self._route(self.decoders, messages)).items():
            self.runs[home].append(run)


class RoutedInput(Input):
    """Feeds one partition's share of such a topic. It notes in `arrivals` when its last record arrived."""

    def __init__(self, whole: RoutedTopic, partition: int, summary: Summary, arrivals: dict[PartitionId, int]) -> None:
        super().__init__([decoder.source.name for decoder in whole.decoders])
        self._whole, self._runs, self._summary = whole, whole.runs[partition], summary
        self._tp, self._arrivals = (whole.topic.name, partition), arrivals

    @property
    def ended(self) -> bool:
        return not self._runs and self._whole.ended

    @property
    def ready(self) -> bool:
        return bool(self._runs)

    @property
    def overflowing(self) -> bool:
        return len(self._runs) > _MOST_RUNS_HELD

    def fetch(self) -> None:
        self._whole.fetch()

    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        messages, decoders, now = self._runs.popleft(), self._whole.decoders, wall()
        self._arrivals[self._tp] = messages[-1].timestamp()[1] * MILLISECOND
        for run in between_table_changes(engines, decoders, messages, now):
            feed_messages(engines, decoders, run, now, self._summary, lambda *_: None)
        self.follow_watermarks(engines)
        return len(messages)
