"""`TopicHistory` is a history that is kept in topics. Reading it joins no group and writes nothing."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from tocsin.backtest.history import History, KeepBad, Period, Progress, Trial
from tocsin.backtest.lookback import warm_up
from tocsin.backtest.topics.processes import start_processes
from tocsin.backtest.topics.replayer import Answer, Job, ReadPosition
from tocsin.common.arguments import argument
from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Fired, Outputs
from tocsin.engine.tables.history import TableHistory
from tocsin.files.inputs.tables import Held, load_lookups, load_tables
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.inputs.partitioning import require_same_partitioning
from tocsin.kafka.inputs.tables import TableReader
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import Names, find_inputs
from tocsin.language.model.relations import Sessions
from tocsin.language.model.sources import Source
from tocsin.plugin import MILLISECOND, MINUTE, TIME_MIN, format_time
from tocsin.replay.coordinator import Coordinator

_GROUP = "tocsin-backtest"
_MOST_FIRINGS_HELD = 50_000


@dataclass(frozen=True)
class Options:
    registry: Registry = field(default_factory=dict)
    app: str | None = None
    """The replay follows this app's journal."""
    warm_up: float | None = None
    """None stands for as long as the plans need."""
    late: float = math.inf
    """A record may have come this long after its time. Unless that is known, topics are read to their ends."""
    processes: int | None = None
    """None stands for one for each core. With 1 nothing is forked, as a caller that has threads should ask."""


class TopicHistory(History):
    """This history shares the partitions out among processes, coordinates them, and merges their outputs."""

    def __init__(self, clients: Clients, period: Period, options: Options, progress: Progress | None = None) -> None:
        super().__init__(period, progress)
        self._clients, self._options = clients, options
        self._journal = Names(options.app) if options.app else None
        self._group = options.app or _GROUP
        self._topics: dict[str, Topic] = {}
        self._firsts: dict[PartitionId, int] = {}
        self._ends: dict[PartitionId, int] = {}
        self._held: list[tuple[object, Held, TableHistory]] = []
        """These tables, with the topics and their offsets, make a second read the same as the first."""
        self._warm_up = options.warm_up or 0.0
        self._cut: set[PartitionId] = set()
        """Retention may have removed wanted records from these topic partitions."""

    def _read(self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None) -> Iterator[list[Outputs]]:
        job = self._make_job(trials, summary, keep_bad is not None)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        size = min(job.partitions, self._options.processes or cores)
        coordinator, mergers = Coordinator([trial.plan for trial in trials], size), [_OutputMerger() for _ in trials]
        total = sum(map(len, job.ranges.values()))
        with start_processes(job, size) as processes:
            requests = coordinator.next_round()
            for process, request in zip(processes, requests, strict=True):
                process.begin(request)
            while requests:
                answers = [process.answer() for process in processes]
                # The next round runs while this one's outputs are dealt with.
                requests = coordinator.next_round([answer.result for answer in answers])
                for process, request in zip(processes, requests, strict=False):
                    process.begin(request)
                self._take_in(job, answers, summary, keep_bad)
                positions = {tp: position for answer in answers for tp, position in answer.positions.items()}
                left = sum(position.left for position in positions.values())
                self._progress(1 - left / (total or 1), sum(answer.records for answer in answers))
                parts = {number: part for answer in answers for number, part in answer.outputs.items()}
                horizon = min((each.watermark for each in positions.values() if each.left), default=math.inf)
                yield [each.join({p: part[n] for p, part in parts.items()}, horizon) for n, each in enumerate(mergers)]
        if not self.doubts:
            self._note_retention(positions)
        summary.require_a_good_record()

    def _make_job(self, trials: Sequence[Trial], summary: Summary, keeps_bad: bool) -> Job:
        """Asks Kafka what there is to read, and returns the job for the processes."""
        cluster = Cluster(self._clients)
        for trial in trials:
            topics = {name: self._as_first_read(topic) for name, topic in find_inputs(cluster, trial.plan).items()}
        require_same_partitioning(cluster, self._group, trials[0].plan, topics)
        tps = [tp for topic in topics.values() for tp in topic.tps]
        if self._options.warm_up is None:
            self._warm_up = max(self._warm_up, *(warm_up(trial.plan) for trial in trials))
        journal_tps = []
        if self._journal:
            name = self._journal.journal
            if not (found := with_retries(lambda: cluster.topics([name]))):
                raise UsageError(f"the app {self._journal.app} has never run: there is no topic {name}")
            journal_tps = self._as_first_read(found[name]).tps
            for plan in (trial.plan for trial in trials if trial.plan.has_masks):
                plan.masker.adopt(with_retries(DeploymentLog(cluster, self._journal).catch_up).secret)
        self._ends = with_retries(lambda: cluster.readable_ends([*tps, *journal_tps])) | self._ends
        retained = with_retries(lambda: cluster.starts([*tps, *journal_tps]))
        starts = self._starts(cluster, {tp: retained[tp] for tp in tps})
        self._doubt_what_is_gone(retained)
        self._firsts = retained | starts | self._firsts
        holdback = max(root.holdback for trial in trials for stage in trial.plan.stages for root in stage.roots)
        stages = [stage for trial in trials for stage in trial.plan.stages]
        holdback += max((each.longest for stage in stages for each in stage.all_of(Sessions)), default=0)
        reorder = max(source.reorder for trial in trials for source in trial.plan.sources)
        return Job(
            trials,
            *self._tables(cluster, trials[0], summary),
            self._clients,
            self._options.registry,
            self._group,
            max(topic.partitions for topic in topics.values()),
            {tp: range(starts[tp], self._ends[tp]) for tp in tps},
            self.period.end + self._options.late + reorder + holdback,
            self._journal,
            {tp: self._ends[tp] for tp in journal_tps},
            self.sought,
            self.period,
            type(summary),
            keeps_bad,
        )

    def _as_first_read(self, topic: Topic) -> Topic:
        """Returns the topic without the partitions that it has gained since the first read."""
        if (first := self._topics.setdefault(topic.name, topic)).id != topic.id:
            raise RunError(f"the topic {topic.name} has been deleted and created again since it was first read")
        return first

    def _doubt_what_is_gone(self, retained: Mapping[PartitionId, int]) -> None:
        lost = (tp for tp, first in self._firsts.items() if first < min(retained.get(tp, 0), self._ends[tp]))
        for topic in sorted({topic for topic, _ in lost}):
            self.doubt(
                f"retention has removed records of the topic {topic} since the firings were found, so streams and "
                "charts lack those and may not agree with the firings"
            )

    def _starts(self, cluster: Cluster, retained: dict[PartitionId, int]) -> dict[PartitionId, int]:
        """Returns the offsets to start from, which include the warm-up.

        A record's time is at most a minute past its timestamp, or is replaced by it. It may be any way before it.
        """
        tps = list(retained)
        if self.period.start == TIME_MIN:
            return retained
        if self._options.warm_up is None and self._warm_up == math.inf:
            self.note(
                f"all that is retained before {argument('--from')} is read to warm up, since the plan has an UNTIL, "
                f"a variable, a window of records or the like; {argument('--warm-up', '1h')}, say, would read less"
            )
        starts, earliest = retained, self.period.start - self._warm_up - MINUTE
        if earliest > 0:
            found = with_retries(lambda: cluster.offsets_at(tps, int(earliest) // MILLISECOND))
            starts = {tp: self._ends[tp] if offset < 0 else offset for tp, offset in found.items()}
        self._skips_records |= starts != retained
        self._cut |= {tp for tp in tps if 0 < retained[tp] >= starts[tp]}
        return starts

    def _tables(self, cluster: Cluster, trial: Trial, summary: Summary) -> tuple[Held, TableHistory]:
        for reading, held, history in self._held:
            if reading == trial.reading:
                return held, history
        plan, paths = trial.plan, trial.files.paths
        for source in plan.declared:
            if source.name not in paths and not (self._journal and source.name in plan.tables):
                _require_topic(source)
        held = Held(load_tables(plan, trial.files), load_lookups(plan, paths))
        from_topics = {name: lookup for name, lookup in held.lookups.items() if name not in paths}
        history = TableHistory(from_topics)
        with closing(TableReader(cluster, self._group, from_topics, self._options.registry, history)) as reader:
            reader.load(lambda message, table, why: summary.bad_record(f"offset {message.offset()} of {table}", why))
        if history.horizon > self.period.start and not self._journal:
            until = format_time(history.horizon)
            self.note(f"the tables have too many changes to hold: those up to {until} count as one")
        self._held.append((trial.reading, held, history))
        return held, history

    def _take_in(self, job: Job, answers: Sequence[Answer], summary: Summary, keep_bad: KeepBad | None) -> None:
        for answer in answers:
            for position in answer.positions.values():
                self.seen.include(position.extent)
            for letter in answer.bad:
                assert keep_bad
                keep_bad(letter)
            for name in sorted(answer.tables_missing):
                if name not in job.trials[0].files.paths:
                    _require_topic(job.trials[0].plan.tables[name])
                self.note(f"the journal has no whole copy of the table {name}, so it has today's rows throughout")
            for name in sorted(answer.tables_too_late):
                self.note(f"records from before the journal's first copy of the table {name} are judged by that copy")
            if answer.summary:
                summary.absorb(answer.summary)
                for trial, findings in zip(job.trials, answer.findings, strict=True):
                    if trial.probe:
                        trial.probe.absorb(findings)

    def _note_retention(self, positions: Mapping[PartitionId, ReadPosition]) -> None:
        start = self.period.start
        wanted = start - (self._warm_up if self._warm_up < math.inf else 0)
        for topic in sorted({topic for topic, _ in positions}):
            extents = [r.extent for tp, r in positions.items() if tp in self._cut and tp[0] == topic]
            if short := [extent for extent in extents if extent.first > wanted]:
                whole_from = max(extent.first for extent in short)
                part = "range" if whole_from > start else "warm-up"
                rest = f"it is whole only from {format_time(whole_from)}" if all(short) else "some partitions are empty"
                self.note(f"retention has removed part of the {part} from the topic {topic}: {rest}")


def _require_topic(source: Source) -> None:
    if source.topic is None:
        raise UsageError(f"{source.name} comes from the file {source.file}, which this backtest hasn't got")


class _OutputMerger:
    """This joins the partitions' outputs. Firings keep their partition's order, and wait to come out by time."""

    def __init__(self) -> None:
        self._waiting: dict[int, deque[Fired]] = {}

    def join(self, parts: Mapping[int, Outputs], horizon: float) -> Outputs:
        whole = Outputs()
        for number, part in sorted(parts.items()):
            self._waiting.setdefault(number, deque()).extend(part.firings)
            whole.files |= part.files
            whole.counts.update(part.counts)
            whole.refused += part.refused
            whole.failures.absorb(part.failures)
            whole.symptoms += part.symptoms
            for stream, blocks in part.blocks.items():
                whole.blocks.setdefault(stream, []).extend(blocks)
            for stream, records in part.records.items():
                whole.records.setdefault(stream, []).extend(records)
                whole.times.setdefault(stream, []).extend(part.times[stream])
        whole.firings = list(self._release(horizon))
        return whole

    def _release(self, horizon: float) -> Iterable[Fired]:
        excess = sum(map(len, self._waiting.values())) - _MOST_FIRINGS_HELD
        heads = [(queue[0].firing.time, number) for number, queue in self._waiting.items() if queue]
        heapify(heads)
        while heads and (heads[0][0] < horizon or excess > 0):
            queue = self._waiting[number := heappop(heads)[1]]
            yield queue.popleft()
            excess -= 1
            if queue:
                heappush(heads, (queue[0].firing.time, number))
