"""This module defines what the engine hands to its driver: firings, files, records, counts and failures."""

import ctypes
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tocsin.columns import Column
from tocsin.engine.failures import Failures
from tocsin.language.model.masks import Masker
from tocsin.language.model.streams import Stream
from tocsin.plugin import Capture, Firing, format_time, to_json

_Places = Sequence[int] | None

OVER_A_CAP = "records over a cap"
NO_RESULT = "results that were NULL (overflow, division by zero or a failed conversion)"


class Count(ctypes.c_int64):
    """A counter that kernels add to. Give a step or a struct the counter itself, so that they keep it alive."""

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    def take(self) -> int:
        value, self.value = self.value, 0
        return value


class InColumns(frozenset[str]):
    """These are taps whose records come out as `Outputs.blocks`, and not as `records` and `times`."""


class Address(NamedTuple):
    """A destination: the action that delivers, and its target."""

    action: str
    target: str

    def __str__(self) -> str:
        return f"{self.action} {self.target}".strip()


@dataclass(slots=True)
class Fired:
    """A firing, with the effects that its actions have asked for."""

    firing: Firing
    effects: list[tuple[Address, Any]]
    listed: bool = True
    """False where the firing is here only for the sake of its effects."""
    row: int = field(default=0, compare=False)
    """How far its task had come in the batch that was being fed."""


class FailedAction(NamedTuple):
    """An action whose pure half has raised, so that it has no effect to deliver."""

    address: Address
    firing: Firing
    reason: str


@dataclass(frozen=True, slots=True)
class Refused:
    """A record that one stream can't take. Others may have."""

    stream: str
    reason: str
    key: dict[str, Any]
    time: int
    record: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "time": format_time(self.time), "record": self.record}


@dataclass
class Outputs:
    """The engine adds to these as it runs, and its driver calls `take` before each commit."""

    firings: list[Fired] = field(default_factory=list)
    files: dict[str, bytes | Capture | None] = field(default_factory=dict)
    """The latest content of each path. None removes the file."""
    records: dict[str, list[tuple[Any, tuple[Any, ...]]]] = field(default_factory=dict)
    """The records of each tapped stream, with their keys."""
    times: dict[str, list[int]] = field(default_factory=dict, kw_only=True)
    """The time of each of those records."""
    blocks: dict[str, list[list[Column]]] = field(default_factory=dict, kw_only=True)
    """The records of each tap that is `InColumns`. A block has their times, their keys, and the stream's columns."""
    flushes: list[Callable[[], None]] = field(default_factory=list, kw_only=True)
    """`take` calls these first, for the blocks that are not yet full."""
    counts: Counter[str] = field(default_factory=Counter)
    refused: list[Refused] = field(default_factory=list)
    failures: Failures = field(default_factory=Failures)
    failed_actions: list[FailedAction] = field(default_factory=list)
    symptoms: list[tuple[str, str, int, int]] = field(default_factory=list)
    """`take` fills this with each symptom's name and subject, how many records had it, and out of how many."""
    masker: Masker = field(default_factory=Masker)
    cursor: Any = None
    """The cursor of the task that a batch is being fed to."""
    _watched: list[tuple[str, str, Count, Count]] = field(default_factory=list)
    _counters: dict[str, Count] = field(default_factory=dict)

    def add_one(self, what: str) -> None:
        self.counts[what] += 1

    def no_result(self) -> None:
        self.counts[NO_RESULT] += 1

    def counter(self, what: str) -> Count:
        """Returns a counter for kernels, which `take` adds to `counts`."""
        return self._counters.setdefault(what, Count())

    def watch(self, name: str, subject: str, cases: Count) -> Count:
        """Returns a counter for the cases that have a symptom. `cases` counts all of them."""
        self._watched.append((name, subject, Count(), cases))
        return self._watched[-1][2]

    def refuse(
        self, owner: str, reason: str, stream: Stream, key: Any, time: int, row: Sequence[Any], places: _Places = None
    ) -> None:
        """Notes a refused record. `row` has a value for each of the stream's columns, or for those at `places`."""
        self.refused.append(Refused(owner, reason, self.masker.key(stream, key), time, self.shown(stream, row, places)))

    def shown(self, stream: Stream, row: Sequence[Any], places: _Places = None) -> dict[str, Any]:
        """Returns such a row as JSON, with pseudonyms in place of the masked values."""
        record: dict[str, Any] = {}
        places = range(len(row)) if places is None else places
        for place, value in zip(places, row, strict=True):
            column = stream.columns[place]
            shown = to_json(column.fields, [value] if column.first is None else value)
            record |= {name: self.masker.pseudonym(v) for name, v in shown.items()} if column.value.masked else shown
        return record

    def take(self) -> "Outputs":
        """Returns all that has gathered. The lists of records are emptied in place, since pipelines refer to them."""
        self.counts.update({what: count.take() for what, count in self._counters.items() if count})
        records = {stream: list(rows) for stream, rows in self.records.items() if rows}
        taken = Outputs(self.firings, self.files, records, self.counts, self.refused, self.failures.take())
        taken.times = {stream: list(self.times[stream]) for stream in records}
        for flush in self.flushes:
            flush()
        for stream, blocks in self.blocks.items():
            taken.blocks[stream], blocks[:] = list(blocks), []
        taken.failed_actions, self.failed_actions = self.failed_actions, []
        self.firings, self.files, self.counts, self.refused = [], {}, Counter(), []
        taken.symptoms = [(*about, had.take(), cases.value) for *about, had, cases in self._watched if cases]  # type: ignore[misc]
        for *_, cases in self._watched:
            cases.value = 0
        for stream in records:
            self.records[stream].clear()
            self.times[stream].clear()
        return taken
