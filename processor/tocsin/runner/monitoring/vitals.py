"""Gathers what a worker shows of itself."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from confluent_kafka import KafkaException

from tocsin.delivery.outbox.cursors import AGED_OUT
from tocsin.delivery.sending import attempts
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.client.cluster import PartitionId
from tocsin.runner.app import App
from tocsin.runner.monitoring import metrics
from tocsin.runner.monitoring.metrics import Durations, Sample
from tocsin.runner.partition import Partition

STUCK_SECONDS = 120
"""A loop that has not turned for so long is stuck. That is well above the longest that one turn waits for Kafka."""
_MOST_SERIES = 200
_COUNTS = {
    "firings": metrics.FIRINGS,
    attempts.DELIVERED: metrics.DELIVERED,
    attempts.SET_ASIDE: metrics.SET_ASIDE,
    AGED_OUT: metrics.AGED_OUT,
}


class Phase(StrEnum):
    STARTING = "starting"
    JOINING = "joining"
    RESTORING = "restoring"
    RUNNING = "running"
    SPARE = "spare"
    RESCALING = "rescaling"
    OUTDATED = "outdated"
    UNATTENDED = "unattended"
    STOPPING = "stopping"


@dataclass(frozen=True)
class Report:
    """Describes one worker at one moment, for the endpoints."""

    phase: Phase
    stuck: bool
    samples: list[Sample]

    @property
    def ready(self) -> bool:
        # An outdated worker too while another runs the app, or it would hold up the roll that is about to replace it.
        return not self.stuck and self.phase in (Phase.RUNNING, Phase.SPARE, Phase.RESCALING, Phase.OUTDATED)


@dataclass
class Vitals:
    """Holds a worker's figures. The loop writes them, and the endpoints' thread reads them with `report`."""

    summary: Summary
    phase: Phase = Phase.STARTING
    beat_at: float = field(default_factory=time.monotonic)
    commits: Durations = field(default_factory=Durations)
    restores: Durations = field(default_factory=Durations)
    failed_commits: int = 0
    ends_of: Callable[[Iterable[PartitionId]], dict[PartitionId, int]] = lambda _: {}
    _gauges: list[Sample] = field(default_factory=list)
    _offsets: dict[PartitionId, int] = field(default_factory=dict)

    def beat(self) -> None:
        self.beat_at = time.monotonic()

    def survey(self, app: App, partitions: list[Partition]) -> None:
        """Copies what only the loop's own thread may look at."""
        gauges = [metrics.PLAN(1, app.fingerprint), metrics.PARTITIONS(len(partitions))]
        backlog: Counter[str] = Counter()
        held: Counter[str] = Counter()
        for partition in partitions:
            alerts = partition.correlation.correlator.alerts_by_sink
            gauges += (metrics.CORRELATED(count, sink) for sink, count in alerts.items())
            gauges.append(metrics.KEYS(partition.engine.keys, partition.number))
            for source in app.plan.sources:
                if (watermark := partition.engine.watermark(source.name)) is not None:
                    gauges.append(metrics.WATERMARK(watermark / 1e6, source.name, partition.number))
            backlog.update({str(address): count for address, count in partition.outbox.backlog.items()})
            now = app.clock.wall() / 1e6
            held.update({str(address): state.held_back(now) for address, state in partition.outbox.states.items()})
        gauges += (metrics.HELD(count, address) for address, count in held.items())
        self._gauges = [*gauges, *(metrics.BACKLOG(count, address) for address, count in backlog.items())]
        self._offsets = {(topic, p.number): offset for p in partitions for topic, offset in p.offsets.items()}
        self._offsets |= {tp: offset for partition in partitions for tp, offset in partition.added.items()}
        for state in (partition.correlation for partition in partitions if partition.correlation.is_running):
            self._offsets |= {(app.names.firings, number): offset for number, offset in enumerate(state.offsets)}

    def report(self, with_samples: bool) -> Report:
        """Returns the present state. With samples, it blocks while Kafka is asked for the lag."""
        stuck = time.monotonic() - self.beat_at > STUCK_SECONDS
        return Report(self.phase, stuck, [*self._gauges, *self._lags(), *self._counts()] if with_samples else [])

    def _lags(self) -> Iterator[Sample]:
        offsets = self._offsets
        with suppress(KafkaException):
            for tp, end in self.ends_of(offsets).items():
                yield metrics.LAG(max(0, end - offsets[tp]), *tp)

    def _counts(self) -> Iterator[Sample]:
        counts = dict(self.summary.counts)
        yield from (metrics.PHASE(phase == self.phase, phase) for phase in Phase)
        yield metrics.RECORDS(self.summary.records)
        yield metrics.DEAD_LETTERS(self.summary.dead_letters)
        yield from (metrics.UNREADABLE(watch.count, watch.subject) for watch in self.summary.unreadable[:_MOST_SERIES])
        yield from (metrics.PLUGIN_FAILURES(n, plugin) for plugin, n in dict(self.summary.plugin_failures).items())
        # A counter would not do: most gaps are met at a start, before Prometheus has seen it at 0.
        yield metrics.GAP(self.summary.gap_met_at / 1e6)
        yield metrics.COMMITS(self.commits)
        yield metrics.RESTORES(self.restores)
        yield metrics.FAILED_COMMITS(self.failed_commits)
        yield from (metric(counts.pop(what, 0)) for what, metric in _COUNTS.items())
        yield from (metrics.EVENTS(count, what) for what, count in list(counts.items())[:_MOST_SERIES])
        yield from (metrics.FAILED_TRIES(count, address) for address, count in dict(attempts.failed_tries).items())
        raised = [subject for subject, watch in dict(self.summary.watches).items() if watch.raised]
        yield from (metrics.WARNINGS(1, *subject) for subject in raised[:_MOST_SERIES])
