"""Latency: the fleet's plan at 1,000 records a second, from `produce()` until a firing arrives.

Tocsin's arrive at a webhook on loopback. Those of Kafka Streams have less far to go: to a `read_committed` reader of
its output topic. It runs warm and in memory, once with its default of a commit every 100 ms, and once with one every
10 ms. 100 devices run hot often, so that some 25 records a second fire. Of 20 seconds, the first quarter isn't counted.
The records' own times advance as fast as the wall clock, as they do in a live feed.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Event, Thread

import numpy as np

from benchmarks.bench import Bench
from benchmarks.contenders import peers, tocsin
from benchmarks.data.messages import as_json
from benchmarks.data.readings import generate
from benchmarks.kafka import PARTITIONS, Kafka
from benchmarks.model import Entry, Firing, Input, Measurement
from benchmarks.process import Running
from benchmarks.workloads import fleet
from tests.support.webhook import Webhook

P99 = "p99 ms"
STREAMS = replace(peers.STREAMS_IN_MEMORY, name="Kafka Streams")

PLAN = fleet.PLAN.replace("'log'", "'hook'")

_RATE, _KEYS = 1000, 100
_MOST_RECORDS, _FEWEST_RECORDS = 20_000, 4000

Arrivals = list[tuple[Firing, float]]


class Traffic:
    def __init__(self, bench: Bench, uncounted_share: float = 0.25) -> None:
        self._kafka, self._uncounted_share = bench.kafka, uncounted_share
        records = min(_MOST_RECORDS, max(_FEWEST_RECORDS, bench.records // 300))
        data = generate(np.random.default_rng(1).integers(_KEYS, size=records), 1000 // _RATE, firings_per_record=0.04)
        self.messages, self.firings = list(as_json(data)), fleet.expected_firings(data)
        self._sent: dict[str, list[float]] = {}

    def send(self, topic: str, worker: Running, arrived: list) -> None:
        """Returns once as many firings as expected have arrived."""
        self._kafka.load(topic, self._paced(), linger_ms=0)
        worker.wait_until(lambda: len(arrived) >= len(self.firings), "its last firing")

    def figures(self, arrivals: Arrivals) -> dict[str, float]:
        sent = [(self._sent[firing.key][firing.number], at) for firing, at in arrivals]
        waits = sorted(1000 * (at - since) for since, at in sent if since >= self._counted_from)
        return {f"p{n} ms": waits[math.ceil(len(waits) * n / 100) - 1] for n in (50, 99)} | {"longest ms": waits[-1]}

    def _paced(self) -> Iterator[tuple[str, bytes]]:
        start, self._sent = time.monotonic(), {}
        self._counted_from = start + len(self.messages) / _RATE * self._uncounted_share
        for n, (device, value) in enumerate(self.messages):
            time.sleep(max(0, start + n / _RATE - time.monotonic()))
            self._sent.setdefault(device, []).append(time.monotonic())
            yield device, value


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, traffic = bench.kafka, Traffic(bench)
    warm_up = bench.share(20)
    streams = partial(_streams, kafka, traffic, warm_up_topic=fleet.topic(kafka, warm_up), warm_up_records=warm_up)
    contenders = [
        (tocsin.NAME, tocsin.version(), partial(to_webhook, kafka, traffic)),
        (STREAMS.name, STREAMS.version, partial(streams, commit_ms=100)),
        (
            f"{STREAMS.name}, commits every 10 ms",
            STREAMS.version,
            partial(streams, commit_ms=10),
        ),
    ]
    yield [Entry(*contender, len(traffic.messages), traffic.firings) for contender in contenders]


def to_webhook(
    kafka: Kafka,
    traffic: Traffic,
    plan: str = PLAN,
    partitions: int = PARTITIONS,
    afterwards: Callable[[Running], dict[str, float]] = lambda worker: {},
) -> Measurement:
    with (
        Webhook() as hook,
        tocsin.new_app(
            kafka, plan, partitions=partitions, TOCSIN_SINKS_HOOK_TYPE="webhook", TOCSIN_SINKS_HOOK_URL=hook.url
        ) as app,
        app.worker() as worker,
    ):
        app.await_commit(worker, 0)  # Its first commit waits for the broker to have made the app's partitions.
        traffic.send(app.topic, worker, hook.requests)
        app.await_commit(worker, len(traffic.messages))
        more_figures = afterwards(worker)
        finished = worker.stop()
    arrivals = [(tocsin.firing(request.json), request.time) for request in hook.requests]
    return tocsin.measurement([finished], (firing for firing, _ in arrivals), traffic.figures(arrivals) | more_figures)


def _streams(kafka: Kafka, traffic: Traffic, **options: object) -> Measurement:
    with kafka.fresh_name() as topic:
        kafka.create(topic)
        given = Input(topic, len(traffic.messages), traffic.firings)
        with STREAMS.running(kafka, given, **options) as (worker, output):
            worker.await_log(r"(?s)\bwarm\n.*\bRUNNING\n")
            with _watching(kafka, output) as arrivals:
                traffic.send(topic, worker, arrivals)
                finished = worker.finish()
    return peers.measurement(finished, [firing for firing, _ in arrivals], traffic.figures(arrivals))


@contextmanager
def _watching(kafka: Kafka, topic: str) -> Iterator[Arrivals]:
    arrivals, stop = [], Event()

    def watch() -> None:
        with kafka.reader(topic) as reader:
            while not stop.is_set():
                if (message := reader.poll(0.1)) is not None and not message.error():
                    arrivals.append((*peers.read_firings([(message.key(), message.value())]), time.monotonic()))

    thread = Thread(target=watch)
    thread.start()
    try:
        yield arrivals
    finally:
        stop.set()
        thread.join()
