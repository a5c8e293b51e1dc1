"""A replayer is one process's share of a backtest of topics: a driver for some partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import Message

from tocsin.backtest.history import Extent, Period, Trial
from tocsin.columns import Key
from tocsin.delivery.correlation.effects import ALERT
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.outputs import Outputs
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.records.journal import read_journal
from tocsin.kafka.topics.app_topics import Names
from tocsin.replay.coordinator import Phase, TurnRequest, TurnResult
from tocsin.replay.driver import Driver
from tocsin.replay.inputs.reader import RangeReader
from tocsin.replay.inputs.topics import SECONDS_A_TURN, TopicInput
from tocsin.replay.journal.guided import GuidedPartition
from tocsin.replay.partition import Partition


@dataclass(frozen=True)
class Job:
    """A job is all that the processes of one read need. They inherit it from the parent."""

    trials: Sequence[Trial]
    held: Held
    table_history: TableHistory
    clients: Clients
    registry: Registry
    group: str
    partitions: int
    ranges: Mapping[PartitionId, range]
    stop: float
    """A partition is read no further once its watermark is past this."""
    journal: Names | None
    journal_ends: Mapping[PartitionId, int]
    sought: frozenset[Key]
    period: Period
    summary: type[Summary]
    keeps_bad: bool
    """This says that there is an out folder. Without one, bad records and dumps are not sent to the parent."""


@dataclass
class ReadPosition:
    """This says how far one topic partition has been read."""

    left: int
    """This many offsets are left."""
    extent: Extent
    watermark: int


@dataclass
class Answer:
    """A replayer sends this to the parent after each turn."""

    result: TurnResult
    positions: dict[PartitionId, ReadPosition]
    records: int
    outputs: dict[int, list[Outputs]]
    """These are by partition, and then by trial."""
    bad: list[dict[str, Any]]
    tables_missing: set[str]
    tables_too_late: set[str]
    summary: Summary | None = None
    """The summary and the probes' findings come with the last answer."""
    findings: Sequence[Any] = ()


class _Decoder(SourceDecoder):
    """This decoder notes the times and keys that each partition has had."""

    extents: Mapping[int | None, Extent]
    sought: frozenset[Key]
    period: Period | None = None
    """One of a topic's decoders has this, and counts the records in it."""

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        decoded = super().decode(arrived)
        if (batch := decoded[0]).keys:
            self.extents[arrived.messages[0].partition()].add(batch, self.sought)
            if self.period and self._summary:
                self.period.count(batch, self._summary)
        return decoded


class Replayer:
    """This reads and runs the partitions with these numbers, a turn at a time."""

    def __init__(self, job: Job, numbers: Sequence[int]) -> None:
        self._job, self._summary, self._cluster = job, job.summary(), Cluster(job.clients)
        ranges = {tp: offsets for tp, offsets in job.ranges.items() if tp[1] in numbers}
        self._reader = RangeReader(self._cluster, job.group, ranges)
        self._extents = {tp: Extent() for tp in ranges}
        self._bad: list[dict[str, Any]] = []
        decoders = {topic: self._decoders(topic) for topic in {topic for topic, _ in ranges}}
        self._inputs = [
            TopicInput(self._reader, tp, decoders[tp[0]], self._summary, self._refuse, job.stop) for tp in ranges
        ]
        self._journalled = [name for name in job.trials[0].plan.tables if name not in job.trials[0].files.given]
        self._guided: list[GuidedPartition] = []
        self._driver = Driver([self._partition(number) for number in numbers], SECONDS_A_TURN)

    def turn(self, request: TurnRequest) -> Answer:
        result = self._driver.turn(request)
        missing = {name for partition in self._guided for name in self._journalled if name not in partition.lookups}
        too_late = {name for partition in self._guided for name in partition.too_late}
        answer = Answer(result, {}, self._summary.records, {}, self._bad, missing, too_late)
        self._bad = []
        for input in self._inputs:
            left = input.buffer.end - input.buffer.position
            answer.positions[input.tp] = ReadPosition(left, self._extents[input.tp], input.watermark)
        for number, partition in self._driver.partitions.items():
            answer.outputs[number] = [_for_the_parent(each, self._job.keeps_bad) for each in partition.take_outputs()]
        if request.phase is Phase.FINISH:
            answer.summary = self._summary
            answer.findings = [trial.probe and trial.probe.findings() for trial in self._job.trials]
        return answer

    def close(self) -> None:
        self._reader.close()
        for partition in self._guided:
            partition.close()
        self._cluster.close()

    def _decoders(self, topic: str) -> list[_Decoder]:
        job = self._job
        decoders = [_Decoder(s, job.registry, self._summary) for s in job.trials[0].plan.sources if s.topic == topic]
        for decoder in decoders:
            decoder.extents = {number: extent for (name, number), extent in self._extents.items() if name == topic}
            decoder.sought = job.sought
        decoders[0].period = job.period
        return decoders

    def _partition(self, number: int) -> Partition:
        job, inputs = self._job, [input for input in self._inputs if input.tp[1] == number]
        if not job.journal or (end := job.journal_ends.get((job.journal.journal, number))) is None:
            return Partition(self._engines(number, {}, job.table_history), inputs)
        journal = partial(read_journal, self._cluster, job.journal, number, end)
        engines = partial(self._engines, number)
        self._guided.append(GuidedPartition(job.trials[0].plan, engines, inputs, journal, self._journalled))
        return self._guided[-1]

    def _engines(self, number: int, journalled: Mapping[str, LookupTable], history: TableHistory) -> list[Engine]:
        job, engines = self._job, []
        for trial in job.trials:
            lookups = {**job.held.lookups, **journalled}
            engine = Engine(trial.plan, number, trial.taps, job.held.signals, lookups, job.partitions, history=history)
            if trial.probe:
                trial.probe.attach(engine)
            engines.append(engine)
        return engines

    def _refuse(self, message: Message, stream: str, reason: str) -> None:
        place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        self._summary.bad_record("{topic} partition {partition} offset {offset}".format_map(place), reason)
        if self._job.keeps_bad:
            has_secrets = any(t.plan.has_secrets_in(message.topic()) for t in self._job.trials)
            raw = "" if has_secrets else (message.value() or b"").decode(errors="backslashreplace")
            self._bad.append({"stream": stream, **place, "reason": reason, "raw": raw})


def _for_the_parent(outputs: Outputs, with_files: bool) -> Outputs:
    if not with_files:
        outputs.files = {}
    for fired in outputs.firings:
        fired.effects = [effect for effect in fired.effects if effect[0].action == ALERT]  # Pages are counted by these.
    return outputs
