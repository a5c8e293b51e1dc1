"""Runs engines over files."""

import os
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from io import BufferedReader
from itertools import accumulate

from tocsin.compiler.runtime import Key
from tocsin.engine.engine import Engine
from tocsin.engine.intake import Batch, from_file
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import NO_CLOCK
from tocsin.files.inputs import open_input, read_rows
from tocsin.files.replay import BadRecord, bad_records
from tocsin.files.rows import Rows
from tocsin.files.tables import Files, load_lookups, load_tables
from tocsin.language.plan import Plan
from tocsin.language.sources import Source
from tocsin.plugin import Decoded
from tocsin.replay.driver import Driver
from tocsin.replay.inputs import Input
from tocsin.replay.partition import Partition
from tocsin.summary import Summary

_MOST_AT_ONCE = 4096
"""Records between two looks at the outputs, and at which file is furthest behind."""


def replay(
    plan: Plan,
    files: Files,
    summary: Summary,
    taps: Collection[str] = (),
    keep_bad: Callable[[BadRecord], None] | None = None,
) -> Iterator[Outputs]:
    """Gives the outputs batch by batch. The files are taken as they are written."""
    began = time.monotonic()
    for [outputs] in FileReplay([(plan, taps)], files, summary, keep_bad).run():
        summary.add(outputs)
        summary.seconds = time.monotonic() - began
        yield outputs


class FileReplay:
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

    def run(self, idle_until: int = NO_CLOCK, watch: Callable[[Batch], None] | None = None) -> Iterator[list[Outputs]]:
        """Gives each plan's outputs, step by step. `watch` sees the records as they are read.

        With `idle_until`, the clocks go on to that time after the last record.
        """
        inputs = [
            BatchInput(source.name, self._batches(source, path, watch))
            for source in self.engines[0].plan.sources
            if (path := self._files.paths.get(source.name)) is not None
            and (source.name not in self._tables or any(engine.reads(source.name) for engine in self.engines))
        ]
        partition = Partition(self.engines, inputs)
        for _ in Driver([partition], idle_until=idle_until).run():
            yield partition.take_outputs()
        self._summary.require_a_good_record()

    def _batches(self, source: Source, path: str, watch: Callable[[Batch], None] | None) -> Iterator[Batch]:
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
            self._summary.records += len(batch.keys)
            if batch.keys:
                if watch:
                    watch(batch)
                yield batch

    def _refuse(self, record: BadRecord) -> None:
        self._summary.records += 1
        self._summary.bad_record(f"{record.file}:{record.line}", record.reason)
        if self._keep_bad:
            self._keep_bad(record)


class BatchInput(Input):
    """The records of one source, such as those of a file. Its clock is that which its next record will bring."""

    def __init__(self, source: str, batches: Iterator[Batch]) -> None:
        """No batch may be empty."""
        super().__init__([source])
        self._batches, self._ended = batches, False
        self._batch, self._start = Batch([], [], [], []), 0
        self._clocks: Sequence[int] = ()
        """After each record of the batch. Worked out only where there is another input to take turns with."""

    @property
    def ended(self) -> bool:
        return self._ended

    @property
    def ready(self) -> bool:
        return self._start < len(self._batch.keys)

    def fetch(self) -> None:
        if (batch := next(self._batches, None)) is None:
            self._ended = True
        else:
            self._batch, self._start, self._clocks = batch, 0, ()
            self.clock = max(self.clock, batch.marks[0])

    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        marks, start = self._batch.marks, self._start
        end = min(start + _MOST_AT_ONCE, len(marks))
        if until is not None:
            self._clocks = self._clocks or list(accumulate(marks, max))
            end = bisect_right(self._clocks, until, start + 1, end)
        part, self._start = self._batch[start:end], end
        self.clock = max(self.clock, max(marks[start : end + 1]))
        for engine in engines:
            engine.feed(self.sources[0], part)
        return end - start
