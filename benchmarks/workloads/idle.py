"""Idle: the processor time of a worker with no input, over ten seconds.

It has read half of a small fleet's readings before, and reads the rest afterwards, which shows that it was alive.
Reads /proc, so it needs Linux.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.messages import as_json
from benchmarks.data.readings import readings
from benchmarks.model import Entry, Measurement
from benchmarks.process import Running
from benchmarks.workloads import fleet

CPU, MEMORY = "% of a core, idle", "MB"

_SECONDS_TO_SETTLE, _SECONDS = 2, 10


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, data = bench.kafka, readings(bench.share(20))
    half = len(data) // 2

    def run() -> Measurement:
        with tocsin.new_app(kafka, fleet.PLAN) as app, app.worker() as worker:
            kafka.load(app.topic, as_json(data[:half]))
            app.await_commit(worker, half)
            figures = watch(worker)
            kafka.load(app.topic, as_json(data[half:]))
            app.await_commit(worker, len(data))
            return tocsin.measurement([worker.stop()], app.firings(), figures)

    yield [Entry(tocsin.NAME, tocsin.version(), run, len(data), fleet.firings(len(data)))]


def watch(worker: Running) -> dict[str, float]:
    time.sleep(_SECONDS_TO_SETTLE)
    before = worker.cpu_seconds
    time.sleep(_SECONDS)
    return {CPU: 100 * (worker.cpu_seconds - before) / _SECONDS, MEMORY: worker.resident_bytes / 1e6}
