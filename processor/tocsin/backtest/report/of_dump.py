"""This module makes the content of a dump's page."""

from operator import itemgetter
from typing import Any

from tocsin.backtest.report.charts import details, shorten
from tocsin.backtest.report.traces import Trace
from tocsin.backtest.wording import as_json, counted, spell_key
from tocsin.common.errors import UsageError
from tocsin.plugin import MILLISECOND, Capture, Type, format_time

_MOST_PANELS, _MOST_ITEMS, _BUCKETS = 16, 6, 900


def dump_report(dump: Capture, name: str) -> dict[str, Any]:
    """Returns the JSON that `report.js` draws, with a panel for each numeric or boolean field. Raises UsageError."""
    firing, records = dump.firing, sorted(dump.records, key=itemgetter(0))
    drawable = [(n, f) for n, f in enumerate(dump.fields, start=2) if f.type.is_number or f.type is Type.BOOLEAN]
    if not records or not drawable:
        raise UsageError(f"the dump has no {'field of numbers' if records else 'records'} to draw")
    times, focus = [record[0] for record in records], firing.time
    span = f"{format_time(times[0])} to {format_time(times[-1])}"
    # Records of one millisecond would be drawn as one, so then each stands at its number.
    if by_index := len({time // MILLISECOND for time in times}) < len(times):
        records.sort(key=itemgetter(1))
        times = [record[1] * MILLISECOND for record in records]
        nearest = max((record[1] for record in records if record[0] <= firing.time), default=records[0][1])
        focus = (firing.index if dump.stream == firing.stream else nearest) * MILLISECOND
    start, end = times[0], max(times[-1], times[0] + MILLISECOND)
    panels = []
    for place, field in drawable[:_MOST_PANELS]:
        rows = [record[place][:_MOST_ITEMS] if field.length else [record[place]] for record in records]
        columns = [[_number(value, field.type) for value in column] for column in zip(*rows, strict=True)]
        trace = Trace(start, end, _BUCKETS)
        trace.add(times, columns)
        names = [f"{field.name}[{n}]" for n in range(len(columns))] if field.length else [field.name]
        truth = field.type is Type.BOOLEAN
        lines = [{"name": text, "truth": truth, "points": trace.points(n)} for n, text in enumerate(names)]
        panels.append({"limits": [], "lines": lines})
    chart = {
        "kind": "firing",
        "rule": firing.rule,
        "key": shorten(spell_key(firing.key)),
        "time": format_time(firing.time),
        "by_index": by_index,
        "focus": focus / MILLISECOND,
        "start": start / MILLISECOND,
        "end": end / MILLISECOND,
        "panels": panels,
        "details": details(firing),
    }
    notes = [] if dump.complete else ["the dump is incomplete: its last records had not come when it was written"]
    notes += [f"the first {_MOST_PANELS} fields are drawn"] if len(drawable) > _MOST_PANELS else []
    facts = [f"{counted(len(records), 'record')} of {dump.stream}", span]
    return {"kind": "Dump", "title": name, "facts": facts, "notes": notes, "charts": [chart]}


def _number(value: Any, type: Type) -> float | None:
    return None if value is None else float(as_json(value, type))
