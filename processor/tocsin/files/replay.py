"""Runs an engine over files."""

import heapq
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from tocsin.engine.engine import Engine
from tocsin.engine.intake import Batch, from_file
from tocsin.engine.outputs import Outputs
from tocsin.files.inputs import open_input, read_rows
from tocsin.files.rows import Rows
from tocsin.language.plan import Plan, Source
from tocsin.plugin import SECOND
from tocsin.summary import Summary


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
    engine: Engine,
    files: Mapping[str, str],
    summary: Summary,
    keep_bad: Callable[[BadRecord], None] | None = None,
) -> Iterator[Outputs]:
    """`files` has a path for each source. Gives the outputs batch by batch."""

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
    sources = plan.sources
    opened = [read_rows(open_input(files[source.name]), files[source.name], source) for source in sources]
    inputs = [_batches(rows, files[source.name], source, refuse) for source, rows in zip(sources, opened, strict=True)]
    for number, batch in _merge(inputs):
        engine.feed(sources[number].name, batch)
        summary.records += len(batch.keys)
        yield outputs()
    engine.finish()
    yield outputs()
    summary.require_a_good_record()


def _batches(blocks: Iterator[Rows], file: str, source: Source, refuse: Callable[[BadRecord], None]) -> Iterator[Batch]:
    count = 0
    for rows in blocks:
        numbered = range(count * SECOND, (count + len(rows.lines)) * SECOND, SECOND)
        count += len(rows.lines)
        batch = from_file(source, rows.decoded, rows.times or numbered, time.time_ns() // 1000)
        for record in bad_records(rows, file):
            refuse(record)
        if batch.keys:
            yield batch


def _merge(inputs: list[Iterator[Batch]]) -> Iterator[tuple[int, Batch]]:
    """By clock, then by the order of the inputs."""
    if len(inputs) == 1:
        yield from ((0, batch) for batch in inputs[0])
        return
    heap: list[tuple[int, int, int, Batch, list[int]]] = []

    def load(number: int, clock: int | None) -> None:
        if batch := next(inputs[number], None):
            clocks = list(accumulate(batch.marks, max, initial=batch.marks[0] if clock is None else clock))[1:]
            heapq.heappush(heap, (clocks[0], number, 0, batch, clocks))

    for number in range(len(inputs)):
        load(number, None)
    while heap:
        _, number, start, batch, clocks = heapq.heappop(heap)
        end = bisect_right(clocks, heap[0][0] - (heap[0][1] < number), start) if heap else len(clocks)
        yield number, batch[start:end]
        if end < len(clocks):
            heapq.heappush(heap, (clocks[end], number, end, batch, clocks))
        else:
            load(number, clocks[-1])
