"""Other stream processors. Each is a program that takes its job as JSON, and prints its records and seconds.

A peer is installed on its first run, so one that can't be had fails alone.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.environments import maven_classpath, python_with
from benchmarks.kafka import Kafka
from benchmarks.model import CONSUMER_TUNING, PRODUCER_TUNING, Entry, Firing, Input, Measurement
from benchmarks.process import PROGRAMS, Finished, Running, started
from tests.support.kafka_jars import KAFKA_VERSION

_WARM_UP_RECORDS = 750_000

Reader = Callable[[Iterable[tuple[bytes, bytes]]], list[Firing]]
"""Turns the keys and values of an output topic into what is checked."""


def read_firings(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    found = ((key.decode(), json.loads(value)) for key, value in output)
    return [Firing(key, fields["index"], fields["status"]) for key, fields in found]


def measurement(process: Finished, firings: list[Firing], figures: Mapping[str, float] = {}) -> Measurement:
    summary = json.loads(process.stdout)
    return Measurement(summary["records"], summary["seconds"], process.wall_seconds, firings, dict(figures))


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    command: Callable[[], list[str | Path]]

    @contextmanager
    def running(self, kafka: Kafka, given: Input, **options: object) -> Iterator[tuple[Running, str]]:
        """Gives the process, which ends once it has committed all the records, and its output topic."""
        command = self.command()
        with kafka.fresh_name() as app:
            output, warm_up_output = f"{app}.output", f"{app}.warm-up"
            kafka.create(output)
            kafka.create(warm_up_output)
            job = {
                "brokers": kafka.address,
                "app": app,
                "topic": given.topic,
                "output": output,
                "records": given.records,
                "warm_up_topic": given.topic,
                "warm_up_output": warm_up_output,
                "warm_up_records": min(given.records, _WARM_UP_RECORDS),
                "consumer": CONSUMER_TUNING,
                "producer": PRODUCER_TUNING,
            }
            with started(*command, json.dumps(job | options)) as process:
                yield process, output

    def entry(self, kafka: Kafka, given: Input, read: Reader = read_firings) -> Entry:
        def run() -> Measurement:
            with self.running(kafka, given) as (process, output):
                return measurement(process.finish(), read(kafka.read(output)))

        return Entry(self.name, self.version, run, given.records, given.firings)


def kafka_streams(name: str, program: str, store: str) -> Peer:
    def command() -> list[str | Path]:
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", "-Xmx2g", quiet, f"-Dstore={store}", "-cp", maven_classpath("streams"), program]

    return Peer(name, f"kafka-streams {KAFKA_VERSION}, exactly once", command)


def _in_python(name: str, folder: str, guarantee: str, *requirements: str) -> Peer:
    def command() -> list[str | Path]:
        return [python_with(folder, *requirements), PROGRAMS / f"{folder}_fleet.py"]

    return Peer(name, ", ".join([*requirements, guarantee]).replace("==", " "), command)


STREAMS_ROCKSDB = kafka_streams("Kafka Streams, RocksDB", "Fleet", "rocksdb")
STREAMS_IN_MEMORY = kafka_streams("Kafka Streams, in memory", "Fleet", "memory")
QUIX = _in_python("Quix Streams", "quix", "exactly once", "quixstreams==3.28.1")
BYTEWAX = _in_python("Bytewax", "bytewax", "at least once", "bytewax[kafka]==0.21.1", "orjson")
FAUST = _in_python(
    "Faust", "faust", "exactly once", "faust-streaming==0.15.3", "aiokafka[lz4]==0.14.0", "orjson", "uvloop"
)
