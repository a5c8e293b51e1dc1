"""This module reads the file of --incidents. It declares the file as a table, so any kind of input file will do."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import BufferedReader, BytesIO
from typing import Any

from tocsin.backtest.figures.incidents import NOT_ENDED, WHOLE_KEY, Incident, Incidents
from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.files.inputs.documents import loosely
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.opening import read_frame, read_rows
from tocsin.files.inputs.parts.file_set import FileSet, Input
from tocsin.files.inputs.rows import Rows
from tocsin.files.limits import held_whole
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.plugin import Path, did_you_mean, quote

log = logging.getLogger(__name__)

MOST_INCIDENTS = 100_000
_TIMES = ("start", "end")
_OWN_COLUMNS = (*_TIMES, "rule")


def read_incidents(given: Input, plans: Sequence[Plan], rules: Collection[str], zone: str | None = None) -> Incidents:
    """Reads the incidents for these plans' rules. `zone` is for times with no offset. Raises UsageError."""
    path, rows_of = str(given), _reader(given)  # It is read twice, first for its columns' names.

    def read(columns: Mapping[str, str], typed: bool) -> Iterator[Rows]:
        return rows_of(_table(plans, columns, (zone or _zone_of(plans)) if typed else None, typed))

    names: dict[str, None] = {}
    count = 0
    for rows in read({"start": "start"}, typed=False):
        if (count := count + len(rows.lines)) > MOST_INCIDENTS:
            raise UsageError(f"{path} has over {MOST_INCIDENTS:,} incidents")
        _require_sound(rows, path)
        names |= dict.fromkeys(name for payload in rows.payloads if rows.parse for name in rows.parse(payload))
    if not count:
        return Incidents([])
    key_fields = dict.fromkeys(name for plan in plans for rule in plan.rules for name in rule.stream.keys)
    columns = _columns(list(names), key_fields, path)
    unread = read(columns, typed=True)
    try:
        blocks = [_require_sound(rows, path) for rows in unread]
    except UsageError as error:  # The reader may advise a clause, and there is nowhere to write one.
        raise UsageError(f"{error} (incidents have no DECLARE, so save their times as 2025-03-01 12:00)") from None
    incidents = []
    for rows in blocks:
        for line, *values in zip(rows.lines, *rows.decoded.columns, strict=True):
            incidents.append(_incident(dict(zip(columns, values, strict=True)), rules, f"{path}:{line}"))
    return Incidents(incidents)


def _reader(given: Input) -> Callable[[Source], Iterator[Rows]]:
    """Returns a function that reads the incidents as a table, however often. They may come through a pipe."""
    if isinstance(given, Frame):
        return partial(read_frame, given)
    files = FileSet.of(given)
    [part, *others] = files.parts
    if others:
        raise UsageError(f"the incidents must be in one file, and {files} has {len(files.parts):,}")
    with part.tree.open(part.path, part.entry) as file:
        data = held_whole(iter(partial(file.read, 2**20), b""), str(files))
    return lambda table: read_rows(BufferedReader(BytesIO(data)), str(files), table)


def _zone_of(plans: Sequence[Plan]) -> str | None:
    """Returns the ZONE of the records' times, since whoever noted the incidents went by the same clocks."""
    sources = (source for plan in plans for source in plan.sources)
    zones = {source.declared[source.time_field].field.zone for source in sources if source.time_field is not None}
    if len(zones) > 1:
        raise UsageError(
            f"the plan's TIME fields differ in their ZONE: give {argument('--incidents-zone')}, such as UTC"
        )
    return next(iter(zones), None)


def _table(plans: Sequence[Plan], columns: Mapping[str, str], zone: str | None, typed: bool) -> Source:
    """Declares a table that reads each field from its column. Unless it is `typed`, all are read as text."""
    time = "TIMESTAMP" + (" ZONE '{}'".format(zone.replace("'", "''")) if zone else "")
    fields = ", ".join(f'"{name}" {time if typed and name in _TIMES else "STRING"}' for name in columns)
    try:
        [table] = check(f"DECLARE {fields} STREAM incidents TOPIC 'incidents'", plans[0].catalog).sources
    except PlanError:
        name = argument("--incidents-zone")
        raise UsageError(f"{name} takes a zone such as Europe/Berlin, and not {quote(str(zone))}") from None
    declared = (replace(d, field=replace(d.field, path=Path.of(columns[d.field.name]))) for d in table.declared)
    has_secrets = any(rule.stream.masked_keys for plan in plans for rule in plan.rules)
    return replace(table, declared=tuple(declared), is_table=True, has_secrets=has_secrets)


def _columns(names: Sequence[str], key_fields: Collection[str], path: str) -> dict[str, str]:
    """Returns the column of each field. Failing a better one, the first column is the key."""
    by_spelling = {loosely(name): name for name in reversed(names)}

    def found(wanted: Collection[str]) -> dict[str, str]:
        return {name: by_spelling[loosely(name)] for name in wanted if loosely(name) in by_spelling}

    own = found(_OWN_COLUMNS)
    if missing := next((name for name in _TIMES if name not in own), None):
        hint = did_you_mean(missing, names) or "it needs the header key,start,end"
        raise UsageError(f"{path} has no column {missing} ({hint})")
    keys = found([name for name in key_fields if loosely(name) not in _OWN_COLUMNS]) or found([WHOLE_KEY])
    if not keys and (first := next(filter(None, names))) not in own.values():
        keys = {WHOLE_KEY: first}
    if key_fields and not keys:
        log.warning("%s has no column %s, so each incident is of all keys", path, " or ".join([WHOLE_KEY, *key_fields]))
    return own | keys


def _require_sound(rows: Rows, path: str) -> Rows:
    for n, reason in sorted(rows.decoded.refused.items()):
        raise UsageError(f"{path}:{rows.lines[n]}: {reason}")
    return rows


def _incident(row: dict[str, Any], rules: Collection[str], place: str) -> Incident:
    start, end, rule = (row.pop(name, None) for name in _OWN_COLUMNS)
    if start is None:
        raise UsageError(f"{place}: the incident has no start: give it one, or delete the row")
    if end is not None and end < start:
        raise UsageError(f"{place}: the incident ends before it starts")
    if rule and rule not in rules:
        raise UsageError(f"{place}: there is no rule {quote(rule)}: {did_you_mean(rule, rules) or 'leave it empty'}")
    key = {name: text for name, text in row.items() if text}
    return Incident(key, start, NOT_ENDED if end is None else end, rule or "")
