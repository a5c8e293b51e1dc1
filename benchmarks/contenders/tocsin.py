"""Tocsin as a user runs it: through its command line, with default settings."""

import json
import re
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.environments import versions
from benchmarks.kafka import PARTITIONS, Kafka
from benchmarks.model import Entry, Firing, Input, Measurement, RunError
from benchmarks.process import Finished, Running, run_process, started

NAME, TWO_WORKERS, BASELINE = "Tocsin", "Tocsin, two workers", "Tocsin, baseline"
COMMAND = Path(sysconfig.get_path("scripts"), "tocsin")
JSON_LOG = {"TOCSIN_LOG_FORMAT": "json"}
"""Only this log has times to the millisecond."""

_SUMMARY = re.compile(r"read ([\d,]+) records? in ([\d.]+) s\b")
_READY = r"running partitions (.*) with ([\d,]+) keys?, ready in ([\d.]+) s"


@dataclass(frozen=True)
class App:
    kafka: Kafka
    name: str
    topic: str
    folder: Path
    settings: Mapping[str, str]
    command: Path = COMMAND

    def start(self, *options: str, **variables: str) -> AbstractContextManager[Running]:
        return started(self.command, "run", self.folder / "plan.rql", *options, settings={**self.settings, **variables})

    def run_to_end(self) -> Finished:
        with self.start("--until-end") as worker:
            return worker.finish()

    @contextmanager
    def worker(self, **variables: str) -> Iterator[Running]:
        """One that is ready for input."""
        with self.start("--from", "start", **variables) as worker:
            worker.await_log(_READY)
            yield worker

    def server(self, **variables: str) -> AbstractContextManager[Running]:
        return started(self.command, "serve", "--listen", "0", settings={**self.settings, **variables})

    def await_commit(self, worker: Running, records: int) -> None:
        worker.wait_until(lambda: self.kafka.committed(self.name, self.topic) == records, "commit its input")

    def listing(self) -> list[dict]:
        return objects(run_process(self.command, "firings", "--json", settings=self.settings).stdout)

    def firings(self) -> list[Firing]:
        return list(map(firing, self.listing()))


@contextmanager
def new_app(
    kafka: Kafka, plan: str, topic: str | None = None, partitions: int = PARTITIONS, **variables: str
) -> Iterator[App]:
    """The plan may name `{topic}` and `{app}`. Without a topic, it gets an empty one."""
    with kafka.fresh_name() as name, tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
        if topic is None:
            kafka.create(topic := f"{name}.input", partitions)
        Path(folder, "plan.rql").write_text(plan.replace("{topic}", topic).replace("{app}", name))
        settings = {"TOCSIN_BROKERS": kafka.address, "TOCSIN_APP": name, "TOCSIN_DUMPS_URL": f"{folder}/dumps"}
        yield App(kafka, name, topic, Path(folder), settings | variables)


def entry(
    kafka: Kafka,
    plan: str,
    given: Input,
    name: str = NAME,
    read: Callable[[App], list[Firing]] = App.firings,
    command: Path = COMMAND,
    **variables: str,
) -> Entry:
    def run() -> Measurement:
        with new_app(kafka, plan, given.topic, **variables) as app:
            app = replace(app, command=command)
            return measurement([app.run_to_end()], read(app))

    return Entry(name, version(command), run, given.records, given.firings)


def one_and_two_workers(
    kafka: Kafka, plan: str, given: Input, read: Callable[[App], list[Firing]] = App.firings
) -> list[Entry]:
    def run_two() -> Measurement:
        with new_app(kafka, plan, given.topic) as app:
            return replace(_run_two_workers(app), firings=read(app))

    return [entry(kafka, plan, given, read=read), Entry(TWO_WORKERS, version(), run_two, given.records, given.firings)]


def _run_two_workers(app: App) -> Measurement:
    """They get their partitions in one rebalance. The time goes from the first to be ready to the last to commit."""
    with ExitStack() as stack:
        with app.kafka.holding_back(app.name, app.topic) as waiting:
            workers: list[Running] = []
            for _ in range(2):
                workers.append(stack.enter_context(app.start("--until-end", **JSON_LOG)))
                workers[-1].wait_until(lambda: waiting() == len(workers), "join the group")
        finished = [worker.finish() for worker in workers]
    for process in finished:
        if len(share := re.search(_READY, process.stderr)[1].split(",")) != PARTITIONS // len(workers):
            raise RunError(f"a worker began with {len(share)} of the {PARTITIONS} partitions")
    starts = [ready_at(process) for process in finished]
    records, seconds = zip(*(summary(process.stderr) for process in finished), strict=True)
    end = max(start + own for start, own in zip(starts, seconds, strict=True))
    note = f"they were ready {max(starts) - min(starts):.2f} s apart, and took {seconds[0]} s and {seconds[1]} s"
    return Measurement(sum(records), end - min(starts), finished[0].wall_seconds, note=note)


def backtest_entry(
    plan: Path, given: str, records: int, expected: list[Firing], name: str = NAME, command: Path = COMMAND
) -> Entry:
    def run() -> Measurement:
        with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as out:
            process = run_process(command, "backtest", plan, "--input", given, "--out", out, one_core=True)
            return measurement([process], map(firing, objects(Path(out, "firings.jsonl").read_text())))

    return Entry(name, version(command), run, records, expected)


def with_baseline(bench: Bench) -> dict[str, Path]:
    """The names and commands of this version and, if there is one, of the baseline."""
    return {NAME: COMMAND} | ({BASELINE: bench.baseline} if bench.baseline else {})


def version(command: Path = COMMAND) -> str:
    return versions(sys.executable, "tocsin", "confluent-kafka") if command == COMMAND else f"baseline: {command}"


def restored(worker: Running) -> tuple[int, float]:
    """How many keys it began with, and the seconds from its assignment until it had them."""
    line = worker.await_log(_READY)
    return int(line[2].replace(",", "")), float(line[3])


def ready_at(process: Finished) -> float:
    """When a worker with a JSON log first had its partitions, in seconds since 1970."""
    line = next(line for line in process.stderr.splitlines() if re.search(_READY, line))
    return datetime.fromisoformat(json.loads(line)["time"]).timestamp()


def measurement(processes: list[Finished], firings: Iterable[Firing], figures: Mapping[str, float] = {}) -> Measurement:
    """Of workers that ran one after the other, by their own summaries."""
    records, seconds = map(sum, zip(*(summary(process.stderr) for process in processes), strict=True))
    wall_seconds = sum(process.wall_seconds for process in processes)
    return Measurement(records, seconds, wall_seconds, list(firings), dict(figures))


def summary(log: str) -> tuple[int, float]:
    """Returns the records and the seconds that a command's closing summary gives."""
    if (found := next(filter(None, map(_SUMMARY.search, reversed(log.splitlines()))), None)) is None:
        raise RunError("\n".join(["the log of `tocsin` has no summary:", *log.splitlines()[-15:]]))
    return int(found[1].replace(",", "")), max(float(found[2]), 0.005)  # It is rounded to hundredths.


def firing(fields: dict) -> Firing:
    """From a line of `tocsin firings --json`, or a notice."""
    return Firing("/".join(map(str, fields["key"].values())), fields["index"], fields["status"])


def firing_of_rule(fields: dict) -> Firing:
    """For a plan with several rules: the key is followed by the rule."""
    plain = firing(fields)
    return plain._replace(key=f"{plain.key}/{fields['rule']}")


def milliseconds(time: str) -> int:
    return round(1000 * datetime.fromisoformat(time).timestamp())


def objects(lines: str) -> list[dict]:
    return [json.loads(line) for line in lines.splitlines()]
