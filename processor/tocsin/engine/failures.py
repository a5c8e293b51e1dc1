"""This module collects plugins' failures in one engine, each with the record or key that it was working on."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tocsin.guards.failures import Failure, Listening
from tocsin.plugin import format_time

_MOST_EXAMPLES = 10


@dataclass
class Failures:
    counts: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[Failure, str]] = field(default_factory=list)
    """The first few failures of each plugin, and where they happened."""
    where: Callable[[], str] | None = None
    """A function that describes what the engine is working on."""
    keeps_details: bool = True
    """False for a plan with masked fields, whose values an exception's text may hold."""

    def shown(self, failure: Failure) -> Failure:
        return failure if self.keeps_details else failure.without_detail()

    def add(self, failure: Failure, otherwise: str = "") -> None:
        """Counts a failure. `otherwise` says where it happened, in case the engine is working on no record or timer."""
        self.counts[failure.plugin] += 1
        if self.counts[failure.plugin] <= _MOST_EXAMPLES:
            self.examples.append((self.shown(failure), self.where() if self.where else otherwise))

    def absorb(self, other: "Failures") -> None:
        self.counts.update(other.counts)
        self.examples += other.examples

    def listening(self, where: Callable[[], str]) -> Listening:
        """Returns a context that collects failures. It calls `where` only if something fails."""
        return _Working(self, where)

    def take(self) -> "Failures":
        taken, self.counts, self.examples = Failures(self.counts, self.examples), Counter(), []
        return taken


class _Working(Listening):
    __slots__ = ("_failures", "_where")

    def __init__(self, failures: Failures, where: Callable[[], str]) -> None:
        super().__init__(failures.add)
        self._failures = failures
        self._where: Callable[[], str] | None = where

    def __enter__(self) -> None:
        super().__enter__()
        self._failures.where, self._where = self._where, self._failures.where

    def __exit__(self, *_: object) -> None:
        self._failures.where = self._where
        super().__exit__()


def place_of(stream: str, key: Mapping[str, Any], time: int | None = None, position: str | None = None) -> str:
    """Describes the record, or else just the key, that a failure concerns."""
    parts = [f"key {msgspec.json.encode(key).decode()}"] if key else []
    parts += [] if time is None else [f"time {format_time(time)}"]
    return (f"at {position}" if position else f"in {stream}") + (f" ({', '.join(parts)})" if parts else "")
