"""Apache Flink, warm and at its better parallelism. One JVM runs the job several times, each time from nothing."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench
from benchmarks.contenders.peers import Reader, read_firings
from benchmarks.environments import maven_classpath
from benchmarks.model import CONSUMER_TUNING, PRODUCER_TUNING, Entry, Input, Measurement
from benchmarks.process import run_process

NAME = "Flink"

_VERSION = "Apache Flink 2.2.1 with its Kafka connector 5.0.0, exactly once"
_WARM_UP_RUNS = 3
# Small fetches keep the partitions in step, and frequent watermarks then free the records soon. Watermark alignment
# can't be used, since the connector fails when it pauses a partition that has come to its end.
_IN_STEP = {"source": {"max.partition.fetch.bytes": 2**16}, "settings": {"pipeline.auto-watermark-interval": "20 ms"}}
# The default collector keeps pauses short at a cost in throughput.
_JAVA = ["java", "-XX:+UseParallelGC", "-Xms6g", "-Xmx6g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]


def entry(
    bench: Bench,
    program: str,
    given: Input,
    read: Reader = read_firings,
    check_dumps: Callable[[Path], None] = lambda folder: None,
    other_topic: str | None = None,
    holds_records: bool = False,
) -> Entry:
    """The warm-up runs take the parallelisms in turn. Then each is timed, and the fastest is checked and counts.

    `holds_records` tunes it for a program that keeps each record until the watermark has passed it.
    """
    kafka, timed = bench.kafka, bench.flink_parallelisms
    parallelisms = [*(timed * _WARM_UP_RUNS)[:_WARM_UP_RUNS], *timed]

    def run() -> Measurement:
        java = [*_JAVA, "-cp", maven_classpath("flink")]
        with kafka.fresh_name() as app, TemporaryDirectory(prefix="tocsin-bench-") as folder:
            runs = [
                {"parallelism": parallelism, "output": f"{app}.output-{n}", "dumps": f"{folder}/dumps-{n}"}
                for n, parallelism in enumerate(parallelisms)
            ]
            for each in runs:
                kafka.create(each["output"])
            job = {"brokers": kafka.address, "topic": given.topic, "other_topic": other_topic, "runs": runs}
            job |= {"consumer": CONSUMER_TUNING, "producer": PRODUCER_TUNING}
            if holds_records:
                job |= _IN_STEP
            process = run_process(*java, f"-Djava.io.tmpdir={folder}", program, json.dumps(job))
            for each, line in zip(runs, process.stdout.splitlines(), strict=True):
                each |= json.loads(line)
            best = min(runs[_WARM_UP_RUNS:], key=lambda each: each["seconds"])
            check_dumps(Path(best["dumps"]))
            note = f"it warmed up with {_rates(runs[:_WARM_UP_RUNS])}, and then had {_rates(runs[_WARM_UP_RUNS:])}"
            firings = read(kafka.read(best["output"]))
            return Measurement(best["records"], best["seconds"], process.wall_seconds, firings, note=note)

    return Entry(NAME, _VERSION, run, given.records, given.firings)


def _rates(runs: list[dict]) -> str:
    return ", ".join(f"{run['records'] / run['seconds']:,.0f} at parallelism {run['parallelism']}" for run in runs)
