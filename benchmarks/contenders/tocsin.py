"""Tocsin as a user runs it: through its command line, with default settings."""

import json
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.environments import versions
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Measurement, RunError
from benchmarks.process import Finished, run_process

NAME = "Tocsin"

_COMMAND = Path(sysconfig.get_path("scripts"), "tocsin")
_SUMMARY = re.compile(r"read ([\d,]+) records? in ([\d.]+) s\b")


def entry(kafka: Kafka, plan: str, records: int, expected: list[Firing]) -> Entry:
    def run() -> Measurement:
        with kafka.fresh_name() as app, tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
            path = Path(folder, "plan.rql")
            path.write_text(plan)
            target = ["--brokers", kafka.address, "--app", app]
            process = run_process(_COMMAND, "run", path, *target, "--until-end")
            listing = run_process(_COMMAND, "firings", *target, "--json")
        return _measurement(process, listing.stdout)

    return Entry(NAME, versions(sys.executable, "tocsin", "confluent-kafka"), run, records, expected)


def backtest_entry(plan: Path, given: str, records: int, expected: list[Firing]) -> Entry:
    def run() -> Measurement:
        with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as out:
            process = run_process(_COMMAND, "backtest", plan, "--input", given, "--out", out)
            return _measurement(process, Path(out, "firings.jsonl").read_text())

    return Entry(NAME, versions(sys.executable, "tocsin"), run, records, expected)


def _measurement(process: Finished, listing: str) -> Measurement:
    last_line = process.stderr.rstrip().rpartition("\n")[2]
    summary = _SUMMARY.match(last_line)
    if summary is None:
        raise RunError(f"the last line of `tocsin` is not its summary: {last_line!r}")
    firings = [_firing(line) for line in listing.splitlines()]
    return Measurement(int(summary[1].replace(",", "")), float(summary[2]), process.wall_seconds, firings)


def _firing(line: str) -> Firing:
    fields = json.loads(line)
    return Firing("/".join(map(str, fields["key"].values())), fields["index"], fields["status"])
