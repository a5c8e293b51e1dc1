"""Reads the input of the partitions that a worker owns."""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from tocsin.common.clock import Every
from tocsin.kafka.changelog.restore import lost_shuffle
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import PartitionId, with_retries
from tocsin.kafka.client.message_columns import Messages, Run
from tocsin.kafka.client.reading import reached, tp_of
from tocsin.kafka.client.transactions import Aborted
from tocsin.kafka.inputs.gaps import find_gap
from tocsin.runner.app import App
from tocsin.runner.partition import Partition
from tocsin.runner.reading import batch_size
from tocsin.runner.reading.gaps import cross_gap
from tocsin.runner.reading.tables import Tables
from tocsin.runner.rescaling.stragglers import Stragglers

log = logging.getLogger(__name__)

_SECONDS_A_READ = 0.02
"""Under a backlog, the worker sees to its other duties this often."""
_SECONDS_BETWEEN_PURGES = 30


class Inputs:
    """Fetches with one consumer that is assigned by hand, so that no rebalance can happen in the middle of a batch.

    Only the worker's loop calls it. Reading can raise KafkaException, Stale or Aborted.
    """

    def __init__(self, app: App) -> None:
        self._app, self._rules, self._topics, self._clock = app, app.rules, app.topics, app.clock
        self._stragglers = Stragglers(app.deployed)
        self._looked_at = 0.0
        self._purges, self._purged = Every(_SECONDS_BETWEEN_PURGES, app.clock), dict[PartitionId, int]()
        self._held: deque[Run] = deque()
        """Runs that are fetched, and not yet taken."""
        self._cluster = app.cluster
        self._consumer = app.cluster.reader(app.names.app, app.topics.inputs, auto_offset_reset="error")
        self._with_headers = any(each.header for source in app.plan.sources for each in source.declared)
        self._with_ids = any(decoder.is_framed for decoder in app.codecs.decoders)
        self._size_for_models, self._short_batch = batch_size.FIRST, True
        self.batch_seconds = 0.0
        """How long the partitions took to judge the last batch."""
        self._paused: set[PartitionId] = set()
        self._reported: dict[PartitionId, int] = {}
        """Where each partition stood when Kafka last said that it lacks an offset."""

    def start(self, partition: Partition) -> None:
        """Begins to fetch for the partition, from its offsets."""
        partition.unjudged.clear()  # It is fetched again.
        starts = [TopicPartition(topic, partition.number, offset) for topic, offset in partition.offsets.items()]
        self._consumer.incremental_assign(starts)

    def stop(self) -> None:
        self._held.clear()
        self._pause(set())  # A pause would outlive the assignment.
        self._consumer.incremental_unassign(self._consumer.assignment())

    def close(self) -> None:
        self._consumer.close()

    def read(self, partitions: Mapping[int, Partition], timeout: float, tables: Tables) -> None:
        """Fetches batches and has the partitions judge them. It waits up to `timeout` for the first."""
        deadline = self._clock.monotonic() + _SECONDS_A_READ
        self._read_batch(partitions, timeout, tables)
        while not self._short_batch and self._clock.monotonic() < deadline:
            self._read_batch(partitions, 0, tables)
        for partition in partitions.values():
            partition.follow_rules()
        self._pause(self._waiting(partitions))

    def _waiting(self, partitions: Mapping[int, Partition]) -> set[PartitionId]:
        """Returns the topic partitions to pause: those that wait for a halt's end, or run too far ahead of another."""
        waiting = {(topic, p.number) for p in partitions.values() for topic, _ in p.unjudged}
        if len(self._topics.inputs) > 1:
            waiting |= {(t, p.number) for p in partitions.values() for t in p.held_back(partial(self._unread, p))}
        return waiting

    def _read_batch(self, partitions: Mapping[int, Partition], timeout: float, tables: Tables) -> None:
        has_models = any(partition.engine.plan.calls_batches for partition in partitions.values())
        size, records = self._size_for_models if has_models else batch_size.USUAL, 0
        if not self._held:
            self._held.extend(self._consumer.fetch_runs(size, timeout, self._with_headers, self._with_ids))
            self._short_batch = not self._consumer.is_behind
        self._rules.look(before_a_batch=bool(self._held) or any(p.is_warming for p in partitions.values()))
        tables.follow(partitions)
        now, began = self._clock.wall(), self._clock.monotonic()
        while self._held:
            run = self._held.popleft()
            records += len(run) if isinstance(run, Messages) else 1
            if isinstance(run, Messages):
                topic, number = run.tp
                if not self._app.can_decode(topic, run):
                    self._held.appendleft(run)
                    self._short_batch = True
                    return
                self._stragglers.check(topic, number, run)
                partitions[number].take(topic, run, now)
            else:
                self._handle(run, partitions)
        self.batch_seconds = self._clock.monotonic() - began
        if has_models:
            self._size_for_models = batch_size.next_size(size, records, self.batch_seconds)

    def _unread(self, partition: Partition) -> list[str]:
        ends = self._cluster.ends((topic, partition.number) for topic in partition.offsets)
        return [topic for (topic, _), end in ends.items() if partition.offsets[topic] < end]

    def _pause(self, tps: set[PartitionId]) -> None:
        if tps != self._paused:
            self._consumer.pause([TopicPartition(*tp) for tp in tps - self._paused])
            self._consumer.resume([TopicPartition(*tp) for tp in self._paused - tps])
            self._paused = tps

    @property
    def busy(self) -> bool:
        """Whether the last fetch was full, which is the sign of a backlog."""
        return not self._short_batch

    def caught_up(self, partitions: Iterable[Partition]) -> bool:
        """Returns whether little is left to read, by what the last fetches said."""
        offsets = (((topic, p.number), offset) for p in partitions for topic, offset in p.offsets.items())
        return self._short_batch and all(
            self._end(tp) - n < batch_size.USUAL for tp, n in offsets if tp not in self._paused
        )

    def _end(self, tp: PartitionId) -> int:
        return self._consumer.get_watermark_offsets(TopicPartition(*tp), cached=True)[1]

    def look(self, partitions: Mapping[int, Partition]) -> None:
        """Looks for idle inputs now and then, to let their idle time pass and to report it to the shuffle."""
        until_end = self._app.options.until_end
        engines = [partition.engine for partition in partitions.values()]
        shuffles = self._topics.names.shuffle in self._topics.inputs
        eager = shuffles and (until_end or any(partition.shuffle.rows_wait for partition in partitions.values()))
        needless = until_end and not shuffles and not any(engine.paused for engine in engines)
        if self._clock.monotonic() - self._looked_at < (0.1 if eager else 0.5) or needless:
            return
        self._looked_at = self._clock.monotonic()
        self._look(partitions)
        if self._purges.due():
            self.purge(partitions)

    def _look(self, partitions: Mapping[int, Partition]) -> None:
        engine, now = next(iter(partitions.values())).engine, self._clock.wall()
        topics = {s.topic for s in engine.plan.sources if s.topic and engine.has_timers(s.name)}
        ends = self._cluster.ends((t, p.number) for p in partitions.values() for t in p.offsets if t in topics)
        for partition in partitions.values():
            partition.look(ends, now)

    def purge(self, partitions: Mapping[int, Partition]) -> None:
        """Deletes the shuffle batches that are done with. Retention can't, since it would also take the others."""
        done = {(self._topics.names.shuffle, p.number): p.shuffle.done for p in partitions.values()}
        if done := {tp: offset for tp, offset in done.items() if offset > self._purged.get(tp, 0)}:
            try:
                self._cluster.delete_before(done)
                self._purged |= done
            except KafkaException as error:
                log.warning("can't delete old records of %s: %s", self._topics.names.shuffle, describe(error))

    def _handle(self, event: Message, partitions: Mapping[int, Partition]) -> None:
        error, tp = event.error(), tp_of(event)
        assert error is not None
        if (offset := reached(event)) is not None:
            partitions[tp[1]].reach(tp[0], offset)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._read_on(tp, partitions.get(tp[1]), error)
        else:
            log.warning("reading %s: %s", tp[0] or "the input", error.str())

    def _read_on(self, tp: PartitionId, partition: Partition | None, error: KafkaError) -> None:
        """Finds where to go on after Kafka has said that it lacks the offset to fetch, which stops the fetching.

        Such a report can come late, and speak of an earlier assignment, so it is only a reason to look.
        """
        if partition is None:
            return
        with_retries(lambda: self._topics.verify(self._cluster))
        first, end = with_retries(lambda: (self._cluster.starts([tp])[tp], self._cluster.ends([tp])[tp]))
        topic, is_shuffle = tp[0], tp[0] == self._topics.names.shuffle
        # The shuffle's owner deletes what it has read. If any was still needed, the restore will say so.
        if is_shuffle and partition.offsets[topic] <= end:
            raise Aborted(f"another worker has had partition {tp[1]} meanwhile")
        if is_shuffle:
            raise lost_shuffle(tp)
        # All that has been fetched and not judged is fetched again.
        partition.unjudged = deque(each for each in partition.unjudged if each[0] != topic)
        self._held = deque(run for run in self._held if (run.tp if isinstance(run, Messages) else tp_of(run)) != tp)
        gap = find_gap(*tp, partition.offsets[topic], first, end)
        # A former leader may name too low an end. To go back would judge records twice, so that takes two reports.
        if gap and (gap.cause != "truncated" or self._reported.get(tp) == gap.start):
            cross_gap(partition, gap)
        else:
            self._reported[tp] = partition.offsets[topic]
            log.warning("reading %s partition %d again from offset %d: %s", *tp, partition.offsets[topic], error.str())
        self._consumer.incremental_unassign([TopicPartition(*tp)])
        self._consumer.incremental_assign([TopicPartition(*tp, partition.offsets[topic])])
