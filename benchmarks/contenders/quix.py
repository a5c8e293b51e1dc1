"""Quix Streams, in its own virtualenv."""

import json

from benchmarks.environments import python_with, versions
from benchmarks.kafka import Kafka
from benchmarks.model import CONSUMER_TUNING, PRODUCER_TUNING, Entry, Firing, Measurement
from benchmarks.process import PROGRAMS, run_process

NAME = "Quix Streams"


def entry(kafka: Kafka, program: str, topic: str, records: int, expected: list[Firing]) -> Entry:
    python = python_with("quix", "quixstreams==3.28.1")

    def run() -> Measurement:
        with kafka.fresh_name() as app:
            output = f"{app}.firings"
            kafka.create(output, partitions=1)
            job = {
                "brokers": kafka.address,
                "app": app,
                "topic": topic,
                "output": output,
                "records": records,
                "consumer": CONSUMER_TUNING,
                "producer": PRODUCER_TUNING,
            }
            process = run_process(python, PROGRAMS / program, json.dumps(job))
            firings = [_firing(key, value) for key, value in kafka.read(output)]
        summary = json.loads(process.stdout)
        return Measurement(summary["records"], summary["seconds"], process.wall_seconds, firings)

    return Entry(NAME, versions(python, "quixstreams", "confluent-kafka"), run, records, expected)


def _firing(key: bytes, value: bytes) -> Firing:
    fields = json.loads(value)
    return Firing(key.decode(), fields["index"], fields["status"])
