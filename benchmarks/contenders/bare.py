"""The ceiling for anything built on confluent-kafka: a loop that only reads."""

import json
import sys

from benchmarks.environments import versions
from benchmarks.kafka import Kafka
from benchmarks.model import CONSUMER_TUNING, Entry, Measurement
from benchmarks.process import PROGRAMS, run_process

NAME = "bare loop"


def entry(kafka: Kafka, topic: str, records: int) -> Entry:
    def run() -> Measurement:
        job = {"brokers": kafka.address, "topic": topic, "records": records, "consumer": CONSUMER_TUNING}
        process = run_process(sys.executable, PROGRAMS / "bare_loop.py", json.dumps(job))
        summary = json.loads(process.stdout)
        return Measurement(summary["records"], summary["seconds"], process.wall_seconds)

    return Entry(NAME, versions(sys.executable, "confluent-kafka"), run, records)
