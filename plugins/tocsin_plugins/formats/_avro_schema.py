"""This module is Avro's general reader and its writer, both by way of fastavro."""

import json
import re
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any, cast

import fastavro

from tocsin.plugin import COUNTS, DAY, MILLISECOND, WIDE_DECIMALS, AvroGuard, Field, Type, format_time, with_read_types

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TYPES: dict[Type, Any] = {
    Type.BIGINT: "long",
    Type.DOUBLE: "double",
    Type.RATIONAL: "double",
    Type.DECIMAL: "string",  # Avro's own decimals have one scale for all, which would round.
    Type.BOOLEAN: "boolean",
    Type.STRING: "string",
    Type.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
}


class Schema:
    """A parsed Avro schema, which reads and writes one payload at a time."""

    def __init__(self, text: str | bytes, referenced: Sequence[str] = ()) -> None:
        """Parses the text, after the schemas that it refers to. Raises ValueError if it is no schema."""
        self.named: dict[str, Any] = {}
        try:
            for other in referenced:
                fastavro.parse_schema(with_read_types(json.loads(other)), self.named)
            # In a record, a union or a bare name keeps hold of the types that it refers to.
            holder = {"type": "record", "name": "_Message", "fields": [{"name": "value", "type": json.loads(text)}]}
            self._holder = fastavro.parse_schema(with_read_types(holder), self.named)
            self._guard = AvroGuard(self._holder, self.named)
        except Exception as error:  # On a bad schema, fastavro raises all kinds.
            raise ValueError(f"it is not an Avro schema: {_described(error)}") from None
        self.root: Any = cast(Any, self._holder)["fields"][0]["type"]

    def read(self, payload: bytes, start: int) -> Any:
        """Returns the value that begins at the byte `start`. Raises ValueError unless the payload fits exactly."""
        data = BytesIO(payload)
        data.seek(start)
        try:
            self._guard.check(payload, start)
            holder: Any = fastavro.schemaless_reader(data, self._holder, None)
        except Exception as error:  # On bad bytes, fastavro raises all kinds.
            raise ValueError(f"the payload doesn't fit its Avro schema: {_described(error)}") from None
        if left := len(payload) - data.tell():
            raise ValueError(f"the payload doesn't fit its Avro schema: {left:,} bytes are left over")
        return holder["value"]

    def writer(self, fields: Sequence[Field], frame: bytes, checked: bool) -> Callable[[Sequence[Any]], bytes]:
        """Returns the function that encodes a record after the frame. Both raise ValueError for what doesn't fit.

        With `checked`, each record is validated first, as it must be for a schema that wasn't made from these fields.
        """
        root = self.resolved(self.root)
        is_record = isinstance(root, dict) and root["type"] == "record"
        if not is_record and len(fields) != 1:
            raise ValueError("the schema must be a record")
        members = {m["name"]: m for m in root["fields"]} if is_record else {fields[0].name: {"type": root}}
        for name, member in members.items():
            if "default" not in member and all(field.name != name for field in fields):
                raise ValueError(f"the schema has a field {name} with no default, and the stream doesn't have it")
        written = [(n, field) for n, field in enumerate(fields) if field.name in members]
        parts = [(n, field.name, self._spelling(field, members[field.name]["type"])) for n, field in written]

        def write(record: Sequence[Any]) -> bytes:
            values = {name: spell(record[n]) if spell else record[n] for n, name, spell in parts}
            holder, data = {"value": values if is_record else values[fields[0].name]}, BytesIO()
            try:
                if checked:
                    fastavro.validate(holder, self._holder)
                fastavro.schemaless_writer(data, self._holder, holder)
            except Exception as error:
                raise ValueError(f"it doesn't fit the Avro schema: {' '.join(str(error).split())}") from None
            return frame + data.getvalue()

        return write

    def resolved(self, schema: Any) -> Any:
        """Returns the definition of a named type, and any other schema as it is."""
        return self.named.get(schema, schema) if isinstance(schema, str) else schema

    def _kinds(self, schema: Any) -> set[str]:
        match self.resolved(schema):
            case list(branches):
                return {kind for branch in branches for kind in self._kinds(branch)}
            case {"type": "array", "items": items}:
                return self._kinds(items)
            case {"logicalType": str(logical), "type": str(kind)}:
                return {logical, kind}
            case {"type": str(kind)} | str(kind):
                return {kind}
        return set()

    def _spelling(self, field: Field, schema: Any) -> Callable[[Any], Any] | None:
        """Returns the function that converts a field's value for the schema, or None if none is needed."""
        kinds, type = self._kinds(schema), field.type.item
        spell: Callable[[Any], Any]
        if type is Type.TIMESTAMP:
            spell = _time_spelling(kinds)
        elif type is Type.DECIMAL and "decimal" not in kinds:
            spell = "{:f}".format if "string" in kinds else float
        elif type is Type.DECIMAL:
            spell = WIDE_DECIMALS.normalize  # fastavro would refuse 0.300 at a scale of two.
        elif type is Type.RATIONAL:
            spell = _quotient
        else:
            return None
        if field.length or field.type.is_list:
            return lambda items: items and [None if item is None else spell(item) for item in items]
        return lambda value: None if value is None else spell(value)


def _described(error: Exception) -> str:
    """Returns an error's text as valid UTF-8. It may quote a schema, whose JSON can hold a lone surrogate."""
    if isinstance(error, EOFError):
        return "it ends too soon"
    text = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return text[:200].encode(errors="backslashreplace").decode()


def _quotient(ratio: Sequence[int]) -> float:
    return ratio[0] / ratio[1]


def _time_spelling(kinds: set[str]) -> Callable[[int], Any]:
    if units := [count.unit for name, count in COUNTS.items() if name in kinds and count.is_time]:
        return lambda time: time * 1000 // units[0]
    if "date" in kinds:
        return lambda time: time // DAY
    if any(kind.endswith("timestamp-micros") for kind in kinds):
        return int
    return format_time if "string" in kinds else lambda time: time // MILLISECOND


def schema_for(fields: Sequence[Field], name: str) -> dict[str, Any]:
    """Returns an output's schema. Each field is optional, so that one can come or go and leave it compatible."""
    members = []
    for field in fields:
        if not _NAME.fullmatch(field.name):
            raise ValueError(f"Avro allows no field called {field.name!r}: give it another name with AS")
        type: Any = ["null", _TYPES[field.type.item.widest]]
        if field.length or field.type.is_list:
            type = ["null", {"type": "array", "items": type}]
        elif field.type is Type.MAP:
            type = ["null", {"type": "map", "values": type}]
        members.append({"name": field.name, "type": type, "default": None})
    return {"type": "record", "name": name, "namespace": "tocsin", "fields": members}
