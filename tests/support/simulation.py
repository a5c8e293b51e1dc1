"""An app's partitions on a fake wall clock: the worker's own engines and decisions about time, with no broker."""

from collections import defaultdict, deque
from itertools import groupby
from types import SimpleNamespace
from zlib import crc32

from tests.support.driver import built_in, micros
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import from_topic
from tocsin.engine.shuffle.batches import addressed, decode_shuffle_batch, encode_shuffle_batch
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND, Decoded
from tocsin.runner.reading.idleness import Idleness, Waits

START = 1_800_000_000
"""The wall at second 0. Tests give and get all times in seconds from here."""


class _Partition:
    def __init__(self, plan, number, count):
        self.inputs = {source.name: deque() for source in plan.sources}
        self.inbox = []
        self._arguments = plan, number, plan.streams, None, None, count
        self._store, self._reads, self._resume_at = {}, [], 0
        self.restart()

    def restart(self):
        self.engine = Engine(*self._arguments)
        list(self.engine.restore(self._store))
        self.idleness = Idleness(self.engine, self.engine.tick, self._reads, Waits())
        self._received = self._resume_at

    def read(self, wall):
        for name, waiting in self.inputs.items():
            if records := [waiting.popleft() for _ in range(sum(sent <= wall for sent, *_ in waiting))]:
                _, arrivals, *columns = map(list, zip(*records, strict=True))
                arrived = SimpleNamespace(earliest=min(arrivals), times=arrivals)
                batch, _ = from_topic(self.engine.plan.streams[name], Decoded(columns), arrived)
                before = self.engine.watermark(name)
                self.engine.feed(name, batch)
                self.idleness.note_read(name, before, wall)
        shuffle = self.engine.shuffle
        for offset, data in enumerate(self.inbox[self._received :], self._received):
            shuffle.receive(decode_shuffle_batch(data), offset)
        self._received = len(self.inbox)
        list(map(self.engine.tick, list(shuffle.holds(merged=False))))
        shuffle.merge()
        list(map(self.engine.tick, list(shuffle.holds(merged=True))))
        self.idleness.look(dict.fromkeys(self.inputs, (0, 0)), wall, until_end=False)

    def commit(self):
        self._store = {name: value for name, value in (self._store | self.engine.checkpoint()).items() if value}
        held = [merge.oldest_held for merge in self.engine.shuffle.merges.values() if merge.holds_rows]
        self._reads, self._resume_at = self.idleness.saved, min([self._received, *held])


class Simulation:
    """Each partition reads, looks and commits once a second. A record is its key, its time, and its other fields."""

    def __init__(self, text, partitions=1):
        self.plan, self.now = check(text, built_in(), may_be_deployed=True), 0
        self.partitions = [_Partition(self.plan, number, partitions) for number in range(partitions)]
        self.pages = []
        """The status, the key, the time and the wall of each firing."""
        self.streams = defaultdict(list)
        self.dead_letters = []

    def send(self, records, source=None, partition=None):
        """Each record comes after the wall at which it reaches Kafka, or that and its Kafka timestamp."""
        for when, key, time, *fields in records:
            sent, stamp = when if isinstance(when, tuple) else (when, when)
            number = crc32(key.encode()) % len(self.partitions) if partition is None else partition
            waiting = self.partitions[number].inputs[source or self.plan.sources[0].name]
            waiting.append((micros(START + sent), micros(START + stamp), key, micros(START + time), *fields))
        for waiting in (waiting for each in self.partitions for waiting in each.inputs.values()):
            in_order = sorted(waiting, key=lambda record: record[0])
            waiting.clear()
            waiting.extend(in_order)
        return self

    def run(self, until, restarts=()):
        """All workers are restarted at those seconds."""
        for self.now in range(self.now, until):  # noqa: B020
            wall = micros(START + self.now)
            for partition in self.partitions:
                if self.now in restarts:
                    partition.restart()
                partition.read(wall)
                self._send(partition, wall)
                partition.commit()
                self._collect(partition.engine.outputs.take())
        self.now = until
        return self

    def lose_kafka(self, until):
        self.now = until
        for partition in self.partitions:
            partition.idleness.note_outage(micros(START + until))
        return self

    def firings(self, status="firing"):
        """The key and the time of each, in order."""
        return sorted((key, time) for its_status, key, time, _ in self.pages if its_status == status)

    def totals(self, stream, field):
        """The values that each period's flushes had."""
        flushes = sorted(self.streams[stream], key=lambda row: row["window_start"])
        periods = groupby(flushes, lambda row: row["window_start"] // SECOND - START)
        return {start: [row[field] for row in rows] for start, rows in periods}

    def _send(self, partition, wall):
        sent = list(partition.engine.shuffle.send(wall, partition.idleness.statuses, True))
        for receiver, batch in addressed(sent, len(self.partitions)):
            self.partitions[receiver].inbox.append(encode_shuffle_batch(batch))

    def _collect(self, outputs):
        for firing in (fired.firing for fired in outputs.firings):
            self.pages.append((firing.status, *firing.key.values(), firing.time / SECOND - START, self.now))
        for name, records in outputs.records.items():
            fields = [field.name for field in self.plan.streams[name].fields]
            self.streams[name] += [dict(zip(fields, row, strict=True)) for _, row in records]
        self.dead_letters += outputs.refused
