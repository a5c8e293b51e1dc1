"""Reads from Kafka what a backfill needs: the app's input, and the saved state of the rules that wait."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import Message

from tocsin.common.clock import wall
from tocsin.diagnostics.summary import Summary
from tocsin.engine.backfill.cuts import Cuts
from tocsin.engine.backfill.side_engine import SidePlan
from tocsin.engine.backfill.suspensions import Cause, Standing, Suspension
from tocsin.engine.backfill.waking import Seeds
from tocsin.engine.engine import Engine
from tocsin.engine.state.records import BLOCK_RECORD
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.kafka.changelog.state import StateLog
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.kafka.client.reading import PATIENCE, read_range
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.language.analysis.warm_up_reach import Reach, reach
from tocsin.language.model.sources import Source
from tocsin.plugin import HOUR, MILLISECOND, MINUTE
from tocsin.replay.inputs.base import Input
from tocsin.replay.inputs.reader import RangeReader
from tocsin.replay.inputs.retried import Withholding
from tocsin.replay.inputs.topics import TopicInput
from tocsin.runner.app import App
from tocsin.runner.backfill.open_letters import OpenLetters
from tocsin.runner.backfill.routed import Route, RoutedInput, RoutedTopic, route_by

log = logging.getLogger(__name__)

MOST_UNMEASURED = 2_000_000
"""How many of a topic's records are read at most for the sake of state that has no duration."""

_ADDING_UP = ("window", "periods", "sessions")
"""The kinds of state that would count a record twice. The others keep only a key's latest."""


class RetainedInput:
    """Provides the history that Kafka has retained, as a backfill's `BackfillInput`."""

    def __init__(self, cluster: Cluster, app: App, plan: SidePlan) -> None:
        self.summary = Summary()
        self._cluster, self._group, self._plan = cluster, app.names.app, plan
        self._names, self._registry = app.names, app.options.registry
        self._topics = {source.name: app.topics.inputs[source.topic] for source in plan.sources if source.topic}
        self._decoders: dict[str, list[SourceDecoder]] = {}
        tps = {tp: range(0) for topic in self._topics.values() for tp in topic.tps}
        self._reader = RangeReader(cluster, app.names.app, tps)
        self._positions: dict[PartitionId, int] = {}
        self._arrivals: dict[PartitionId, int] = {}
        self._routed: dict[str, RoutedTopic] = {}

    def close(self) -> None:
        self._reader.close()

    def rewind(self, standings: Sequence[Standing], with_history: bool) -> None:
        """Finds the first offset to read in each partition, and the messages to leave out."""
        firsts = with_retries(lambda: self._cluster.starts(self._reader.buffers))
        everyone = [each for standing in standings for each in standing.suspensions.all]
        reaches = {cause: self._reach(everyone, cause) for cause in self._plan.causes if with_history}
        merged = {cause: self._slowest_shuffle(standings, cause) for cause in self._plan.causes}
        short: set[str] = set()
        for source, topic in self._topics.items():
            for tp in topic.tps:
                standing = standings[tp[1]] if tp[1] < len(standings) else _of_added(standings[0], tp[1])
                starts = [self._positions.get(tp, standing.now[source].offset)]
                for each in standing.suspensions.by_origin.get(source, ()):
                    starts.append(each.cut.offset)
                    if wanted := reaches.get(each.cause, {}).get(source):
                        starts.append(self._start(topic, tp, each, wanted, merged[each.cause]))
                self._positions[tp] = max(min(starts), firsts[tp])
                if 0 < min(starts) <= firsts[tp]:
                    short.add(topic.name)
        for name in sorted(short):
            log.warning("retention may have deleted some of what the warming needs of %s", name)
        self._open_decoders(adds_up=any(part.kind in _ADDING_UP for each in everyone for part in each.parts))

    def _reach(self, suspensions: Sequence[Suspension], cause: Cause) -> Mapping[str, Reach]:
        """Returns how far back each source has to be read for the state that the cause has left cold."""
        own = [each for each in suspensions if each.cause == cause]
        parts = {part for each in own for part in each.parts}
        return reach(self._plan.whole, parts, {id for each in own for id in each.waiting})

    def _open_decoders(self, adds_up: bool) -> None:
        decoder: Callable[[Source, Registry], SourceDecoder] = SourceDecoder
        if adds_up and (letters := OpenLetters(self._cluster, self._names, self._plan.whole, self._earliest_letter)):
            log.info("the warming leaves %s dead letters to tocsin dead-letters retry", f"{len(letters):,}")
            decoder = partial(Withholding, is_withheld=letters.include)
        for source in (source for source in self._plan.sources if source.topic):
            self._decoders.setdefault(source.topic or "", []).append(decoder(source, self._registry))

    def _earliest_letter(self) -> int:
        """Returns the time before which no dead letter matters, in milliseconds.

        A letter is written after its message has come, though the producer's clock may be ahead.
        """
        arrivals = [self._arrival_at(tp, offset) for tp, offset in self._positions.items()]
        return max(int(min(wall(), *arrivals)) - HOUR, 0) // MILLISECOND

    def follow_keys(self, rerouting: Route | None, starts: Mapping[str, Any]) -> None:
        """Has records go to their keys' state, during a rescaling, or if the history goes back to before one."""
        for topic in self._topics.values():
            route, start = rerouting, starts.get(topic.name, {})
            if not route and (partitioner := (start.get("rescaled") or {}).get("partitioner")):
                moved_at = zip(topic.tps, start["offsets"], strict=False)
                is_older = any(self._positions[tp] < offset for tp, offset in moved_at)
                route = route_by(PARTITIONERS[partitioner], topic.partitions) if is_older else None
            if route:
                self._routed[topic.name] = RoutedTopic(self._reader, topic, self._decoders[topic.name], route)

    def inputs(self, partition: int, cuts: Cuts) -> Sequence[Input]:
        inputs: list[Input] = []
        for topic, decoders in self._decoders.items():
            tp, cut = (topic, partition), cuts[decoders[0].source.name]
            has_records = self._read_to(tp, cut.offset)
            for number, end in cut.added.items():
                self._read_to((topic, number), end)
            if topic in self._routed:
                inputs.append(RoutedInput(self._routed[topic], partition, self.summary, self._arrivals))
            elif has_records:
                inputs.append(_DatedInput(self._arrivals, self._reader, tp, decoders, self.summary, lambda *_: None))
        return inputs

    def _read_to(self, tp: PartitionId, end: int) -> bool:
        if has_records := end > self._positions.get(tp, end):
            self._reader.add(tp, range(self._positions[tp], end))
            self._positions[tp] = end
        return has_records

    def last_arrival(self, partition: int, source: str) -> int | None:
        return self._arrivals.get((self._topics[source].name, partition))

    def _slowest_shuffle(self, standings: Sequence[Standing], cause: Cause) -> int:
        """Returns the sources' time that the shuffles had reached at the cut, which may be far behind a sender."""
        watermarks = [
            each.cut.watermark + max(root.holdback for root in stage.roots)
            for stage in self._plan.plan.stages
            for standing in standings
            for each in standing.suspensions.by_origin.get(stage.task_name, ())
            if each.cause == cause and each.cut.watermark > NO_WATERMARK
        ]
        return min(watermarks, default=END_OF_TIME)

    def _start(self, topic: Topic, tp: PartitionId, suspension: Suspension, wanted: Reach, merged: int) -> int:
        cut = suspension.cut
        now: float = suspension.time if cut.skipped_before is None else cut.skipped_before
        if suspension.warm_up and wanted.needed < math.inf:
            # Under a backlog, the cut lies further back than the wall says.
            now = min(now, self._arrival_at(tp, cut.offset))
            return self._offset_at(tp, now - suspension.warm_up, cut.offset)
        # Windows go by the records' own times, so a feed that lags is read back from where its watermark stands. A
        # record's time may be a minute past its timestamp.
        now = (min(now, cut.watermark, merged) if cut.watermark > NO_WATERMARK else now) - MINUTE
        needed, useful = (self._offset_at(tp, now - length, cut.offset) for length in wanted)
        return max(useful, needed - MOST_UNMEASURED // topic.partitions)

    def _arrival_at(self, tp: PartitionId, offset: int) -> float:
        """Returns the arrival time of the first record from that offset on, or infinity if there is none."""
        ends = with_retries(lambda: self._cluster.readable_ends([tp]))
        batch = next(read_range(self._cluster, self._group, {tp: offset}, ends, PATIENCE, is_input=True), None)
        return batch[0].timestamp()[1] * MILLISECOND if batch else math.inf

    def _offset_at(self, tp: PartitionId, time: float, end: int) -> int:
        if time <= 0:
            return 0
        offset = with_retries(lambda: self._cluster.offsets_at([tp], int(time) // MILLISECOND))[tp]
        return end if offset < 0 else offset


def _of_added(first: Standing, partition: int) -> Standing:
    """Returns how an input's partition that the state lacks stands, from what partition 0 has saved of it."""
    standing = Standing.decode(first.encode())
    for cut in (*standing.now.values(), *(each.cut for each in standing.suspensions.all)):
        cut.offset = cut.added.get(partition, 0)
    return standing


class _DatedInput(TopicInput):
    """Feeds one topic partition, and notes when its last record arrived.

    Bad records are ignored, since the app has made dead letters of them, or has skipped them.
    """

    def __init__(self, arrivals: dict[PartitionId, int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arrivals = arrivals

    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        self._arrivals[self.tp] = self.buffer.runs[0][-1].timestamp()[1] * MILLISECOND
        return super().feed(engines, until)


def read_seeds(cluster: Cluster, topics: AppTopics, partition: int, plan: SidePlan) -> Mapping[str, Seeds]:
    """Reads the partition's whole state, and keeps what the rules that wait have in it."""
    tp, marks = (topics.names.state, partition), [mark.encode() for mark in plan.seed_marks]
    if not marks:
        return plan.seeds_in({})
    starts, ends = with_retries(lambda: (cluster.starts([tp]), cluster.readable_ends([tp])))
    records: dict[bytes, bytes] = {}
    split: set[bytes] = set()
    for key, value in _key_records(read_range(cluster, topics.names.app, starts, ends)):
        if not key.endswith(b"]"):
            split.add(key.rpartition(b"#")[0])  # The later parts of a value are written ahead of its first.
        # A block that has no such column still says that its keys have none.
        is_needed = key.startswith(BLOCK_RECORD) or not key.endswith(b"]") or key in split
        if value is not None and (is_needed or any(mark in value for mark in marks)):
            records[key] = value
        else:
            records.pop(key, None)
    StateLog().join(records)
    return plan.seeds_in(records)


def _key_records(batches: Iterable[list[Message]]) -> Iterator[tuple[bytes, bytes | None]]:
    for messages in batches:
        yield from ((key, m.value()) for m in messages if (key := m.key() or b"").startswith((b'["key"', BLOCK_RECORD)))
