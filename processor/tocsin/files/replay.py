"""Runs engines over files."""

import os
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from itertools import accumulate

from tocsin.compiler.runtime import Key
from tocsin.engine.engine import Engine
from tocsin.engine.intake import Batch, from_file
from tocsin.engine.local_shuffle import LocalShuffle
from tocsin.engine.outputs import Outputs
from tocsin.files.inputs import open_input, read_rows
from tocsin.files.rows import Rows
from tocsin.files.tables import Files, load_lookups, load_tables
from tocsin.language.plan import Plan
from tocsin.language.sources import Source
from tocsin.plugin import TIME_MIN, Decoded
from tocsin.summary import Summary

_MOST_AT_ONCE = 4096
"""Records between two looks at the outputs, and at which file is furthest behind."""


@dataclass(frozen=True)
class BadRecord:
    file: str
    line: int
    reason: str
    raw: bytes


def bad_records(rows: Rows, file: str) -> list[BadRecord]:
    return [BadRecord(file, rows.lines[n], why, rows.raw[n]) for n, why in sorted(rows.decoded.refused.items())]


def replay(
    plan: Plan,
    files: Files,
    summary: Summary,
    taps: Collection[str] = (),
    keep_bad: Callable[[BadRecord], None] | None = None,
) -> Iterator[Outputs]:
    """Gives the outputs batch by batch."""
    began = time.monotonic()
    reading = Replay([(plan, taps)], files, summary, keep_bad)
    for _ in reading.steps():
        taken = reading.engines[0].outputs.take()
        summary.add(taken)
        summary.seconds = time.monotonic() - began
        yield taken


class Replay:
    """One read of the files, for plans that declare the same sources."""

    def __init__(
        self,
        plans: Sequence[tuple[Plan, Collection[str]]],
        files: Files,
        summary: Summary,
        keep_bad: Callable[[BadRecord], None] | None = None,
    ) -> None:
        """Each plan comes with its taps. A source that has no file is empty."""
        first = plans[0][0]
        self._files, self._summary, self._keep_bad = files, summary, keep_bad
        self._tables, lookups = load_tables(first, files), load_lookups(first, files.paths)
        self.engines = [Engine(plan, taps=taps, tables=self._tables, lookups=lookups) for plan, taps in plans]
        self._opened: list[tuple[BufferedReader, int]] = []

    @property
    def share_read(self) -> float | None:
        """None if a pipe is being read."""
        if not all(file.closed or file.seekable() for file, _ in self._opened):
            return None
        done = sum(size if file.closed else file.tell() for file, size in self._opened)
        return done / (sum(size for _, size in self._opened) or 1)

    def steps(self, idle_until: int | None = None) -> Iterator[Batch | None]:
        """After each, the engines may have outputs. With `idle_until`, the clocks go on to it after the last record."""
        engines = self.engines
        sources = [
            source
            for source in engines[0].plan.sources
            if source.name not in self._tables or any(engine.reads(source.name) for engine in engines)
        ]
        local_shuffles, ended = [LocalShuffle([engine]) for engine in engines], set()
        for name, batch in _merge({source.name: self._batches(source) for source in sources}, self._awaited_by):
            if batch is None:
                ended.add(name)
            else:
                self._summary.records += len(batch.keys)
            for engine, local_shuffle in zip(engines, local_shuffles, strict=True):
                if batch is None:
                    engine.end(name)
                else:
                    engine.feed(name, batch)
                local_shuffle.exchange([ended])
            yield batch
        for engine, local_shuffle in zip(engines, local_shuffles, strict=True):
            if idle_until is not None:
                for source in sources:
                    engine.advance(source.name, idle_until)
            local_shuffle.finish()
        yield None
        self._summary.require_a_good_record()

    def _awaited_by(self, source: str) -> list[str]:
        return [name for engine in self.engines for name in engine.awaited_by(source)]

    def _batches(self, source: Source) -> Iterator[Batch]:
        if (path := self._files.paths.get(source.name)) is None:
            return
        if table := self._tables.get(source.name):
            decoded = Decoded([list(column) for column in zip(*table.rows, strict=True)])
            blocks = iter([Rows(decoded, range(len(table.rows)), ())])
        else:
            file = open_input(path)
            self._opened.append((file, os.fstat(file.fileno()).st_size))
            blocks = read_rows(file, path, source, self._summary)
        counts: Counter[Key] = Counter()
        for rows in blocks:
            batch = from_file(source, rows.decoded, rows.times or counts, time.time_ns() // 1000)
            for record in bad_records(rows, path):
                self._refuse(record)
            if batch.keys:
                yield batch

    def _refuse(self, record: BadRecord) -> None:
        self._summary.records += 1
        self._summary.bad_record(f"{record.file}:{record.line}", record.reason)
        if self._keep_bad:
            self._keep_bad(record)


class _Input:
    """The rest of one file."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._clocks: Sequence[int] = [TIME_MIN]
        self._start = 1

    def load(self) -> bool:
        """False at the end of the file."""
        if self._start == len(self._clocks):
            if (batch := next(self._batches, None)) is None:
                return False
            self._batch, self._start = batch, 0
            self._clocks = list(accumulate(batch.marks, max, initial=self._clocks[-1]))[1:]
        return True

    @property
    def clock(self) -> int:
        return self._clocks[self._start]

    def take(self, last: int | None) -> Batch:
        """At least one record, and the others up to that clock."""
        start, most = self._start, min(self._start + _MOST_AT_ONCE, len(self._clocks))
        self._start = most if last is None else bisect_right(self._clocks, last, start + 1, most)
        return self._batch[start : self._start]


def _merge(
    batches: dict[str, Iterator[Batch]], awaited_by: Callable[[str], list[str]]
) -> Iterator[tuple[str, Batch | None]]:
    """By clock, then by the order of the inputs. None is the end of one."""
    if len(batches) == 1:
        [(name, only)] = batches.items()
        for batch in only:
            yield from ((name, batch[n : n + _MOST_AT_ONCE]) for n in range(0, len(batch.keys), _MOST_AT_ONCE))
        yield name, None
        return
    inputs = {name: _Input(rest) for name, rest in batches.items()}
    while True:
        for name in [name for name, rest in inputs.items() if not rest.load()]:
            del inputs[name]
            yield name, None
        if not inputs:
            return
        # Signals line up by number, so one that is far ahead waits whatever its times say.
        ready = [name for name in inputs if not inputs.keys() & awaited_by(name)] or list(inputs)
        (_, place, name), *others = sorted((inputs[name].clock, place, name) for place, name in enumerate(ready))
        yield name, inputs[name].take(others[0][0] - (others[0][1] < place) if others else None)
