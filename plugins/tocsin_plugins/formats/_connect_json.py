"""This module reads Kafka Connect's wrapper, as Debezium writes it: {"schema": ..., "payload": ...}."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec

from tocsin.plugin import CONNECT_TIMES, unscaled_decimal

Revive = Callable[[Any], Any]
"""A reviver turns the decimals and times in a value, which Connect writes as base64 and numbers, into their types."""

_DECIMAL = "org.apache.kafka.connect.data.Decimal"


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


_decode_wrapped = msgspec.json.Decoder(_Wrapped).decode


def unwrap(payload: bytes, decode: Callable[[Any], Any]) -> dict[str, Any] | None:
    """Returns {"payload": ...} with its decimals and times revived, or None if the payload has no wrapper."""
    if b'"payload"' not in payload:
        return None
    try:
        wrapped = _decode_wrapped(payload)
    except ValueError:
        return None
    revive = _reviver_of(bytes(wrapped.schema))
    return None if revive is None else {"payload": revive(decode(bytes(wrapped.payload)))}


def unwrap_document(document: Any) -> dict[str, Any] | None:
    """Does as `unwrap`, for a payload that has been parsed whole."""
    if type(document) is not dict or document.keys() != {"schema", "payload"}:
        return None
    revive = _reviver_of(msgspec.json.encode(document["schema"]))
    return None if revive is None else {"payload": revive(document["payload"])}


@lru_cache(maxsize=64)
def _reviver_of(text: bytes) -> Revive | None:
    """Returns the reviver for a schema's text, or None if that is no schema.

    It is cached, since each message repeats its schema, which is most of its bytes.
    """
    schema = msgspec.json.decode(text)
    if schema is not None and not (isinstance(schema, dict) and "type" in schema):
        return None
    return _reviver(schema) or (lambda value: value)


def _reviver(schema: Any) -> Revive | None:
    """Returns the reviver for one part of a schema, or None if nothing in it needs reviving."""
    match schema:
        case {"name": str(name), "parameters": {"scale": scale}} if name == _DECIMAL:
            return partial(_decimal, scale)
        case {"name": str(name)} if name in CONNECT_TIMES:
            return CONNECT_TIMES[name]
        case {"type": "map", "values": values} if each := _reviver(values):
            return lambda value: {key: each(item) for key, item in value.items()} if type(value) is dict else value
        case {"type": "array", "items": items} if revive := _reviver(items):
            return lambda value: list(map(revive, value)) if type(value) is list else value
        case {"type": "struct", "fields": list(fields)}:
            named = ((field.get("field"), _reviver(field)) for field in fields if isinstance(field, dict))
            if parts := {name: part for name, part in named if part and isinstance(name, str)}:
                return partial(_struct, parts)
    return None


def _struct(parts: dict[str, Revive], value: Any) -> Any:
    if type(value) is not dict:
        return value
    return value | {name: revive(value[name]) for name, revive in parts.items() if name in value}


# A value that can't be revived stays as it is, since it may be of a field that the plan doesn't read.
def _decimal(scale: Any, value: Any) -> Any:
    try:
        return unscaled_decimal(value, scale) if type(value) is str else value
    except ValueError:
        return value
