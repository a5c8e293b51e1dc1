"""What Tocsin aims for, and whether a run's results meet it."""

from collections.abc import Callable, Container
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import flink, peers, tocsin
from benchmarks.report import Result, markdown, number
from benchmarks.workloads import (
    backtest,
    evidence,
    examples,
    expiry,
    grouped,
    idle,
    keys,
    latency,
    listeners,
    plans,
    scoring,
    start,
    storm,
)


class _Missing(Exception):
    """A result that a target needs."""


class Found:
    def __init__(self, results: dict[str, list[Result]]) -> None:
        self._results = results

    def rate(self, workload: str, name: str = tocsin.NAME) -> float:
        return median(self._result(workload, name).rates)

    def figure(self, workload: str, figure: str, name: str = tocsin.NAME) -> float:
        return self._result(workload, name).figure(figure)

    def _result(self, workload: str, name: str) -> Result:
        for result in self._results.get(workload, ()):
            if result.entry.name == name and not result.failed:
                return result
        raise _Missing(f"needs {name} on {workload}")


class Target(NamedTuple):
    workload: str
    what: str
    measure: Callable[[Found], float]
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def row(self, found: Found) -> list[str]:
        bound = f"at least {self.at_least:,}" if self.at_most is None else f"at most {self.at_most:,}"
        start = [self.workload, self.what, bound + self.unit]
        try:
            value = self.measure(found)
        except _Missing as missing:
            return [*start, str(missing), "unknown"]
        met = value >= self.at_least if self.at_most is None else value <= self.at_most
        return [*start, number(value) + self.unit, "yes" if met else "**no**"]


def _against(workload: str, name: str, peer: str, times: float) -> Target:
    def ratio(found: Found) -> float:
        return found.rate(workload, name) / found.rate(workload, peer)

    return Target(workload, f"{name} against {peer}", ratio, "x", at_least=times)


def _of_fleet(workload: str, percent: float, name: str = tocsin.NAME) -> Target:
    def share(found: Found) -> float:
        return 100 * found.rate(workload, name) / found.rate("fleet")

    return Target(workload, f"{name}: share of fleet's rate", share, "%", at_least=percent)


def _capped(workload: str, what: str, figure: str, most: float, unit: str = "") -> Target:
    return Target(workload, what, lambda found: found.figure(workload, figure), unit, at_most=most)


def _backtest(name: str, rate: int) -> Target:
    return Target("backtest", f"{name}: rows a second", lambda found: found.rate("backtest", name), "", at_least=rate)


def _starts_no_slower(what: str, figure: str) -> Target:
    def ratio(found: Found) -> float:
        return found.figure("start", figure) / found.figure("start", figure, tocsin.BASELINE)

    return Target("start", f"time of {what} against the baseline's", ratio, "x", at_most=1)


def _first_grouped_page(name: str) -> Target:
    def seconds(found: Found) -> float:
        return found.figure("grouped", grouped.FIRST_PAGE, name)

    return Target("grouped", f"{name}: time of the first page, past WAIT", seconds, " s", at_most=5)


def _model_cost(name: str) -> Target:
    def cost(found: Found) -> float:
        return found.figure("scoring", scoring.COST, name)

    return Target("scoring", f"{name}: a batch function's time against the model's own", cost, "x", at_most=1.5)


def _sweep(found: Found) -> float:
    return found.rate("backtest", backtest.PARQUET) / found.rate("backtest", backtest.SWEEP)


TARGETS = [
    _against("fleet", tocsin.TWO_WORKERS, flink.NAME, 2),
    _against("sequence", tocsin.TWO_WORKERS, flink.NAME, 2),
    *(_against("fleet", tocsin.NAME, peer.name, 3) for peer in (peers.STREAMS_ROCKSDB, peers.STREAMS_IN_MEMORY)),
    *(_against(workload, tocsin.TWO_WORKERS, flink.NAME, 1) for workload in ("evidence", "flows", "million", "join")),
    _against("evidence", evidence.WIDE, tocsin.NAME, 0.8),
    _of_fleet("rules", 50),
    _of_fleet("avro", 50),
    _of_fleet("protobuf", 50),
    *(_of_fleet("plans", 50, name) for name in plans.PLANS),
    *(_of_fleet("examples", 25, name) for name in examples.NAMES),
    *(_against(workload, tocsin.NAME, tocsin.BASELINE, 1) for workload in ("hot-key", "ecg")),
    _backtest(backtest.PARQUET, 5_000_000),
    _backtest(backtest.CSV, 2_000_000),
    _backtest(backtest.JSON_LINES, 2_000_000),
    *(_against("backtest", name, backtest.PARQUET, 1) for name in backtest.FRAMES),
    Target("backtest", "time of a sweep of 10 against one plan's", _sweep, "x", at_most=3),
    *map(_model_cost, (scoring.BACKTEST, scoring.WORKER)),
    _capped("keys", "bytes of memory a key", keys.BYTES, 250),
    _capped("keys", "time to restore", keys.RESTORE, 1.5, " s"),
    _capped("latency", "p99", latency.P99, 50, " ms"),
    _capped("shuffle", "p99", latency.P99, 3000, " ms"),
    _capped("shuffle", "share of a core when idle", idle.CPU, 5, "%"),
    _capped("shuffle", "memory when idle", idle.MEMORY, 250, " MB"),
    _capped("idle", "share of a core", idle.CPU, 2, "%"),
    _capped("idle", "memory", idle.MEMORY, 250, " MB"),
    _starts_no_slower("--help", start.HELP),
    _starts_no_slower("check", start.CHECK),
    _capped("start", "time until a worker runs", start.WORKER, 3, " s"),
    # "About 1%": the few keys lie further apart in memory, and their heap is at its deepest.
    _capped("expiry", "time for 1% of the keys against all", expiry.SHARE, 1.5, "%"),
    # "As fast as with none", less what two runs differ by.
    _against("listeners", listeners.WATCHED, tocsin.NAME, 0.9),
    _capped("storm", "time for all alerts", storm.STORM, 120, " s"),
    _capped("storm", "wait of a critical alert", storm.CRITICAL, 2, " s"),
    *map(_first_grouped_page, grouped.WAITS),
]


def table(results: dict[str, list[Result]], workloads: Container[str]) -> str:
    rows = [target.row(Found(results)) for target in TARGETS if target.workload in workloads]
    return markdown([["workload", "measure", "target", "figure", "met"], *rows], text_columns=2)
