"""This module keeps one source's watermark and present in one partition. Records pass it before any task has them.

The watermark is the latest time of any record so far, with no allowance for disorder: GRACE and REORDER add that. Two
kinds of tick move time when no record does. `idle` moves only the present, and `advance` moves the watermark too, once
the source has been silent for the whole idle allowance.

Under REORDER, records wait here until the present is that far past them, so the tasks' time lags the source's by as
much.

A record that is dated well after its arrival is *suspect*. It doesn't move the watermark, so one device with a fast
wall clock can't make the others late. The time between suspect arrivals counts as idle time, so silence is still
noticed. Only after a minute with no other records do suspect ones move the watermark, and then to their arrival.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tocsin.columns import Key, Numbers, replaced, whole_array
from tocsin.engine.inputs.intake import UNDATED, Batch
from tocsin.engine.inputs.reordering import Reorderer, Tombstone
from tocsin.engine.state.records import Changes, SavedTask, StateWriter
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.language.model.sources import Source
from tocsin.plugin import MINUTE

Step = Batch | Tombstone | int
"""What the tasks are to get next: records, a tombstone, or a new present."""


def task_name_of(source: Source) -> str:
    """Returns the task name under which a source's times and its waiting records are saved."""
    return f"source {source.name}({','.join(key.type.widest.name for key in source.keys.values())})"


def with_deletes_apart(steps: Iterable[Step], retires: bool) -> Iterator[Step]:
    """Gives each delete a batch of its own, and a tombstone after it. No other batch is left with `deletes`.

    Unless it `retires` its key, a delete is an ordinary record.
    """
    for step in steps:
        if not isinstance(step, Batch) or not step.deletes:
            yield step
            continue
        start, records = 0, replace(step, deletes=())
        for n in whole_array(step.deletes).nonzero()[0].tolist() if retires else ():
            if n > start:
                yield records[start:n]
            yield step[n : n + 1]
            yield Tombstone(step.keys[n])
            start = n + 1
        if start < len(step.keys):
            yield records[start:]


def _with_deletes_dated(batch: Batch, time_field: int, watermark: int) -> Batch:
    """Dates each undated delete at the watermark, so that it follows the records before it and makes none late."""
    times = whole_array(batch.times)
    if not (undated := (whole_array(batch.deletes).astype(bool) & (times == UNDATED)).nonzero()[0].tolist()):
        return batch
    reached = np.maximum.accumulate(whole_array(batch.watermarks))
    dates, columns = np.maximum(reached[undated], max(watermark, 0)).tolist(), list(batch.columns)
    columns[time_field] = replaced(columns[time_field], undated, dates)
    return replace(batch, times=replaced(batch.times, undated, dates), columns=columns)


class SourceTime:
    """One source's time. The engine must consume all the steps that a method returns before its next call."""

    def __init__(self, source: Source, changes: Changes, keeps_coordinates: bool = False) -> None:
        self.name = task_name_of(source)
        self.watermark = self.present = NO_WATERMARK
        self.by_records = NO_WATERMARK
        """How far records alone have moved the watermark. Slower partitions follow this, and never an `advance`."""
        self.reorder, self._time_field = source.reorder, source.time_field
        self._suspect_since: int | None = None
        """When the current unbroken run of suspect records began to arrive."""
        self._writer = StateWriter(self.name, changes)
        self._waiting = Reorderer(source, self._writer, keeps_coordinates)
        self._saved = self._times

    @property
    def held(self) -> int:
        """How many records wait for REORDER."""
        return len(self._waiting)

    @property
    def held_keys(self) -> set[Key]:
        return self._waiting.keys

    def take(self, batch: Batch) -> Iterator[Step]:
        """Takes a batch of records. It is cut wherever a suspect record shows that idle time has passed."""
        if not batch.suspect:
            self._suspect_since = None
            yield from self._take(batch)
            return
        watermarks, start, last = Numbers(whole_array(batch.watermarks).copy()), 0, -1
        for n in whole_array(batch.suspect).nonzero()[0].tolist():
            arrival = watermarks.values.item(n)
            if n > last + 1 or not self._suspect_since:
                self._suspect_since = arrival
            since, last = self._suspect_since, n
            if arrival - since < MINUTE:
                watermarks.values[n] = NO_WATERMARK
                if arrival > since or self.watermark == NO_WATERMARK:
                    yield from self._take(replace(batch[start:n], watermarks=watermarks[start:n]))
                    present = arrival if self.watermark == NO_WATERMARK else self.watermark + arrival - since
                    yield from self.idle(present)
                    start = n
        if last < len(watermarks) - 1:
            self._suspect_since = None
        yield from self._take(replace(batch[start:], watermarks=watermarks[start:]))

    def retire(self, key: Key) -> Iterator[Step]:
        if self._waiting:
            self._waiting.hold_tombstone(key)
        else:
            yield Tombstone(key)

    def idle(self, present: int) -> Iterator[Step]:
        """Moves the present, and releases the records that have waited long enough by it."""
        if present > self.present:
            self.present = present
            yield from self._waiting.release(present - self.reorder)
            yield present - self.reorder

    def advance(self, watermark: int) -> Iterator[Step]:
        """Moves the watermark with no record, which ends idle time, and releases the records up to it."""
        if watermark > self.watermark:
            self.watermark = self.present = watermark
        return self._waiting.release(watermark + 1)

    def release(self, before: int | None = None) -> Iterator[Step]:
        """Releases the records that wait, up to that time or else as far as REORDER allows."""
        if before is None:
            before = self.present - self.reorder if self.reorder else END_OF_TIME  # An edit may have removed it.
        return self._waiting.release(before)

    def save(self) -> None:
        self._waiting.save()
        if self._times != self._saved:
            self._saved = self._times
            rest = {"present": self.present, "suspect since": self._suspect_since, "by records": self.by_records}
            self._writer.watermarks((self.watermark, {}, {}, rest))

    def load(self, saved: SavedTask, stages_watermark: int) -> None:
        """Restores the source. Version 1 of the state has its watermark only in its tasks, so theirs stands in."""
        watermark, _, _, *more = saved.watermarks or (stages_watermark, {}, {})
        rest: dict[str, Any] = {"present": watermark, "by records": watermark} | (more[0] if more else {})
        self.watermark, self.present, self.by_records = watermark, rest["present"], rest["by records"]
        self._suspect_since = rest.get("suspect since")
        self._saved = self._times
        self._waiting.load(saved)

    @property
    def _times(self) -> tuple[int, int, int, int | None]:
        return self.watermark, self.present, self.by_records, self._suspect_since

    def _take(self, batch: Batch) -> Iterator[Step]:
        if not batch.keys:
            return
        if batch.deletes and self._time_field is not None:
            batch = _with_deletes_dated(batch, self._time_field, self.watermark)
        if self.reorder:
            yield from self._waiting.take(batch, self.watermark, self.present)
        else:
            yield batch
        self.by_records = max(self.by_records, int(whole_array(batch.watermarks).max()))
        if self.by_records > self.watermark:
            self.watermark = self.present = self.by_records
