"""The ceiling for anything built on confluent-kafka: a loop that only reads."""

import json
import sys

from benchmarks.environments import versions
from benchmarks.kafka import Kafka
from benchmarks.model import CONSUMER_TUNING, Entry, Input, Measurement
from benchmarks.process import PROGRAMS, run_process

NAME = "bare loop"


def entry(kafka: Kafka, given: Input) -> Entry:
    def run() -> Measurement:
        return _run("bare_loop.py", brokers=kafka.address, topic=given.topic, records=given.records)

    return Entry(NAME, f"{NAME}: {versions(sys.executable, 'confluent-kafka')}", run, given.records)


def read_to_end(kafka: Kafka, topic: str) -> Measurement:
    return _run("bare_read.py", brokers=kafka.address, topic=topic)


def _run(program: str, **job: object) -> Measurement:
    process = run_process(sys.executable, PROGRAMS / program, json.dumps(job | {"consumer": CONSUMER_TUNING}))
    summary = json.loads(process.stdout)
    return Measurement(summary["records"], summary["seconds"], process.wall_seconds)
