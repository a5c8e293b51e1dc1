"""This module makes the content of a dump's page, which the console shows too."""

from typing import Any

from tocsin.backtest.report.dump_charts import Computed, draw_dump
from tocsin.backtest.report.dump_records import list_records
from tocsin.backtest.wording import counted, spell_key, spell_length
from tocsin.files.dumps.container import condition_in
from tocsin.files.dumps.firing_place import FiringPlace, place_of_firing
from tocsin.files.dumps.spelling import speller
from tocsin.plugin import Capture, format_time, show

_MOST_CHARACTERS = 32_000_000
_INCOMPLETE = "The dump is incomplete: its last records had not come when it was written, or its first were not kept."


def dump_report(dump: Capture, name: str) -> dict[str, Any]:
    """Returns the JSON that `report.js` draws."""
    firing, view = dump.firing, dump_view(dump)
    title = " · ".join(filter(None, [firing.rule, spell_key(firing.key)]))
    page = {"kind": "Dump", "title": title, "facts": view["facts"], "notes": [], "charts": []}
    return page | {"dump": view | {"file": name}}


def dump_view(
    dump: Capture, computed: Computed | None = None, most_characters: int = _MOST_CHARACTERS
) -> dict[str, Any]:
    """Returns the JSON that `records.js` draws. Its table has the records nearest the firing, as far as they fit."""
    firing, place, condition = dump.firing, place_of_firing(dump), condition_in(dump)
    lead, others, remarks = draw_dump(dump, place, condition, computed or {})
    times = [record[0] for record in dump.records]
    span = [f"{format_time(min(times))} to {format_time(max(times))}"] if times else []
    notes = {
        _INCOMPLETE: not dump.complete,
        "An earlier release wrote this dump, so it doesn't say what the rule's condition was.": not dump.condition,
        "The firing is placed by its time alone, since the dump doesn't name its record.": place.is_guess and times,
        "The firing's values were shortened to fit a Kafka message.": firing.cut,
    }
    return {
        "facts": [f"{counted(len(times), 'record')} of {dump.stream}", *span],
        "notes": [note for note, applies in notes.items() if applies],
        "fired": f"{firing.rule} fired at {format_time(firing.time)}{_occasion(dump, place)}",
        "message": firing.annotations.get("message"),
        "condition": condition.text,
        "details": _details(dump, place),
        "lead": lead,
        "others": others,
        "remarks": remarks,
        "records": list_records(dump, place, condition, most_characters),
    }


def _details(dump: Capture, place: FiringPlace) -> list[tuple[str, str | None]]:
    """Returns the firing's annotations and fields as text. The dump's own record is exact, where JSON may not be."""
    firing = dump.firing
    fields = {name: None if value is None else show(value) for name, value in firing.record.items()}
    if place.is_record and dump.stream == firing.stream:
        own = zip(dump.fields, dump.records[place.before][2:], strict=True)
        fields |= {field.name: speller(field)(value) for field, value in own if value is not None}
    return [*(pair for pair in firing.annotations.items() if pair[0] not in ("dump", "message")), *fields.items()]


def _occasion(dump: Capture, place: FiringPlace) -> str:
    if place.is_record:
        return f", at record {dump.records[place.before][1]}"
    if place.silence:
        return f", after {spell_length(place.silence)} with no record"
    if not dump.records:
        return ""
    return ", after the dump's last record" if place.before else ", before the dump's first record"
