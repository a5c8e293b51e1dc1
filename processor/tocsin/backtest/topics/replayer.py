"""The partitions that one process replays. All processes go round by round, with parcels carried in between."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from confluent_kafka import Message

from tocsin.backtest.history import Extent, Trial
from tocsin.backtest.topics.journal import JournalFollower
from tocsin.backtest.topics.reader import RangeReader
from tocsin.compiler.runtime import Key
from tocsin.engine.engine import Engine
from tocsin.engine.intake import Batch
from tocsin.engine.outputs import Outputs
from tocsin.engine.parcels import SenderStatus, decode_parcel, encode_parcel
from tocsin.engine.records import NO_CLOCK
from tocsin.files.tables import Held
from tocsin.kafka.clients import Clients
from tocsin.kafka.cluster import Cluster, Slot
from tocsin.kafka.decoding import Arrived, SourceDecoder
from tocsin.kafka.feeding import feed_messages
from tocsin.kafka.formats import Registry
from tocsin.kafka.journal import read_journal
from tocsin.kafka.topics import Names
from tocsin.summary import Summary

_SECONDS_A_ROUND = 0.2


@dataclass(frozen=True)
class Job:
    trials: Sequence[Trial]
    held: Held
    clients: Clients
    registry: Registry
    group: str
    partitions: int
    ranges: Mapping[Slot, range]
    stop: float
    """A partition is read no further once its clock is past this."""
    journal: Names | None
    journal_ends: Mapping[Slot, int]
    sought: frozenset[Key]
    summary: type[Summary]
    keeps_bad: bool


class Task(Enum):
    READ = auto()
    READ_ANYWAY = auto()
    """Even what is far ahead, since nothing else moves."""
    CLOSE = auto()
    PASS_ON = auto()
    FINISH = auto()


class Mail(NamedTuple):
    trial: int
    receiver: int
    parcel: bytes


class Order(NamedTuple):
    round: int
    task: Task
    mail: Sequence[Mail]
    clocks: Mapping[str, int]
    """Each source's largest, in any partition."""
    over: frozenset[str]
    """The sources that have ended in every partition."""


@dataclass
class Reading:
    """How far one partition of one topic has come."""

    left: int
    """Offsets."""
    extent: Extent = field(default_factory=Extent)
    clocks: dict[str, int] = field(default_factory=dict)

    @property
    def clock(self) -> int:
        return min(self.clocks.values(), default=NO_CLOCK)


@dataclass
class Answer:
    readings: dict[Slot, Reading]
    records: int
    busy: bool
    """False if all that it has left is far ahead."""
    outputs: dict[int, list[Outputs]]
    """By partition, then by trial."""
    mail: list[Mail]
    bad: list[dict[str, Any]]
    tables_missing: set[str]
    tables_too_late: set[str]
    summary: Summary | None
    """With the findings, in the last answer."""
    findings: list[Any]


class _Decoder(SourceDecoder):
    reading: Reading
    sought: frozenset[Key]

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        decoded = super().decode(arrived)
        if (batch := decoded[0]).keys:
            self.reading.extent.add(batch, self.sought)
            clocks, name = self.reading.clocks, self.source.name
            clocks[name] = max(clocks.get(name, NO_CLOCK), max(batch.marks))
        return decoded


class Replayer:
    def __init__(self, job: Job, numbers: Sequence[int]) -> None:
        self._job, self._summary = job, job.summary()
        plan, cluster = job.trials[0].plan, Cluster(job.clients)
        self._reader = RangeReader(
            cluster, job.group, {slot: s for slot, s in job.ranges.items() if slot[1] in numbers}
        )
        self._readings = {slot: Reading(len(job.ranges[slot])) for slot in self._reader.buffers}
        self._sources = {source.name: source.topic for source in plan.sources if source.topic}
        self._decoders: dict[str, list[_Decoder]] = {}
        for source in plan.sources:
            if source.topic:
                self._decoders.setdefault(source.topic, []).append(_Decoder(source, job.registry, self._summary))
        self._journalled = [name for name in plan.tables if name not in job.trials[0].files.given]
        self._journals: dict[int, JournalFollower] = {}
        for number in numbers:
            if job.journal and (end := job.journal_ends.get((job.journal.journal, number))) is not None:
                buffers = {topic: buffer for (topic, n), buffer in self._reader.buffers.items() if n == number}
                entries: Any = partial(read_journal, cluster, job.journal, number, end)
                self._journals[number] = JournalFollower(entries, plan, self._journalled, buffers)
        self._engines = {number: [self._engine(trial, number) for trial in job.trials] for number in numbers}
        self._ended: set[tuple[str, int]] = set()
        self._offsets = count()
        self._bad: list[dict[str, Any]] = []

    def turn(self, order: Order) -> Answer:
        for trial, receiver, parcel in order.mail:
            self._engines[receiver][trial].shuffle.receive(decode_parcel(parcel), next(self._offsets))
        engines = [engine for engines in self._engines.values() for engine in engines]
        for engine in engines:
            engine.shuffle.merge()
        reading, last = order.task in (Task.READ, Task.READ_ANYWAY), order.task is Task.FINISH
        busy = reading and self._read(order)
        for engine in engines:
            if order.task is Task.CLOSE:
                engine.close()
            elif last:
                engine.finish()
        resting = {source: SenderStatus(order.round, True) for source in order.over if reading}
        mail = [
            Mail(trial, receiver, encode_parcel(parcel))
            for engines in self._engines.values()
            for trial, engine in enumerate(engines)
            for receiver, parcel in engine.shuffle.send(order.round, resting)
        ]
        bad, self._bad = self._bad, []
        return Answer(
            self._readings,
            self._summary.records,
            busy,
            {number: [_outputs(engine) for engine in engines] for number, engines in self._engines.items()},
            mail,
            bad,
            {name for journal in self._journals.values() for name in self._journalled if name not in journal.lookups},
            {name for journal in self._journals.values() for name in journal.too_late},
            self._summary if last else None,
            [trial.probe and trial.probe.findings() for trial in self._job.trials] if last else [],
        )

    def close(self) -> None:
        self._reader.close()
        for journal in self._journals.values():
            journal.close()

    def _engine(self, trial: Trial, number: int) -> Engine:
        job = self._job
        lookups = {**job.held.lookups, **(self._journals[number].lookups if number in self._journals else {})}
        engine = Engine(trial.plan, number, trial.taps, job.held.signals, lookups, job.partitions)
        if trial.probe:
            trial.probe.attach(engine)
        return engine

    def _read(self, order: Order) -> bool:
        deadline, reader, busy = time.monotonic() + _SECONDS_A_ROUND, self._reader, False
        anyway = order.task is Task.READ_ANYWAY
        free = {slot for slot in reader.buffers if anyway or not self._far_ahead(slot)}
        while time.monotonic() < deadline:
            for number, journal in self._journals.items():
                journal.catch_up(self._engines[number])
            if not (slots := [slot for slot in free if reader.buffers[slot].position < self._limit(slot)]):
                break
            busy, behind = True, min(slots, key=lambda slot: self._readings[slot].clock)
            # To wait for the slowest while another's messages pile up would have those fetched twice.
            if slot := behind if reader.buffers[behind].runs else next(filter(reader.crowded, slots), None):
                self._feed(slot)
                free -= {slot} if self._far_ahead(slot) else set()
                free |= {other for other in reader.buffers if other[1] == slot[1] and not self._far_ahead(other)}
            else:
                reader.fetch()
        for number, journal in self._journals.items():
            journal.catch_up(self._engines[number])
        for slot, buffer in reader.buffers.items():
            self._readings[slot].left = max(0, buffer.end - buffer.position)
        self._move_ended_sources(order.clocks)
        return busy

    def _limit(self, slot: Slot) -> int:
        journal = self._journals.get(slot[1])
        return journal.limit(slot[0]) if journal else self._reader.buffers[slot].end

    def _far_ahead(self, slot: Slot) -> bool:
        """Of the shuffle's slowest sender, or of a signal that it lines up with."""
        return any(
            engine.shuffle.far_ahead(decoder.source.name)
            or any((other, slot[1]) not in self._ended for other in engine.awaited_by(decoder.source.name))
            for engine in self._engines[slot[1]]
            for decoder in self._decoders[slot[0]]
        )

    def _feed(self, slot: Slot) -> None:
        (topic, number), reading = slot, self._readings[slot]
        messages, now = self._reader.take(slot, self._limit(slot)), time.time_ns() // 1000
        for decoder in self._decoders[topic]:
            decoder.reading, decoder.sought = reading, self._job.sought
        journal = self._journals.get(number)
        for wall, run in journal.by_wall(topic, messages, now) if journal else [(now, messages)]:
            feed_messages(self._engines[number], self._decoders[topic], run, wall, self._summary, self._refuse)
        if reading.clock > self._job.stop:
            self._reader.cut_short(slot)

    def _move_ended_sources(self, clocks: Mapping[str, int]) -> None:
        """Live, an idle partition's clock goes on. Left standing, it would hide that its last keys fell silent."""
        for number, engines in self._engines.items():
            for source, topic in self._sources.items():
                if (buffer := self._reader.buffers.get((topic, number))) and not buffer.ended:
                    continue
                for engine in engines:
                    if (source, number) not in self._ended:
                        engine.end(source)
                    if source in clocks and engine.has_timers(source):
                        engine.advance(source, clocks[source])
                self._ended.add((source, number))

    def _refuse(self, message: Message, stream: str, reason: str) -> None:
        place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        self._summary.bad_record("{topic} partition {partition} offset {offset}".format_map(place), reason)
        if self._job.keeps_bad:
            raw = (message.value() or b"").decode(errors="backslashreplace")
            self._bad.append({"stream": stream, **place, "reason": reason, "raw": raw})


def _outputs(engine: Engine) -> Outputs:
    outputs = engine.outputs.take()
    for fired in outputs.firings:
        fired.effects = []
    return outputs
