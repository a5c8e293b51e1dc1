"""This module implements REORDER, which holds a source's records for a while and releases them in order of time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from tocsin.columns import Key, Keys, Numbers, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.inputs.intake import NO_POSITIONS, Batch, Positions
from tocsin.engine.inputs.time_heap import TimeHeap
from tocsin.engine.operators.entries import in_columns
from tocsin.engine.state.records import SavedTask, StateWriter
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.language import limits
from tocsin.language.model.carried import COORDINATES
from tocsin.language.model.sources import Source
from tocsin.plugin import WHOLE_MAX, WHOLE_MIN

RECORDS_A_LOT = 1024

_IS_DELETE = "is a delete"
"""While a delete waits, the saved records have one more column, of this name."""
_TOMBSTONE = WHOLE_MAX
"""In memory, a tombstone has this for its watermark."""
_Held = tuple[Any, ...]
"""A record as it is saved: its time, number, watermark, key and columns. A tombstone's watermark is None."""


class Tombstone(NamedTuple):
    key: Key


class Reorderer:
    """A reorderer holds one source's waiting records, numbered as they come so that those of one time stay in order.

    They are saved in lots of consecutive numbers, so a commit writes only the lots that have changed.
    """

    def __init__(self, source: Source, writer: StateWriter, keeps_coordinates: bool = False) -> None:
        self._source, self._writer = source, writer
        self._riders = COORDINATES if keeps_coordinates else ()
        self._heap = TimeHeap(wholes=3, objects=1 + len(source.columns) + len(self._riders))
        self._changed: set[int] = set()
        self._deletes: set[int] = set()
        """These are the numbers of the waiting records that are deletes."""
        self._saved: set[int] = set()
        self._next = 0

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def keys(self) -> set[Key]:
        return set(self._heap.objects[0, self._heap.entries].tolist())

    def take(self, batch: Batch, watermark: int, present: int) -> Iterator[Batch | Tombstone]:
        """Adds a batch, and returns what may go on after it. `watermark` and `present` are from before the batch."""
        reached = np.maximum.accumulate(watermarks := whole_array(batch.watermarks))
        bounds = np.where(reached > watermark, reached, present) - self._source.reorder
        wholes = whole_array(batch.times), self._new_numbers(len(watermarks)), watermarks
        if batch.deletes:
            self._deletes.update(wholes[1][whole_array(batch.deletes).nonzero()].tolist())
        columns = batch.with_coordinates if self._riders else batch.columns
        return self._let_go(*self._heap.push(wholes, [batch.keys, *columns], bounds, limits.REORDERED_RECORDS))

    def hold_tombstone(self, key: Key) -> None:
        """Adds a tombstone, which goes on after all the records that came before it."""
        time, number = self._heap.latest if self._heap else NO_WATERMARK, self._new_numbers(1).item()
        nulls = [column.null for column in self._source.columns] + [None] * len(self._riders)
        self._hold([(time, number, None, key, *nulls)])

    def release(self, before: int) -> Iterator[Batch | Tombstone]:
        return self._let_go(*self._heap.pop(before, limits.REORDERED_RECORDS)) if self._heap else iter(())

    def save(self) -> None:
        if not self._changed:
            return
        entries = self._heap.entries
        entries = entries[np.isin(self._heap.wholes[1, entries] // RECORDS_A_LOT, list(self._changed))]
        entries = entries[self._heap.wholes[1, entries].argsort()]
        times, numbers, watermarks = self._heap.wholes[:, entries]
        columns = Numbers(times), Numbers(numbers), Numbers(watermarks, watermarks == _TOMBSTONE)
        held = zip(*columns, *self._heap.objects[:, entries].tolist(), strict=True)
        lots = {lot: list(records) for lot, records in groupby(held, lambda record: record[1] // RECORDS_A_LOT)}
        for lot in sorted(self._changed):
            if lot in lots:
                ids, records = [*self._source.column_ids, *self._riders], lots[lot]
                if self._deletes:
                    ids, records = [*ids, _IS_DELETE], [(*record, record[1] in self._deletes) for record in records]
                self._writer.keys([lot], [{"columns": ids, "records": records}])
                self._saved.add(lot)
            elif lot in self._saved:
                self._writer.delete_key(lot)
                self._saved.remove(lot)
        self._changed.clear()

    def load(self, saved: SavedTask) -> None:
        records: list[_Held] = []
        for lot in saved.key_states_from(0, len(saved.keys)):
            for time, number, watermark, key, *values in lot["records"]:
                by_id = dict(zip(lot["columns"], values, strict=True))
                if by_id.pop(_IS_DELETE, False):
                    self._deletes.add(number)
                row = *in_columns(self._source, by_id), *map(by_id.get, self._riders)
                records.append((time, number, watermark, tuple(key) if isinstance(key, list) else key, *row))
        if records:
            self._hold(records)
            self._next = max(record[1] for record in records) + 1
        self._saved = set(saved.keys)

    def _new_numbers(self, count: int) -> Array:
        first, self._next = self._next, self._next + count
        self._changed.update(range(first // RECORDS_A_LOT, (self._next - 1) // RECORDS_A_LOT + 1))
        return np.arange(first, self._next)

    def _hold(self, records: Sequence[_Held]) -> None:
        """Adds records, and releases none."""
        times, numbers, watermarks, *objects = zip(*records, strict=True)
        wholes = times, numbers, [_TOMBSTONE if watermark is None else watermark for watermark in watermarks]
        self._heap.push(wholes, objects, np.full(len(records), WHOLE_MIN), WHOLE_MAX)

    def _let_go(self, wholes: Array, objects: Array) -> Iterator[Batch | Tombstone]:
        self._changed.update((wholes[1] // RECORDS_A_LOT).tolist())
        deletes: Sequence[bool] = ()
        if self._deletes and (leaving := self._deletes.intersection(wholes[1].tolist())):
            self._deletes -= leaving
            deletes = Numbers(np.isin(wholes[1], list(leaving)))
        return _in_batches(wholes[0], wholes[2], objects, deletes, len(self._source.columns))


def _in_batches(
    times: Array, watermarks: Array, objects: Array, deletes: Sequence[bool], width: int
) -> Iterator[Batch | Tombstone]:
    for before, after in pairwise([-1, *(watermarks == _TOMBSTONE).nonzero()[0].tolist(), len(watermarks)]):
        if before >= 0:
            yield Tombstone(objects[0, before])
        if before + 1 < after:
            part = slice(before + 1, after)
            keys, *columns = objects[: 1 + width, part].tolist()
            rest = (), _positions(objects[1 + width :, part]), deletes[part]
            yield Batch(Keys.of(keys), Numbers(times[part]), Numbers(watermarks[part]), columns, *rest)


def _positions(coordinates: Array) -> Positions:
    """Takes a row of partitions and one of offsets, or no rows."""
    if not len(coordinates):
        return NO_POSITIONS
    return Positions(range(coordinates.shape[1]), lambda _: None, lambda records: coordinates[:, records].tolist())
