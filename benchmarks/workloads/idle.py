"""Idle: the processor time of a worker with no input, over ten seconds.

It has read half of a small fleet's readings before, and reads the rest afterwards, which shows that it was alive.
Reads /proc, so it needs Linux.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Measurement
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import messages, readings

CPU = "% of a core"

_SECONDS_TO_SETTLE, _SECONDS = 2, 10


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    data = readings(fleet.share(records, 10))
    half = len(data) // 2

    def run() -> Measurement:
        with tocsin.new_app(kafka, fleet.PLAN) as app, app.worker() as worker:
            kafka.load(app.topic, messages(data[:half]))
            app.await_commit(worker, half)
            time.sleep(_SECONDS_TO_SETTLE)
            before = worker.cpu_seconds
            time.sleep(_SECONDS)
            figures = {CPU: 100 * (worker.cpu_seconds - before) / _SECONDS, "MB": worker.resident_bytes / 1e6}
            kafka.load(app.topic, messages(data[half:]))
            app.await_commit(worker, len(data))
            return tocsin.measurement([worker.stop()], app.firings(), figures)

    yield [Entry(tocsin.NAME, tocsin.version(), run, len(data), fleet.firings(len(data)))]
