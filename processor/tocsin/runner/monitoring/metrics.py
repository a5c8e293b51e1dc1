"""Lists every metric that a worker serves. Labels come from the plan and the partitions, and never from records."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)


@dataclass
class Durations:
    """Counts durations in the buckets of a histogram."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKETS) + 1))
    total: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.total += seconds


class Sample(NamedTuple):
    metric: str
    labels: tuple[str, ...]
    value: float | Durations


@dataclass(frozen=True)
class Metric:
    """Describes a metric. Calling it with a value and its labels makes a sample."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    meaning: str

    def __call__(self, value: float | Durations, *labels: object) -> Sample:
        return Sample(self.name, tuple(map(str, labels)), value)


METRICS: list[Metric] = []


def _metric(name: str, kind: Literal["counter", "gauge", "histogram"], labels: str, meaning: str) -> Metric:
    METRICS.append(Metric(f"tocsin_{name}", kind, tuple(labels.split()), meaning))
    return METRICS[-1]


PLAN = _metric("plan_info", "gauge", "fingerprint", "1, for the plan that the worker was started with.")
PHASE = _metric("phase", "gauge", "phase", "1 for the phase that the worker is in, and 0 for the others.")
PARTITIONS = _metric("partitions", "gauge", "", "Partitions that the worker runs.")
LAG = _metric("lag_records", "gauge", "topic partition", "Offsets yet to be read. Absent while Kafka doesn't answer.")
WATERMARK = _metric("clock_timestamp_seconds", "gauge", "stream partition", "The partition's watermark.")
KEYS = _metric("keys", "gauge", "partition", "Keys in memory.")
RECORDS = _metric("records_total", "counter", "", "Records read.")
FIRINGS = _metric("firings_total", "counter", "", "Firings.")
DEAD_LETTERS = _metric("dead_letters_total", "counter", "", "Dead letters, whatever their reason.")
UNREADABLE = _metric("unreadable_values_total", "counter", "field", "Values that were unreadable, and taken as NULL.")
GAP = _metric("gap_timestamp_seconds", "gauge", "", "When the worker last met a gap or moved offsets, or 0.")
PLUGIN_FAILURES = _metric(
    "plugin_failures_total", "counter", "plugin", "Times that a plugin raised, or gave a value of the wrong type."
)
COMMITS = _metric("commit_seconds", "histogram", "", "How long commits took.")
FAILED_COMMITS = _metric("commit_failures_total", "counter", "", "Commits that failed, each followed by a restore.")
RESTORES = _metric("restore_seconds", "histogram", "", "From being given partitions to running them.")
BACKLOG = _metric("delivery_backlog", "gauge", "destination", "Effects that wait to be delivered.")
HELD = _metric("held_alerts", "gauge", "destination", "Open alerts that a rate limit or a silence holds back.")
CORRELATED = _metric(
    "correlated_alerts", "gauge", "sink", "Alerts that are in a group, or wait for one or for an inhibitor."
)
DELIVERED = _metric("delivered_total", "counter", "", "Effects delivered.")
FAILED_TRIES = _metric("delivery_failures_total", "counter", "destination", "Tries at a delivery that failed.")
SET_ASIDE = _metric("set_aside_total", "counter", "", "Effects given up on, and noted in `<app>.failed`.")
AGED_OUT = _metric("aged_out_total", "counter", "", "Effects that retention deleted before they were delivered.")
EVENTS = _metric("events_total", "counter", "what", "The other counts of the closing summary.")
WARNINGS = _metric("warning", "gauge", "symptom subject", "1 while a likely mistake shows. The log has its text.")


def exposition(app: str, workers: Mapping[int, Iterable[Sample]]) -> bytes:
    """Returns the workers' samples in Prometheus's text format."""
    from prometheus_client import core, generate_latest

    kinds = {"counter": core.CounterMetricFamily, "gauge": core.GaugeMetricFamily}
    families: dict[str, Any] = {
        m.name: kinds.get(m.kind, core.HistogramMetricFamily)(m.name, m.meaning, labels=("app", "worker", *m.labels))
        for m in METRICS
    }
    for worker, samples in workers.items():
        for metric, own_labels, value in samples:
            labels = (app, str(worker), *own_labels)
            if isinstance(value, Durations):
                buckets = zip((*map(str, _BUCKETS), "+Inf"), accumulate(value.counts), strict=True)
                families[metric].add_metric(labels, list(buckets), value.total)
            else:
                families[metric].add_metric(labels, value)
    return generate_latest(SimpleNamespace(collect=families.values))
