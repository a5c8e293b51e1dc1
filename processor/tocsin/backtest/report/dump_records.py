"""This module makes the table of a dump's records. Every value is exact text, or None for NULL."""

from typing import Any

from tocsin.files.dumps.firing_place import FiringPlace
from tocsin.files.dumps.spelling import speller
from tocsin.language.conditions import Condition
from tocsin.plugin import Capture, Type, format_time, to_json

_CHARACTERS_A_CELL = 4
"""JSON's quotes and commas take about this many."""


def list_records(dump: Capture, place: FiringPlace, condition: Condition, most_characters: int) -> dict[str, Any]:
    """Returns the table's JSON. A field that only repeats the key or the records' times gets no column of its own."""
    records, key = dump.records, dump.firing.key
    clocks, listed = [], []
    for n, field in enumerate(dump.fields, start=2):
        if field.type is Type.TIMESTAMP and all(record[n] == record[0] for record in records):
            clocks.append(field.name)
        elif not (field.name in key and _is_always(dump, n, key[field.name])):
            listed.append((n, field, speller(field)))
    has_offsets = any(offset is not None for _, offset in dump.coordinates)

    def row(number: int) -> list[str | None]:
        record, coordinates = records[number], dump.coordinates[number] if has_offsets else ()
        cells = [None if record[n] is None else spell(record[n]) for n, _, spell in listed]
        return [str(record[1]), format_time(record[0]), *cells, *(None if c is None else str(c) for c in coordinates)]

    earlier: list[list[str | None]] = []
    later: list[list[str | None]] = []
    # The table grows outward from the firing, on each side in turn.
    while most_characters > 0 and len(earlier) + len(later) < len(records):
        first, stop = place.before - len(earlier), place.before + len(later)
        is_later = stop < len(records) and (first == 0 or len(later) <= len(earlier))
        (later if is_later else earlier).append(cells := row(stop if is_later else first - 1))
        most_characters -= sum(map(len, filter(None, cells))) + _CHARACTERS_A_CELL * len(cells)
    columns = [
        {"name": "#", "figure": True},
        {"name": f"time ({', '.join(clocks)})" if clocks else "time"},
        *(
            {"name": f.name, "type": f.type_name, "figure": f.type.is_number and not f.length}
            | {"tested": f.name in condition.fields}
            for _, f, _ in listed
        ),
        *({"name": name, "figure": True} for name in ("partition", "offset") if has_offsets),
    ]
    rows = [*reversed(earlier), *later]
    return {"columns": columns, "rows": rows, "count": len(records), "before": len(earlier), "on_row": place.is_record}


def _is_always(dump: Capture, place: int, shown: Any) -> bool:
    """Returns whether a field has this JSON value in every record."""
    field, values = dump.fields[place - 2], [record[place] for record in dump.records]
    return not values or (values.count(values[0]) == len(values) and to_json([field], values[:1])[field.name] == shown)
