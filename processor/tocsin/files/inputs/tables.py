"""This module loads the files that are held whole: a TABLE, and a signal that serves as another's coefficients."""

import logging
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import Batch, from_file
from tocsin.engine.inputs.tidying import refuse_unreadable
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.files.inputs.parts.file_set import Input
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.files.inputs.rows import Tombstone
from tocsin.files.inputs.tombstones import in_file_order
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source

log = logging.getLogger(__name__)

MOST_VALUES = 10_000_000


@dataclass(frozen=True)
class Files:
    """This says which of a plan's sources are read from files."""

    paths: Mapping[str, Input]
    """The paths are by source. A source that isn't here comes from its topic."""
    given: Collection[str] = ()
    """These sources have a path from the user, and not the plan's own."""


class Held(NamedTuple):
    """This has the coefficients and the lookup tables that a process holds in memory."""

    signals: Mapping[str, Table]
    lookups: Mapping[str, LookupTable]


def load_tables(plan: Plan, files: Files) -> dict[str, Table]:
    """Loads the signals that are held whole as coefficients. Raises UsageError."""
    live = bool(files.given) or any(source.name not in files.paths for source in plan.sources)
    tables = {}
    for source in (source for source in plan.sources if source.can_repeat):
        stages = [stage for stage in plan.stages if source in stage.sources]
        stands_beside = live and source.name not in files.given
        if stands_beside or any(stage.key_types for stage in stages):
            tables[source.name] = _load(source, files.paths[source.name], stands_beside and not source.oneshot)
    return tables


def load_lookups(plan: Plan, paths: Mapping[str, Input]) -> dict[str, LookupTable]:
    """Loads the TABLEs; one with no path is left empty.

    A bad line raises UsageError, since a missing row would quietly switch rules off.
    """
    lookups = {name: LookupTable(table) for name, table in plan.tables.items()}
    for name, lookup in ((name, lookup) for name, lookup in lookups.items() if name in paths):
        summary, tombstones = Summary(logs=False), deque[Tombstone]()
        reader = PartReader(paths[name], lookup.table, summary, tombstones)
        for found in in_file_order(_table_batches(reader, lookup.table), tombstones):
            if isinstance(found, Tombstone):
                lookup.put(found.key, None)
                continue
            for key, row in zip(found.keys, found.rows(), strict=True):
                lookup.put(key if lookup.table.keys else len(lookup.rows), row)
        if not lookup.rows:  # A failed export may leave only a header.
            log.warning("the table %s has no rows, so no LOOKUP will find one", name)
        for warning in summary.warnings:  # A misspelt column would be NULL, which a COALESCE hides.
            log.warning("%s", warning)
    return lookups


def _table_batches(reader: PartReader, table: Source) -> Iterator[Batch]:
    for part, rows in reader:
        batch = from_file(table, rows.decoded, [0] * len(rows.lines), 0, reader.positions(rows))
        for n, reason in sorted(rows.decoded.refused.items()):
            raise UsageError(f"{part}:{rows.lines[n]}: {reason}")
        yield batch


def _load(source: Source, path: Input, repeats: bool) -> Table:
    """Loads a signal. A bad line or value is fatal: one NULL among the coefficients would make every result NULL."""
    records: list[tuple[object, ...]] = []
    width = sum(column.width for column in source.columns)
    for part, rows in PartReader(path, source):
        refuse_unreadable(rows.decoded, [field.name for field in source.fields])
        for n, reason in sorted(rows.decoded.refused.items()):
            raise UsageError(f"{part}:{rows.lines[n]}: {reason}")
        records += zip(*rows.decoded.columns, strict=True)
        if len(records) * width > MOST_VALUES:
            given = argument("--input", "FILE", source.name)
            raise UsageError(f"{path} has over {MOST_VALUES:,} values to hold: give it as {given}")
    if not records:
        raise UsageError(f"{path} has no records for {source.name}")
    return Table(records, repeats)
