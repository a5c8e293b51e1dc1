"""Reads version 1 of a flow's state, which has a record for each key, and further ones for chunks of its logs."""

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.state.blocks import ABOUT, ENTRIES, FIRST, KeyState
from tocsin.engine.state.records import Chunks, SavedTask
from tocsin.language.model.expressions import Total, Window
from tocsin.plugin import Field, Fold, Type
from tocsin.schemas.msgpack import unpack

_TIMED_SINCE = ("FIRST", "LAST")
_NEXT_COLUMN, _FILLING = 0xFF, 0x100
OldLog = tuple[int, list[Any], list[Any]]
"""Its first position, its stamps and its items."""


class OldKey:
    def __init__(self, state_columns: KeyState, saved: SavedTask, key: Key) -> None:
        self.state_columns, self._saved, self._key = state_columns, saved, key

    def chunks(self, name: str) -> Chunks:
        return self._saved.chunks_of(self._key, name)

    def log(self, name: str) -> OldLog:
        (first, tail_start, tail), chunks = self.state_columns[name][:3], self.chunks(name)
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
        """Gives how many records a window of records has seen, and the stamp and the item of each value in it."""
        if ring := self.state_columns.get(f"ring:{window.fingerprint}"):
            values = _ring_values(*ring)
            stamps = [stamp for stamp, value in enumerate(values, start=1) if value is not None]
            return len(values), stamps, [values[stamp - 1] for stamp in stamps]
        if (name := f"window:{window.fingerprint}") not in self.state_columns:
            return None
        _, stamps, items = self.log(name)
        items = list(zip(stamps, items, strict=True)) if window.name in _TIMED_SINCE else items
        return self.state_columns.get(f"filled:{window.fingerprint}", 0), stamps, items


def upgraded(state_columns: KeyState, saved: SavedTask, key: Key, plan_columns: Mapping[str, object]) -> KeyState:
    """Gives a key's cells in today's form.

    A cell that can be read only by what knows the plan has a method `upgraded`, which takes the `OldKey`.
    """
    old, found = OldKey(state_columns, saved, key), KeyState()
    for name, value in state_columns.items():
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
    for name in (name for name in state_columns if name.startswith("history:") and name not in found):
        found[name] = history(old, name)
    return found


def saved_log(first: int, columns: Mapping[str, Sequence[Any]], **fields: Any) -> dict[str, Any]:
    return {FIRST: first, ENTRIES: dict(columns), **fields}


def history(
    old: OldKey, name: str, wanted: Sequence[tuple[str, Sequence[Field], bool]] | None = None
) -> dict[str, Any]:
    """`wanted` has each column's id, its fields, and whether it is a run of them. By default each field is one."""
    (first, stamps, records), described = old.log(name), old.state_columns[name][3]
    fields = fields_of(described)
    columns = {"stamp": stamps, "time": [record[0] for record in records], "index": [record[1] for record in records]}
    wanted = [(f"{n}:", [field], False) for n, field in enumerate(fields)] if wanted is None else wanted
    columns |= by_column([record[2:] for record in records], fields, wanted)
    return saved_log(first, columns) | {ABOUT: [(f"{n}:", *each, None) for n, each in enumerate(described)]}


def fields_of(described: Sequence[Any]) -> list[Field]:
    return [Field(name, Type[type], length, size) for name, type, length, size in described]


def by_column(
    records: Sequence[Sequence[Any]], fields: Sequence[Field], wanted: Sequence[tuple[str, Sequence[Field], bool]]
) -> dict[str, list[Any]]:
    """Takes records that have these fields, and gives the wanted columns of them."""
    places = {(field.name, field.type.widest, field.length): n for n, field in enumerate(fields)}
    columns = {}
    for id, own, is_run in wanted:
        moves = [(places.get((field.name, field.type.widest, field.length)), field.null) for field in own]
        rows = [[null if place is None else record[place] for place, null in moves] for record in records]
        columns[id] = rows if is_run else [row[0] for row in rows]
    return columns


def summary_of(total: Total, start: int, summary: Any) -> Any:
    """Gives today's partial result for a period's total that has had values."""
    fold = total.aggregate
    if total.name in _TIMED_SINCE:
        return start, summary
    if total.name == "STDDEV":
        return *summary, 0
    if not isinstance(fold, Fold) or not fold.compiled or total.name not in ("SUM", "SUMC", "AVG", "COUNT"):
        return summary
    return fold.lift(summary) if total.name == "COUNT" or isinstance(summary, int) else (summary, 0.0, math.nan)  # type: ignore[misc]


def _ring_values(state: int, data: bytes) -> list[float | None]:
    """The oldest comes first. Cell 0 had a running sum, and from the next cell on, each had the sum up to the end."""
    state_columns, next_column = [*array("d", data), 0.0], state & _NEXT_COLUMN
    values = [
        None
        if state & _FILLING << n
        else state_columns[n]
        if n < next_column
        else state_columns[n] - state_columns[n + 1]
        for n in range(1, len(state_columns) - 1)
    ]
    return values[: next_column - 1] if state & _FILLING else values[next_column - 1 :] + values[: next_column - 1]
