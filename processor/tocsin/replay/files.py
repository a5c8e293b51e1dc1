"""This module replays files through engines, in one partition."""

import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tocsin.columns import Key, taken
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch, from_file
from tocsin.engine.outputs import Outputs
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.files.inputs.parts.file_set import Input
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.files.inputs.rows import BadRecord, Rows, Tombstone, bad_records
from tocsin.files.inputs.tables import Files, load_lookups, load_tables
from tocsin.files.inputs.time_order import TimeOrder, needs_merging
from tocsin.files.inputs.tombstones import in_file_order, in_time_order
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.plugin import Decoded
from tocsin.replay.driver import Driver
from tocsin.replay.firing_order import FiringOrder, rule_origins
from tocsin.replay.inputs.batches import MOST_AT_ONCE, BatchInput
from tocsin.replay.partition import Partition

_Watch = Callable[[Batch], None]
_KeepBad = Callable[[BadRecord], None]


def replay(
    plan: Plan, files: Files, summary: Summary, taps: Collection[str] = (), keep_bad: _KeepBad | None = None
) -> Iterator[Outputs]:
    """Yields one plan's outputs, batch by batch. One file is read as it is written, and several in time order."""
    began = time.monotonic()
    merged = [s for s in plan.sources if s.name in files.paths and needs_merging(files.paths[s.name], s)]
    with ExitStack() as stack:
        orders = {s.name: stack.enter_context(TimeOrder(s.time_field, s.key_places)) for s in merged}
        for [outputs] in FileReplay([(plan, taps)], files, summary, keep_bad, orders).run():
            summary.add(outputs)
            summary.seconds = time.monotonic() - began
            yield outputs


class FileReplay:
    """This is one read of the files, shared by plans that declare the same sources."""

    def __init__(
        self,
        plans: Sequence[tuple[Plan, Collection[str]]],
        files: Files,
        summary: Summary,
        keep_bad: _KeepBad | None = None,
        orders: Mapping[str, TimeOrder] | None = None,
    ) -> None:
        """Each plan comes with its taps. A source that has no file is empty.

        The sources in `orders` are sorted by time. A file that its `TimeOrder` has read already is not read again.
        """
        first = plans[0][0]
        self._files, self._summary, self._keep_bad = files, summary, keep_bad
        self._tables, lookups = load_tables(first, files), load_lookups(first, files.paths)
        self.engines = [Engine(plan, taps=taps, tables=self._tables, lookups=lookups) for plan, taps in plans]
        self._orders = orders or {}
        self._readers: dict[str, PartReader] = {}
        self._given: Counter[str] = Counter()
        """This counts the records of each source that have been handed to the driver."""

    @property
    def progress(self) -> tuple[float | None, int]:
        """Returns the share that is done, which is None for a pipe, and the number of records read.

        Files that are sorted are read before the engines have any record, so both figures start again after that.
        """
        records = self._given.total() or self._summary.records
        if any(reader.done is None for reader in self._readers.values()):
            return None, records
        if self._given and self._given.keys() <= self._orders.keys():
            return records / sum(order.records for order in self._orders.values()), records
        done = 0.0
        for name, reader in self._readers.items():
            if reader.ended and self._given and name in self._orders:
                done += reader.size * self._given[name] / (self._orders[name].records or 1)
            else:
                done += reader.done or 0
        return done / (sum(reader.size for reader in self._readers.values()) or 1), records

    def run(
        self, idle_until: int = NO_WATERMARK, watch: _Watch | None = None, only: Mapping[str, set[Key]] | None = None
    ) -> Iterator[list[Outputs]]:
        """Yields each plan's outputs after every turn. `watch` is called with the records as they are decoded.

        With `idle_until`, the watermarks go on to that time after the last record. If `only` has keys for a sorted
        source, its records of other keys may be left out.
        """
        plans = [engine.plan for engine in self.engines]
        only_held = {name for name in self._tables if not any(engine.reads(name) for engine in self.engines)}
        sources = [source for source in plans[0].sources if source.name in self._files.paths.keys() - only_held]
        # The firings of several origins come in order of time either by being merged, or by turns of a few records.
        origins = list(map(rule_origins, plans))
        merges = all(source.name in self._orders for source in sources)
        orders = {n: FiringOrder(plan) for n, plan in enumerate(plans) if merges and len(origins[n]) > 1}
        in_step = not merges and any(len(some) > 1 for some in origins)
        # Rules behind a shuffle fire at the end of a turn.
        short_turns = in_step and any(some - plans[0].streams.keys() for some in origins)
        inputs = {s: BatchInput(s.name, self._in_order(s, watch, (only or {}).get(s.name)), in_step) for s in sources}
        partition = Partition(self.engines, list(inputs.values()))
        for _ in Driver([partition], records=0 if short_turns else MOST_AT_ONCE, idle_until=idle_until).run():
            outputs = partition.take_outputs()
            for n, order in orders.items():
                reached = (input.reached - source.reorder for source, input in inputs.items() if not input.ended)
                outputs[n].firings = order.release(outputs[n].firings, min(reached, default=END_OF_TIME))
            yield outputs
        self._summary.require_a_good_record()

    def _in_order(
        self, source: Source, watch: _Watch | None, keys: Collection[Key] | None
    ) -> Iterator[Batch | Tombstone]:
        order = self._orders.get(source.name)
        retires, files = any(engine.plan.retires_keys for engine in self.engines), self._files.paths[source.name]
        if order is None:
            waiting = deque[Tombstone]()
            found = in_file_order(self._batches(source, files, watch, waiting if retires else None), waiting)
        else:
            batches = order.sort(self._batches(source, files, watch, order.tombstones))
            found = in_time_order(batches, order.tombstones if retires else ())
        for batch in found:
            if isinstance(batch, Tombstone):
                yield batch
                continue
            self._given[source.name] += len(batch.keys)
            yield batch if order is None or keys is None else _of_keys(batch, keys)

    def _batches(
        self, source: Source, files: Input, watch: _Watch | None, tombstones: deque[Tombstone] | None
    ) -> Iterator[Batch]:
        reader = PartReader(files, source, self._summary, tombstones)
        if table := self._tables.get(source.name):
            decoded = Decoded([list(column) for column in zip(*table.rows, strict=True)])
            blocks = iter([(str(files), Rows(decoded, range(len(table.rows)), ()))])
        else:
            self._readers[source.name], blocks = reader, iter(reader)
        counts: Counter[Key] = Counter()
        for path, rows in blocks:
            positions = reader.positions(rows)
            batch = from_file(source, rows.decoded, rows.times or counts, time.time_ns() // 1000, positions)
            for record in bad_records(rows, path):
                self._summary.bad_record(f"{record.file}:{record.line}", record.reason)
                if self._keep_bad:
                    self._keep_bad(replace(record, raw=b"") if source.has_secrets else record)
            self._summary.records += len(rows.lines)
            if batch.keys:
                if watch:
                    watch(batch)
                yield batch


def _of_keys(batch: Batch, keys: Collection[Key]) -> Batch:
    """Returns the records of these keys, and the last record too, so that the watermark goes as far as it would."""
    from tocsin.files.inputs.arrow_columns import positions_of

    kept = np.append(positions_of(keys, batch.keys[:-1]), len(batch.keys) - 1)
    times, columns = taken(batch.times, kept), [taken(column, kept) for column in batch.columns]
    deletes = taken(batch.deletes, kept) if batch.deletes else ()
    return Batch(taken(batch.keys, kept), times, times, columns, (), batch.positions.taken(kept), deletes)
