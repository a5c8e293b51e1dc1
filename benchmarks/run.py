"""Run Tocsin and its peers on the same data, check their firings and compare their speed.

The report goes to stdout as Markdown, and progress to stderr.
"""

import argparse
import gc
import re
import signal
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from benchmarks import chart, report, targets
from benchmarks.bench import RECORDS, Bench
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, RunError
from benchmarks.report import Result
from benchmarks.workloads import (
    avro,
    backtest,
    ecg,
    evidence,
    examples,
    expiry,
    fleet,
    flows,
    grouped,
    hot_key,
    idle,
    join,
    keys,
    latency,
    listeners,
    million,
    nexmark,
    plans,
    protobuf,
    rules,
    scoring,
    sequence,
    shuffle,
    start,
    storm,
)
from tests.support.kafka_jars import BrokerError

# Each takes a `Bench`, and is a context manager that yields its entries.
WORKLOADS = {
    "fleet": fleet.entries,
    "million": million.entries,
    "evidence": evidence.entries,
    "flows": flows.entries,
    "sequence": sequence.entries,
    "join": join.entries,
    "rules": rules.entries,
    "avro": avro.entries,
    "protobuf": protobuf.entries,
    "plans": plans.entries,
    "examples": examples.entries,
    "nexmark": nexmark.entries,
    "hot-key": hot_key.entries,
    "ecg": ecg.entries,
    "backtest": backtest.entries,
    "scoring": scoring.entries,
    "keys": keys.entries,
    "latency": latency.entries,
    "idle": idle.entries,
    "start": start.entries,
    "shuffle": shuffle.entries,
    "expiry": expiry.entries,
    "listeners": listeners.entries,
    "storm": storm.entries,
    "grouped": grouped.entries,
}


def race(workload: str, entries: list[Entry], runs: int) -> list[Result]:
    """Contenders take turns, so that a slow minute on the machine doesn't fall on just one."""
    results = [Result(entry) for entry in entries]
    for number in range(1, 1 + runs):
        for result in results:
            if not result.failed and number <= (result.entry.most_runs or runs):
                began, outcome = time.monotonic(), _attempt(result)
                took = time.monotonic() - began
                print(f"{workload}, {result.entry.name}, run {number} ({took:.0f} s): {outcome}", file=sys.stderr)
    return results


def _attempt(result: Result) -> str:
    try:
        result.runs.append(result.entry.measure())
    except Exception as error:
        result.failed = True
        return _failure(error)
    figures = result.runs[-1].figures or {"records/s": result.rates[-1]}
    return "; ".join(f"{name} {report.number(value)}" for name, value in figures.items())


def _failure(error: Exception) -> str:
    return f"FAILED: {error}" if isinstance(error, RunError | BrokerError) else f"FAILED: {error!r}"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def workloads(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise argparse.ArgumentTypeError(f"there is no {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    return list(dict.fromkeys(names))


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--only", type=workloads, default=list(WORKLOADS), help=f"some of {','.join(WORKLOADS)}")
    add("--contenders", type=pattern, default="", metavar="PATTERN", help="only these, such as 'tocsin|flink'")
    add("--records", type=positive, default=RECORDS, help=f"instead of the fleet's {RECORDS:,}; the others follow")
    add("--runs", type=positive, default=3, help="of each contender; default: 3")
    add("--baseline", type=Path, metavar="COMMAND", help="another version's `tocsin`, for hot-key, ecg and start")
    add("--flink-parallelism", type=positive, metavar="N", help="instead of the better of 1 and 2")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart of fleet's contenders")
    arguments = parser.parse_args()
    if arguments.chart and "fleet" not in arguments.only:
        parser.error("--chart needs the workload fleet")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"there is no folder {arguments.chart.parent} for the chart")
    if arguments.baseline and not arguments.baseline.is_file():
        parser.error(f"there is no command {arguments.baseline}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    gc.disable()  # A collection over a million expected firings might fall in a measurement.
    found: dict[str, list[Result]] = {}
    completed = 0
    with ExitStack() as cleanup:
        bench = Bench(Kafka(cleanup), arguments.records, arguments.baseline and arguments.baseline.absolute())
        if arguments.flink_parallelism:
            bench = replace(bench, flink_parallelisms=(arguments.flink_parallelism,))
        with suppress(KeyboardInterrupt):  # What has been measured is still reported.
            for name in arguments.only:
                found[name] = []
                try:
                    with WORKLOADS[name](bench) as entries:
                        chosen = [entry for entry in entries if arguments.contenders.search(entry.name)]
                        found[name] = race(name, chosen, arguments.runs)
                    completed += 1
                except Exception as error:
                    print(f"{name}: {_failure(error)}", file=sys.stderr)
                if found[name]:
                    print(f"\n## {name}\n\n{report.table(found[name])}\n\n{targets.table(found, [name])}", flush=True)
                    if name == "fleet" and arguments.chart:
                        arguments.chart.write_text(chart.bars(found[name]))
        everything = [result for results in found.values() for result in results]
        conditions = report.conditions(everything, bench.kafka.used)
        print(f"\n## Targets\n\n{targets.table(found, found)}\n\n{conditions}", flush=True)
    return 0 if completed == len(arguments.only) and not any(result.failed for result in everything) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that child processes end too.
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
