"""This module reads version 1 of a task's state, which has a record for each key, and more for chunks of its logs."""

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.state.blocks import ABOUT, ENTRIES, FIRST, KeyState
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.records import SavedTask, body_of
from tocsin.language.model.expressions import Total, Window
from tocsin.plugin import Field, Fold, Type
from tocsin.schemas.msgpack import unpack

_TIMED_SINCE = ("FIRST", "LAST")
_NEXT_PLACE, _FILLING = 0xFF, 0x100
_Wanted = Sequence[tuple[str, Sequence[Field], bool]]
"""This has each column's id, its fields, and whether it is a run of them."""


class OldKey:
    """This reads one key's state in version 1."""

    def __init__(self, key_state: KeyState, saved: SavedTask, key: Key) -> None:
        self.key_state, self._chunks = key_state, saved.chunks.get(key, {})

    def chunks(self, name: str) -> dict[int, Any]:
        """Returns the sealed parts of one log, by the position of their first entry."""
        return {start: body_of(value) for start, value in self._chunks.get(name, {}).items()}

    def log(self, name: str) -> tuple[int, list[Any], list[Any]]:
        """Returns a log's first position, its stamps and its items."""
        first, tail_start, tail = self.key_state[name][:3]
        chunks = self.chunks(name)
        stamps, items = [], []
        for some_stamps, some_items in (*(chunks[start] for start in sorted(chunks)), tail):
            if isinstance(some_stamps, bytes):
                some_stamps, is_history = array("q", some_stamps), name.startswith("history:")
                header = b"\xdd" + len(some_stamps).to_bytes(4)
                some_items = unpack(header + some_items) if is_history else array("d", some_items)
            stamps += some_stamps
            items += some_items
        gone = first - min(chunks, default=tail_start)
        return first, stamps[gone:], items[gone:]

    def window(self, window: Window) -> tuple[int, list[int], list[Any]] | None:
        """Returns how many records a window of records has seen, and the stamp and the item of each value in it."""
        if ring := self.key_state.get(f"ring:{window.fingerprint}"):
            values = _ring_values(*ring)
            stamps = [stamp for stamp, value in enumerate(values, start=1) if value is not None]
            return len(values), stamps, [values[stamp - 1] for stamp in stamps]
        if (name := f"window:{window.fingerprint}") not in self.key_state:
            return None
        _, stamps, items = self.log(name)
        items = list(zip(stamps, items, strict=True)) if window.name in _TIMED_SINCE else items
        return self.key_state.get(f"filled:{window.fingerprint}", 0), stamps, items


def upgraded(key_state: KeyState, saved: SavedTask, key: Key, plan_columns: Mapping[str, object]) -> KeyState:
    """Returns a key's state in today's form.

    Where that takes knowledge of the plan, the state column has a method `upgraded`, which gets the `OldKey`.
    """
    old, found = OldKey(key_state, saved, key), KeyState()
    for name, value in key_state.items():
        match name.partition(":")[0]:
            case "latest" | "count" | "cursor":
                found[name] = {"value": value}
            case "seen" | "variable":
                found[name] = {"value": value[0]}
            case "entry":
                found[name] = {"time": value[0], "seen": value[1], **value[2]}
            case "partner":
                found[name] = {"present": 1, **value}
            case "members":
                found[name] = [(place, *entry) for place, entry in sorted(old.chunks(name).items())]
            case "history" | "waiting" | "buffer" | "window" | "filled" | "ring" | "periods":
                pass
            case _:
                found[name] = value
    for column in plan_columns.values():
        found |= column.upgraded(old) if hasattr(column, "upgraded") else {}
    # The open dumps of a stream that the plan has lost still need its history.
    for name in (name for name in key_state if name.startswith("history:") and name not in found):
        found[name] = history(old, name)
    return found


def saved_log(first: int, columns: Mapping[str, Sequence[Any]], **fields: Any) -> dict[str, Any]:
    """Returns one key's saved value for a column with entries, in today's form."""
    return {FIRST: first, ENTRIES: dict(columns), **fields}


def item_columns(items: list[Any], fields: Sequence[StateField]) -> dict[str, list[Any]]:
    """Returns a column for each field of an old log's items. An item with one field is a bare value."""
    if len(fields) == 1:
        return {fields[0].id: items}
    return {field.id: [item[n] for item in items] for n, field in enumerate(fields)}


def history(old: OldKey, name: str, wanted: _Wanted | None = None) -> dict[str, Any]:
    """Returns a stream's history in today's form. Unless `wanted` says otherwise, each field becomes a column."""
    (first, stamps, records), described = old.log(name), old.key_state[name][3]
    fields = fields_of(described)
    columns = {"stamp": stamps, "time": [record[0] for record in records], "index": [record[1] for record in records]}
    wanted = [(f"{n}:", [field], False) for n, field in enumerate(fields)] if wanted is None else wanted
    columns |= by_column([record[2:] for record in records], fields, wanted)
    return saved_log(first, columns) | {ABOUT: [(f"{n}:", *each, None) for n, each in enumerate(described)]}


def fields_of(described: Sequence[Any]) -> list[Field]:
    return [Field(name, Type[type], length, size) for name, type, length, size in described]


def by_column(records: Sequence[Sequence[Any]], fields: Sequence[Field], wanted: _Wanted) -> dict[str, list[Any]]:
    """Returns the wanted columns of records that have these fields."""
    places = {(field.name, field.type.widest, field.length): n for n, field in enumerate(fields)}
    columns = {}
    for id, own, is_run in wanted:
        moves = [(places.get((field.name, field.type.widest, field.length)), field.null) for field in own]
        rows = [[null if place is None else record[place] for place, null in moves] for record in records]
        columns[id] = rows if is_run else [row[0] for row in rows]
    return columns


def summary_of(total: Total, start: int, summary: Any) -> Any:
    """Returns today's partial result for a tumbling window's total that has had values."""
    fold = total.aggregate
    if total.name in _TIMED_SINCE:
        return start, summary
    if total.name == "STDDEV":
        return *summary, 0
    if not isinstance(fold, Fold) or not fold.compiled or total.name not in ("SUM", "SUMC", "AVG", "COUNT"):
        return summary
    return fold.lift(summary) if total.name == "COUNT" or isinstance(summary, int) else (summary, 0.0, math.nan)  # type: ignore[misc]


def _ring_values(state: int, data: bytes) -> list[float | None]:
    """Returns a ring's values, oldest first.

    Place 0 had a running sum. From the next place to be written on, each had the sum from there to the end.
    """
    floats, next_place = [*array("d", data), 0.0], state & _NEXT_PLACE
    numbers = [floats[n] if n < next_place else floats[n] - floats[n + 1] for n in range(1, len(floats) - 1)]
    values = [None if state & _FILLING << n else number for n, number in enumerate(numbers, start=1)]
    return values[: next_place - 1] if state & _FILLING else values[next_place - 1 :] + values[: next_place - 1]
