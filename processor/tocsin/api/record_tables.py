"""This module lays out what a plan made as tables: its firings, dumps and streams, and the records that it refused."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.api.arrays import TEXT_MAP, TIME, Array, Columns, array_of, free_name, joined, stacked, values_at
from tocsin.backtest.history import Period
from tocsin.columns import Column, as_list
from tocsin.engine.outputs import Outputs
from tocsin.language.model.masks import shown_field, shown_fields, shown_value
from tocsin.language.model.plan import Plan
from tocsin.language.model.streams import Stream
from tocsin.plugin import Capture, Field, Firing, Type

_TEXT, _WHOLE = pa.string(), pa.int64()


def firings_table(plan: Plan, firings: Sequence[Firing], severities: Sequence[str | None]) -> Columns:
    """Returns a row for each firing, with the key's fields and the record's of every stream that has a rule."""

    def column(type: Any, name: str) -> Array:
        return pa.array([getattr(firing, name) for firing in firings], type)

    first = {name: column(TIME if name == "time" else _TEXT, name) for name in ("id", "rule", "status", "time")}
    last = {"severity": pa.array(severities, _TEXT)}
    last |= {name: column(_TEXT, name) for name in ("reason", "episode", "stream")}
    last |= {"index": column(_WHOLE, "index"), "annotations": column(TEXT_MAP, "annotations")}
    streams = [rule.stream for rule in plan.rules if rule.is_listed]
    records = [firing.record | firing.digits if firing.digits else firing.record for firing in firings]
    by_name = {stream.name: stream for stream in streams}
    owners = [by_name[firing.stream] for firing in firings]
    middle = field_columns(streams, [*first, *last], owners, [firing.key for firing in firings], records)
    return first | middle | last


def field_columns(
    streams: Iterable[Stream],
    own: Collection[str],
    owners: Sequence[Stream],
    keys: Sequence[Mapping[str, Any]],
    records: Sequence[Mapping[str, Any]] | None = None,
) -> Columns:
    """Returns a column for each key field of the streams, and with `records` for each other field.

    Each row has its stream in `owners`, and its values as JSON. `own` are the names of the table's own columns.
    """
    places: dict[Stream, list[int]] = {stream: [] for stream in streams}
    for place, stream in enumerate(owners):
        places.setdefault(stream, []).append(place)
    layout, parts = _Layout(places, own), []
    for stream, rows in places.items():
        part = _json_columns(layout.keys(stream), [keys[place] for place in rows])
        if records is not None:
            part |= _json_columns(layout.fields(stream), [records[place] for place in rows])
        parts.append(part)
    order = pc.sort_indices(pa.array([place for rows in places.values() for place in rows], _WHOLE))
    columns = stacked(parts, list(map(len, places.values())))
    return {name: columns[name].take(order) for name in layout.in_order(columns)}


def dumps_table(plan: Plan, dumps: Mapping[str, Capture]) -> Columns:
    """Returns a row for each record of each dump. A dump with no records has one row, with NULLs for them."""
    types = {"dump": _TEXT, "rule": _TEXT, "firing": _TEXT, "firing_time": TIME, "complete": pa.bool_()}
    own = {name: pa.array([], type) for name, type in (types | {"time": TIME, "index": _WHOLE}).items()}
    dumped = ((rule, step.dumped) for rule in plan.rules for step in rule.steps)
    streams = {(rule.stream.name, rule.name, stream.title): stream for rule, stream in dumped if stream}
    layout = _Layout(streams.values(), own)
    parts = [own | _json_columns(layout.keys(stream) | layout.fields(stream), []) for stream in streams.values()]
    for path, capture in dumps.items():
        firing, rows = capture.firing, capture.records or [[None] * (2 + len(capture.fields))]
        stream = streams[firing.stream, firing.rule, capture.stream]
        same = path, firing.rule, firing.id, firing.time, capture.complete
        part = {name: pa.repeat(pa.scalar(v, types[name]), len(rows)) for name, v in zip(types, same, strict=True)}
        part |= {"time": pa.array(values_at(0, rows), TIME), "index": pa.array(values_at(1, rows), _WHOLE)}
        part |= _json_columns(layout.keys(stream), [firing.key] * len(rows))
        values = {field.name: array_of(field, values_at(n, rows)) for n, field in enumerate(capture.fields, 2)}
        parts.append(part | {name: values[f.name] for name, f in layout.fields(stream).items() if f.name in values})
    columns = stacked([own, *parts], [0, *(len(part["time"]) for part in parts)])
    return {name: columns[name] for name in (*own, *layout.in_order(columns))}


def refused_table(letters: Sequence[Mapping[str, Any]]) -> Columns:
    """Returns a row for each dead letter, as `Backtest.run` hands them out."""

    def where(letter: Mapping[str, Any]) -> str:
        if "topic" in letter:
            return "{topic} partition {partition} offset {offset}".format_map(letter)
        return "{file}:{line}".format_map(letter) if "file" in letter else "{stream} at {time}".format_map(letter)

    def record(letter: Mapping[str, Any]) -> str:
        return str(letter["raw"]) if "raw" in letter else msgspec.json.encode(letter["key"] | letter["record"]).decode()

    spell: dict[str, Callable[[Any], str]] = {"where": where, "reason": itemgetter("reason"), "record": record}
    return {name: pa.array(list(map(each, letters)), _TEXT) for name, each in spell.items()}


class StreamColumns:
    """This gathers one stream's records in a period, from the blocks of a tap `InColumns`."""

    def __init__(self, plan: Plan, stream: Stream, period: Period) -> None:
        self._stream, self._masker, self._period = stream, plan.masker, period
        self._time = free_name("time", "_", stream.readable, ())
        self._parts = [self._columns([[]] * (2 + len(stream.columns)))]

    def add(self, outputs: Outputs) -> None:
        for part in map(self._columns, outputs.blocks.get(self._stream.name, ())):
            if self._period != Period():
                times = part[self._time].cast(_WHOLE)
                within = pc.and_(pc.greater_equal(times, self._period.start), pc.less(times, self._period.end))
                part = {name: column.filter(within) for name, column in part.items()}
            self._parts.append(part)

    def joined(self) -> Columns:
        return {name: joined([part[name] for part in self._parts]) for name in self._parts[0]}

    def _columns(self, block: Sequence[Column]) -> Columns:
        stream, (times, keys, *own) = self._stream, block
        columns = {self._time: array_of(Field("", Type.TIMESTAMP), times)}
        for place, (name, key) in enumerate(stream.keys.items()):
            values = values_at(place, keys) if len(stream.keys) > 1 else keys
            columns[name] = self._array(Field(name, key.type), values, key.masked)
        for column, values in zip(stream.columns, own, strict=True):
            for place, field in enumerate(column.fields):
                if field.name not in stream.keys:
                    items = values if column.first is None else values_at(place, values)
                    columns[field.name] = self._array(field, items, column.value.masked)
        return columns

    def _array(self, field: Field, values: Column, is_masked: bool) -> Array:
        if not is_masked:
            return array_of(field, values)
        hide = partial(self._masker.hide, field)
        is_hashable = not (field.length or field.type.is_collection or field.json_spelling)
        return array_of(shown_field(field), list(map(cache(hide) if is_hashable else hide, as_list(values))))


class _Layout:
    """This names the columns for the fields of some streams, in a table that has its `own` columns too."""

    def __init__(self, streams: Iterable[Stream], own: Collection[str]) -> None:
        self._streams, self._own = list(streams), own
        self._used = {name for stream in self._streams for name in stream.readable}

    def keys(self, stream: Stream) -> dict[str, Field]:
        fields = (Field(name, shown_value(value).type) for name, value in stream.keys.items())
        return {free_name(field.name, "key_", self._own, self._used): field for field in fields}

    def fields(self, stream: Stream) -> dict[str, Field]:
        """Returns the record's fields, without those that only repeat a key field."""
        fields = (field for field in shown_fields(stream) if field.name not in stream.keys)
        return {free_name(field.name, "record_", self._own, self._used): field for field in fields}

    def in_order(self, names: Collection[str]) -> list[str]:
        """Returns those of the names that are fields', with the keys first."""
        every = (name for part in (self.keys, self.fields) for stream in self._streams for name in part(stream))
        return [name for name in dict.fromkeys(every) if name in names]


def _json_columns(fields: Mapping[str, Field], objects: Sequence[Mapping[str, Any]]) -> Columns:
    return {name: array_of(f, [each.get(f.name) for each in objects], is_json=True) for name, f in fields.items()}
