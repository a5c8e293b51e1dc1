"""What workloads, contenders and the report say to each other."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

# Tocsin's own client tuning, which every peer gets too.
CONSUMER_TUNING = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 100, "retry.backoff.ms": 5}
PRODUCER_TUNING = {"compression.type": "lz4", "retry.backoff.ms": 5}


class RunError(Exception):
    """A run that does not count: it crashed, or its answer is wrong."""


class Firing(NamedTuple):
    key: str
    number: int  # Of the record within its key, from 0.
    status: str


class Input(NamedTuple):
    """A loaded topic, and what a contender must find in it."""

    topic: str
    records: int
    firings: list[Firing]


@dataclass(frozen=True)
class Measurement:
    records: int
    seconds: float  # From the first record to the last commit.
    wall_seconds: float  # The whole process, with its start and exit.
    firings: list[Firing] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)  # Where a workload is about these, and not a rate.
    note: str = ""  # What else a reader of the report should know about this run.


@dataclass(frozen=True)
class Entry:
    """One contender on one workload: how to run it once, and what it must find."""

    name: str
    version: str
    run: Callable[[], Measurement]
    records: int
    firings: list[Firing] | None = None  # None for a contender that judges nothing, or checks its own result.
    most_runs: int | None = None  # For a workload with too many entries to repeat.

    def measure(self) -> Measurement:
        """Run once. Raises `RunError` unless the result is the expected one."""
        if self.firings == []:
            raise RunError("Nothing fires in so few records, so nothing can be checked. Raise --records.")
        result = self.run()
        if result.records != self.records:
            raise RunError(f"read {result.records:,} records of {self.records:,}")
        if not 0 < result.seconds <= result.wall_seconds:
            raise RunError(f"reported {result.seconds} s from a process of {result.wall_seconds:.2f} s")
        # Counted, so that a duplicate is a difference too.
        expected, found = Counter(self.firings), Counter(result.firings)
        if expected != found:
            missing, extra = expected - found, found - expected
            raise RunError(f"firings differ. Missing: {_sample(missing)}. Extra: {_sample(extra)}.")
        return result


def _sample(firings: Counter[Firing]) -> str:
    if not firings:
        return "none"
    return f"{firings.total():,}, such as " + ", ".join(str(tuple(each)) for each in sorted(firings)[:3])
