"""This module is the opened JSON_SR format, which writes JSON behind the id of a JSON Schema that it registers."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from tocsin.plugin import Decoded, DocumentFormat, Field, Path, Type, Use
from tocsin_plugins.formats._frames import frame_for
from tocsin_plugins.formats._registry import Registry

_TYPES = {Type.BOOLEAN: "boolean", Type.STRING: "string", Type.TIMESTAMP: "string"}


class Registered(DocumentFormat):
    """It reads as `plain` does, since JSON can be read without its schema."""

    name = "JSON_SR"
    mark = b"\0"
    is_framed = True

    def __init__(self, use: Use, plain: DocumentFormat) -> None:
        self._plain, self._title = plain, "Key" if use.is_key else "Value"
        self._registry = Registry(use, "JSON", lambda found: found) if use.registry else None

    def probe(self) -> str | None:
        return self._registry.probe() if self._registry else None

    def document(self, payload: bytes) -> Any:
        return self._plain.document(payload)

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        return self._plain.decoder(fields, explode)

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        if self._registry is None:
            raise ValueError("set url under [registry] in the settings")
        encode = self._plain.encoder(fields)
        frame = frame_for(self._registry.register(json.dumps(_schema(fields, self._title))))
        return lambda record: frame + encode(record)


def _schema(fields: Sequence[Field], title: str) -> dict[str, Any]:
    root: dict[str, Any] = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title, **_object()}
    for field in fields:
        *parents, name = field.location.names or ()
        place = root
        for parent in parents:
            place = place["properties"].setdefault(parent, _object())
        place["properties"][name] = _of_field(field)
    return root


def _object() -> dict[str, Any]:
    """A registry's default rule of compatibility lets only a closed object gain members."""
    return {"type": "object", "properties": {}, "additionalProperties": False}


def _of_field(field: Field) -> dict[str, Any]:
    type = field.type.item
    item: dict[str, Any] = {"type": ["null", _TYPES.get(type, "integer" if type.is_whole else "number")]}
    if type is Type.TIMESTAMP:
        item["format"] = "date-time"
    if field.type is Type.MAP:
        return {"type": ["null", "object"], "additionalProperties": item}
    return {"type": ["null", "array"], "items": item} if field.type.is_list or field.length else item
