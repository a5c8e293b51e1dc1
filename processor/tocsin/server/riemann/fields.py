"""This module sees an index's entries as events: it finds each field of an event among the index's columns."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tocsin.language.model.expressions import Expression, FunctionCall, constant
from tocsin.language.model.queries import Relation
from tocsin.language.model.sources import Source
from tocsin.plugin import SECOND, Field, Type, show, to_json
from tocsin.server.queries.relations import ENTRY_TIME
from tocsin.server.riemann.events import KEY, STANDARD, VERSION

_ATTRIBUTES = "attributes"
_NAMES_OF_METRIC = ("metric_f", "metric_d", "metric_sint64")
_LARGEST_FLOAT = 3.4028234663852886e38


class EventFields:
    """All expressions here read the relation's rows, which have pseudonyms in place of masked values."""

    def __init__(self, relation: Relation, sources: Sequence[Source]) -> None:
        named = (column for column in relation.stream.columns if column.name and column.first is None)
        columns: dict[str, Expression] = {str(column.name): column.value for column in named}
        entry_time = columns.pop(ENTRY_TIME) if ENTRY_TIME in relation.hidden else None
        masked = (
            each.field for source in sources for each in source.declared if each.field.name in source.masked_names
        )
        # A map of the whole payload has the real values of the fields that the plan masks.
        unlisted = {*columns, *STANDARD, VERSION, *(step for field in masked for step in field.location.steps)}
        self._map = None
        if _ATTRIBUTES in columns and columns[_ATTRIBUTES].type is Type.MAP:
            self._map = _call("ATTRIBUTES", Type.MAP, partial(_without, unlisted), columns.pop(_ATTRIBUTES))
        fitted = {name: _fitted(name, columns[name]) for name in STANDARD if name in columns}
        self._standard = {name: value for name, value in fitted.items() if value}
        self._attributes = {name: value for name, value in columns.items() if name not in self._standard}
        self.text_places = {
            self._standard.get(str(column.name)) or column.value: place
            for place, column in enumerate(relation.stream.columns)
            if column.first is None and column.value.type is Type.STRING and not column.value.length
        }
        """The place in a row of each field that is held as text."""
        if entry_time:
            self._standard.setdefault("time", _seconds(entry_time))

    def value(self, path: Sequence[str]) -> Expression | None:
        """Returns a field, or an entry of a map. It is None, which is nil, if the index has no such thing."""
        match path:
            case [name] if found := self._standard.get(name) or self._attributes.get(name):
                return found
            case [name] if name in _NAMES_OF_METRIC:
                return self._standard.get("metric")
            case [name]:
                return self._map and _entry(self._map, name)
            case ["attributes", name]:
                return self.value([name])
            case [name, key] if (found := self._attributes.get(name)) and found.type is Type.MAP:
                return _entry(found, key)
        return None

    def as_text(self, value: Expression) -> Expression | None:
        """Returns a value as a text to compare, if it is one. A client gets every attribute as text."""
        if value in self._attributes.values():
            return _text(value)
        return value if value.type is Type.STRING and not value.length else None

    @property
    def selected(self) -> dict[str, Expression]:
        """What a query selects from an entry, for `event_of`."""
        attributes = {f"@{name}": _text(value) for name, value in self._attributes.items()}
        return self._standard | attributes | ({_ATTRIBUTES: self._map} if self._map else {})


def event_of(row: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the fields of the `Event` message for an entry's `selected` values, each with its name."""
    event: dict[str, Any] = {}
    attributes = []
    for name, value in row:
        if value is None:
            continue
        if name[0] == "@":
            attributes.append({"key": name[1:], "value": value})
        elif name == _ATTRIBUTES:
            attributes += [{"key": key, "value": item} for key, item in value.items()]
        elif name == "time":
            event["time"], event["time_micros"] = int(value), round(value * SECOND)
        elif name == "metric":
            # A DOUBLE doesn't remember which of the three a client sent, and that client will look in the same one.
            event["metric_d"], event["metric_f"] = value, _in_32_bits(value)
            if value == int(value) and abs(value) < 2**63:
                event["metric_sint64"] = int(value)
        elif name == "ttl":
            event[name] = _in_32_bits(value)
        else:
            event[name] = [tag for tag in value if tag is not None] if name == "tags" else value
    event[_ATTRIBUTES] = attributes
    return event


def _fitted(name: str, column: Expression) -> Expression | None:
    """Returns a column as the standard field of its name, or None if it can't be that, and so is an attribute."""
    if name == "tags":
        return column if column.type is Type.STRING_LIST else None
    if name in ("metric", "ttl", "time"):
        number = as_number(column)
        return number and (_call("TIME", Type.DOUBLE, _within_time, number) if name == "time" else number)
    return _call("NAME", Type.STRING, lambda text: text or None, _text(column)) if name in KEY else _text(column)


def as_number(value: Expression) -> Expression | None:
    """Returns a value as a number to compare, if it is one. A time is its seconds since 1970."""
    if value.length or not (value.type.is_number or value.type is Type.TIMESTAMP):
        return None
    if value.type in (Type.DECIMAL, Type.RATIONAL):
        field = Field("", value.type)
        return _call("NUMBER", Type.DOUBLE, lambda exact: float(to_json([field], [exact])[""]), value)
    return _seconds(value) if value.type is Type.TIMESTAMP else value


def _seconds(time: Expression) -> Expression:
    return _call("SECONDS", Type.DOUBLE, lambda micros: micros / SECOND, time)


def _within_time(seconds: float) -> float | None:
    return float(seconds) if abs(seconds) * SECOND < 2**63 else None


def _text(value: Expression) -> Expression:
    if value.type is Type.STRING and not value.length:
        return value
    field = Field("", value.type, value.length)
    return _call("TEXT", Type.STRING, lambda held: show(to_json([field], [held])[""]), value)


def _entry(of: Expression, key: str) -> Expression:
    return _call("ENTRY", Type.STRING, dict.get, of, constant(key, Type.STRING))


def _without(names: Container[object], entries: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in entries.items() if name not in names and value is not None}


def _in_32_bits(number: float) -> float:
    return max(min(number, _LARGEST_FLOAT), -_LARGEST_FLOAT)


def _call(name: str, type: Type, code: Callable[..., Any], *operands: Expression) -> Expression:
    return FunctionCall(type, operands, f"EVENT {name}", code, takes_null=False)
