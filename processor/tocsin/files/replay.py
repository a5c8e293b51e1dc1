"""Runs an engine over files."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tocsin.compiler.runtime import Key, Table
from tocsin.engine.courtyard import Courtyard
from tocsin.engine.engine import Engine
from tocsin.engine.intake import Batch, from_file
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

    def refuse(record: BadRecord) -> None:
        summary.records += 1
        summary.bad_record(f"{record.file}:{record.line}", record.reason)
        if keep_bad:
            keep_bad(record)

    def outputs() -> Outputs:
        taken = engine.outputs.take()
        summary.add(taken)
        summary.seconds = time.monotonic() - began
        return taken

    began = time.monotonic()
    tables = load_tables(plan, files)
    engine = Engine(plan, taps=taps, tables=tables, lookups=load_lookups(plan, files.paths))
    courtyard, ended = Courtyard([engine]), set()
    inputs = {
        source.name: _batches(source, files.paths[source.name], tables.get(source.name), refuse, summary)
        for source in plan.sources
        if engine.reads(source.name) or source.name not in tables
    }
    for name, batch in _merge(inputs, engine.awaited_by):
        if batch is None:
            engine.end(name)
            ended.add(name)
        else:
            engine.feed(name, batch)
            summary.records += len(batch.keys)
        courtyard.exchange([ended])
        yield outputs()
    courtyard.finish()
    yield outputs()
    summary.require_a_good_record()


def _batches(
    source: Source, file: str, table: Table | None, refuse: Callable[[BadRecord], None], summary: Summary
) -> Iterator[Batch]:
    if table:
        decoded = Decoded([list(column) for column in zip(*table.rows, strict=True)])
        blocks = iter([Rows(decoded, range(len(table.rows)), ())])
    else:
        blocks = read_rows(open_input(file), file, source, summary)
    counts: Counter[Key] = Counter()
    for rows in blocks:
        batch = from_file(source, rows.decoded, rows.times or counts, time.time_ns() // 1000)
        for record in bad_records(rows, file):
            refuse(record)
        if batch.keys:
            yield batch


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
