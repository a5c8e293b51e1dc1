"""Run Tocsin and its peers on the same data, check their firings and compare their speed."""

import argparse
import signal
import sys
from contextlib import ExitStack

from benchmarks import report
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, RunError
from benchmarks.report import Result
from benchmarks.workloads import ecg, fleet
from tests.support.kafka_jars import BrokerError

# Each takes the broker and --records, and is a context manager that yields its entries.
WORKLOADS = {"fleet": fleet.entries, "ecg": ecg.entries}


def race(entries: list[Entry], runs: int) -> list[Result]:
    """Contenders take turns, so that a slow minute on the machine doesn't fall on just one."""
    results = [Result(entry) for entry in entries]
    for number in range(1, runs + 1):
        for result in results:
            if result.failed:
                continue
            try:
                result.runs.append(result.entry.measure())
                outcome = f"{result.rates[-1]:,.0f} records/s"
            except RunError as error:
                result.failed = True
                outcome = f"FAILED: {error}"
            print(f"run {number} of {runs}, {result.entry.name}: {outcome}", file=sys.stderr)
    return results


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, help="run one workload")
    parser.add_argument("--records", type=positive, help="instead of the workload's own; slow peers get a tenth")
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    arguments = parser.parse_args()

    everything: list[Result] = []
    with ExitStack() as cleanup:
        kafka = Kafka(cleanup)
        for name in [arguments.only] if arguments.only else WORKLOADS:
            with WORKLOADS[name](kafka, arguments.records) as entries:
                results = race(entries, arguments.runs)
            if results:
                print(f"\n## {name}\n\n{report.table(results)}\n", flush=True)
            everything += results
    print(report.conditions(everything, arguments.runs, kafka.used))
    return 1 if any(result.failed for result in everything) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that child processes end too.
    try:
        sys.exit(main())
    except (BrokerError, RunError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
