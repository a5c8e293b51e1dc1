"""A file's records are put in time order here, in bounded memory. Records of one time keep their order.

Nobody knows whether a file is in order before its end, so its decoded records wait in a temporary file. That is far
quicker than decoding them twice. If any was out of order, they are sorted in runs, and the runs are merged.

A frame's records wait in memory instead. Parquet's need not wait if a look at its column of times finds them in order.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tocsin.columns import Column, Keys, Numbers, joined, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.inputs.intake import NO_POSITIONS, Batch
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.opening import count_if_in_order, is_saved_topic
from tocsin.files.inputs.parts.file_set import FileSet, Input
from tocsin.files.inputs.parts.hive import secrets_hidden
from tocsin.files.inputs.parts.reading import LINE_BITS
from tocsin.files.inputs.parts.trees import Disk
from tocsin.files.inputs.rows import Tombstone
from tocsin.files.inputs.spool import Columns, FileSpool, MemorySpool, Run, Spool
from tocsin.language.model.sources import Source

_BYTES_AT_ONCE = 16 * 2**20
"""This many bytes of the spool are sorted at once. Records in lists take about five times as much in memory."""
_RUNS_AT_ONCE = 64
_RECORDS_A_BATCH = 12_000


def needs_merging(files: Input, source: Source) -> bool:
    """Tells whether the input has parts, or a saved topic's partitions, that may overlap in time.

    A signal's records keep their order.
    """
    if source.interval or source.is_table or isinstance(files, Frame):
        return False
    with secrets_hidden(source):
        parts = FileSet.of(files).parts
        stored = (part for part in parts if part.entry.size)  # A pipe can't be looked at twice.
        return len(parts) > 1 or any(is_saved_topic(p.tree.open(p.path, p.entry)) for p in stored)


def time_order(files: Input, source: Source, rereads: bool = False) -> "TimeOrder":
    """Returns the quickest sorter for this input. With `rereads`, it keeps the records even if they are in order."""
    order = TimeOrder(source.time_field, source.key_places, MemorySpool if isinstance(files, Frame) else FileSpool)
    if not rereads and not isinstance(files, Frame):
        with secrets_hidden(source):
            [part, *others] = FileSet.of(files).parts
            if not others and part.entry.size and isinstance(part.tree, Disk):  # Anything else is costly to read twice.
                order.known_in_order = count_if_in_order(part.tree.open(part.path, part.entry), source)
    return order


class TimeOrder(ExitStack):
    """This sorts the records of one source, and keeps them until it is closed.

    Its figures are known once the first batch has come.
    """

    def __init__(
        self, time_place: int | None, key_places: Sequence[int] = (), new_spool: Callable[[], Spool] = FileSpool
    ) -> None:
        """The places say which of a batch's columns have its times, if any does, and its keys."""
        super().__init__()
        self.known_in_order: int | None = None
        """If the records are known to be in order, this is their number, and they are passed on and not kept."""
        self.records = 0
        self.moved = 0
        """This many records came after a newer one of the same part."""
        self.furthest = 0
        """No record came after a newer one by more than this time."""
        self.tombstones: deque[Tombstone] = deque()
        """The reader of a saved topic puts its tombstones here, so that they are kept as long as its records."""
        self._time, self._keys = -3 if time_place is None else time_place, key_places
        self._width = -3 if time_place is None else -2
        """A batch's own columns end here. Then come its times, if none of them has those, its deletes and positions."""
        self._newest = self._newest_of_part = NO_WATERMARK
        self._part, self._overlaps = 0, False
        self._positions, self._new_spool = NO_POSITIONS, new_spool
        self._kept: tuple[Spool, list[Run]] | None = None

    def sort(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yields the records in time order. Only the first call reads the batches; later ones repeat its records."""
        if self.known_in_order:
            self.records = self.known_in_order
            yield from batches
            return
        spool, runs = self._kept = self._kept or self._sorted_runs(batches)
        blocks = self._merged(spool, runs) if len(runs) > 1 else spool.read(runs[0])
        if self.moved or self._overlaps:
            blocks = _gathered(blocks, most=_RUNS_AT_ONCE // len(runs))
        yield from map(self._batch, blocks)

    def _sorted_runs(self, batches: Iterable[Batch]) -> tuple[Spool, list[Run]]:
        """Returns few enough sorted runs to be merged at once."""
        spool = self.enter_context(self._new_spool())
        runs = [spool.write(map(self._measured, batches))]
        if self.moved or self._overlaps:
            with spool as unsorted:
                spool = self.enter_context(self._new_spool())
                runs = [spool.write(self._blocks(unsorted.read(part))) for part in _parts(runs[0])]
        while len(runs) > _RUNS_AT_ONCE:
            groups = [runs[n : n + _RUNS_AT_ONCE] for n in range(0, len(runs), _RUNS_AT_ONCE)]
            with spool as shorter:
                spool = self.enter_context(self._new_spool())
                runs = [spool.write(self._merged_in_blocks(shorter, group)) for group in groups]
        return spool, runs

    def _measured(self, batch: Batch) -> Columns:
        """Counts the batch's records that are out of order, and returns its columns and then its positions."""
        times = whole_array(batch.times)
        self.records += len(times)
        if (part := batch.positions.numbers[0] >> LINE_BITS if batch.positions.numbers else 0) != self._part:
            self._part, self._newest_of_part = part, NO_WATERMARK
        self._overlaps |= bool(times[0] < self._newest)
        if times[0] < self._newest_of_part or (times[1:] < times[:-1]).any():
            behind = np.maximum(np.maximum.accumulate(times), self._newest_of_part) - times
            self.moved += int(np.count_nonzero(behind))
            self.furthest = max(self.furthest, int(behind.max()))
        self._newest_of_part = max(self._newest_of_part, int(times.max()))
        self._newest = max(self._newest, self._newest_of_part)
        self._positions = batch.positions
        deletes = batch.deletes or Numbers(np.zeros(len(times), bool))
        columns = [*batch.columns, *[()] * (-2 - self._width), deletes, batch.positions.numbers or range(len(times))]
        columns[self._time] = Numbers(times)
        return columns

    def _blocks(self, unsorted: Iterable[Columns]) -> Iterator[Columns]:
        """Sorts the records, and cuts them so small that a block of each of the merged runs fits in memory."""
        columns = _joined(list(unsorted))
        return _cut(columns, self._order(columns), -(-len(columns[0]) // _RUNS_AT_ONCE))

    def _merged_in_blocks(self, spool: Spool, runs: Sequence[Run]) -> Iterator[Columns]:
        size = len(next(spool.read(runs[0]))[0])
        pending: list[Columns] = []
        for columns in self._merged(spool, runs):
            pending.append(columns)
            if (count := sum(len(part[0]) for part in pending)) >= size:
                *whole, last = _cut(_joined(pending), np.arange(count), size)
                yield from whole
                pending = [last]
        yield _joined(pending)

    def _merged(self, spool: Spool, runs: Sequence[Run]) -> Iterator[Columns]:
        """Merges the runs. Each step goes as far as the block that ends first, since its run may go on from there."""
        readers = [spool.read(run) for run in runs]
        blocks = {n: next(reader) for n, reader in enumerate(readers)}
        starts = dict.fromkeys(blocks, 0)
        while blocks:
            last, first_to_end = min((self._times(block)[-1], n) for n, block in blocks.items())
            parts = []
            for n, block in blocks.items():
                end = int(self._times(block).searchsorted(last, "right" if n <= first_to_end else "left"))
                if end > starts[n]:
                    parts.append([column[starts[n] : end] for column in block])
                    starts[n] = end
            if parts:
                columns = _joined(parts)
                order = self._order(columns)
                yield [taken(column, order) for column in columns]
            if following := next(readers[first_to_end], None):
                blocks[first_to_end], starts[first_to_end] = following, 0
            else:
                del blocks[first_to_end]

    def _times(self, columns: Columns) -> Array:
        return whole_array(columns[self._time])

    def _order(self, columns: Columns) -> Array:
        return self._times(columns).argsort(kind="stable")

    def _batch(self, columns: Columns) -> Batch:
        times = columns[self._time]
        keys = Keys.of_fields([columns[place] for place in self._keys], len(times))
        positions = replace(self._positions, numbers=columns[-1]) if self._positions.numbers else NO_POSITIONS
        deletes = columns[-2] if whole_array(columns[-2]).any() else ()
        return Batch(keys, times, times, columns[: self._width], (), positions, deletes)


def _parts(run: Run) -> Iterator[Run]:
    """Cuts the run into parts that each fit in memory."""
    part: Run = []
    size = 0
    for block in run:
        if part and size + block[1] > _BYTES_AT_ONCE:
            yield part
            part, size = [], 0
        part.append(block)
        size += block[1]
    yield part


def _gathered(blocks: Iterable[Columns], most: int) -> Iterator[Columns]:
    """Joins up to `most` of the sort's small blocks into each batch, since a model takes milliseconds for any batch."""
    pending: list[Columns] = []
    for block in blocks:
        pending.append(block)
        if len(pending) == most or sum(len(each[0]) for each in pending) >= _RECORDS_A_BATCH:
            yield _joined(pending) if pending[1:] else block
            pending = []
    if pending:
        yield _joined(pending)


def _joined(parts: Sequence[Columns]) -> Columns:
    return [joined(list(map(_unranged, pieces))) for pieces in zip(*parts, strict=True)]


def _unranged(column: Column) -> Column:
    """Makes an array of positions that are a range, which would otherwise be joined as a list."""
    return Numbers(np.arange(column.start, column.stop)) if isinstance(column, range) else column


def _cut(columns: Columns, order: Array, size: int) -> Iterator[Columns]:
    return ([taken(column, order[n : n + size]) for column in columns] for n in range(0, len(order), size))
