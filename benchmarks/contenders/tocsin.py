"""Tocsin as a user runs it: through its command line, with default settings."""

import json
import re
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.environments import versions
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input, Measurement, RunError
from benchmarks.process import Finished, Running, run_process, started

NAME = "Tocsin"

_COMMAND = Path(sysconfig.get_path("scripts"), "tocsin")
_SUMMARY = re.compile(r"read ([\d,]+) records? in ([\d.]+) s\b")
_READY = r"running partitions .* with ([\d,]+) keys?, ready in ([\d.]+) s"


@dataclass(frozen=True)
class App:
    kafka: Kafka
    name: str
    topic: str
    folder: Path
    settings: Mapping[str, str]

    def run_to_end(self) -> Finished:
        return run_process(_COMMAND, "run", self.folder / "plan.rql", "--until-end", settings=self.settings)

    @contextmanager
    def worker(self) -> Iterator[Running]:
        """One that is ready for input."""
        with started(_COMMAND, "run", self.folder / "plan.rql", "--from", "start", settings=self.settings) as worker:
            worker.await_log(_READY)
            yield worker

    def server(self, **variables: str) -> AbstractContextManager[Running]:
        return started(_COMMAND, "serve", "--listen", "0", settings={**self.settings, **variables})

    def await_commit(self, worker: Running, records: int) -> None:
        worker.wait_until(lambda: self.kafka.committed(self.name, self.topic) == records, "commit its input")

    def listing(self) -> list[dict]:
        return _objects(run_process(_COMMAND, "firings", "--json", settings=self.settings).stdout)

    def firings(self) -> list[Firing]:
        return list(map(firing, self.listing()))


@contextmanager
def new_app(kafka: Kafka, plan: str, topic: str | None = None, **variables: str) -> Iterator[App]:
    """The plan may name `{topic}` and `{app}`. Without a topic, it gets an empty one."""
    with kafka.fresh_name() as name, tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
        if topic is None:
            kafka.create(topic := f"{name}.input")
        Path(folder, "plan.rql").write_text(plan.format(topic=topic, app=name))
        settings = {"TOCSIN_BROKERS": kafka.address, "TOCSIN_APP": name, "TOCSIN_DUMPS_URL": f"{folder}/dumps"}
        yield App(kafka, name, topic, Path(folder), settings | variables)


def entry(
    kafka: Kafka,
    plan: str,
    given: Input,
    name: str = NAME,
    read: Callable[[App], list[Firing]] = App.firings,
    **variables: str,
) -> Entry:
    def run() -> Measurement:
        with new_app(kafka, plan, given.topic, **variables) as app:
            return measurement([app.run_to_end()], read(app))

    return Entry(name, version(), run, given.records, given.firings)


def backtest_entry(plan: Path, given: str, records: int, expected: list[Firing]) -> Entry:
    def run() -> Measurement:
        with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as out:
            process = run_process(_COMMAND, "backtest", plan, "--input", given, "--out", out)
            return measurement([process], map(firing, _objects(Path(out, "firings.jsonl").read_text())))

    return Entry(NAME, version(), run, records, expected)


def version() -> str:
    return versions(sys.executable, "tocsin", "confluent-kafka")


def restored(worker: Running) -> tuple[int, float]:
    """How many keys it began with, and the seconds from its assignment until it had them."""
    line = worker.await_log(_READY)
    return int(line[1].replace(",", "")), float(line[2])


def measurement(processes: list[Finished], firings: Iterable[Firing], figures: Mapping[str, float] = {}) -> Measurement:
    """Of workers that ran one after the other, by their own summaries."""
    records, seconds = map(sum, zip(*(summary(process.stderr) for process in processes), strict=True))
    wall_seconds = sum(process.wall_seconds for process in processes)
    return Measurement(records, seconds, wall_seconds, list(firings), dict(figures))


def summary(log: str) -> tuple[int, float]:
    """Returns the records and the seconds that a command's closing summary gives."""
    last_line = log.rstrip().rpartition("\n")[2]
    if (found := _SUMMARY.search(last_line)) is None:
        raise RunError(f"the last line of `tocsin` is not its summary: {last_line!r}")
    return int(found[1].replace(",", "")), float(found[2])


def firing(fields: dict) -> Firing:
    """From a line of `tocsin firings --json`, or a notice."""
    return Firing("/".join(map(str, fields["key"].values())), fields["index"], fields["status"])


def _objects(lines: str) -> list[dict]:
    return [json.loads(line) for line in lines.splitlines()]
