"""This module teaches fastavro to read floats as their shortest decimals, and the time types of Kafka Connect."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tocsin.plugin._connect import CONNECT_TIMES

_SHORTEST = "tocsin-shortest"


def with_read_types(schema: Any) -> Any:
    """Returns an Avro schema, as JSON parses it, with a logical type wherever a value needs one to be read right."""
    if isinstance(schema, list):
        return list(map(with_read_types, schema))
    if schema == "float":
        schema = {"type": "float"}
    if not isinstance(schema, dict):
        return schema
    known, kind = _logical_readers(), schema.get("type")
    if kind == "float":
        return schema | {"logicalType": _SHORTEST}
    if f"{kind}-{schema.get('logicalType')}" not in known and str(name := schema.get("connect.name")) in CONNECT_TIMES:
        return schema | {"logicalType": name}
    inner = {part: with_read_types(schema[part]) for part in ("items", "values") if part in schema}
    if isinstance(fields := schema.get("fields"), list):
        inner["fields"] = [field | {"type": with_read_types(field["type"])} for field in fields]
    return schema | inner


@cache
def _logical_readers() -> dict[str, Any]:
    """Adds the readers to fastavro's table, as its manual says to. They apply only to schemas that name them."""
    from fastavro.read import LOGICAL_READERS

    from tocsin.columns.floats import shortest_float

    readers: dict[str, Any] = LOGICAL_READERS
    readers[f"float-{_SHORTEST}"] = partial(_read, shortest_float)
    for name, revive in CONNECT_TIMES.items():
        readers.update({f"{kind}-{name}": partial(_read, revive) for kind in ("int", "long", "string")})
    return readers


def _read(revive: Callable[[Any], Any], value: Any, *_schemas: Any) -> Any:
    return revive(value)
