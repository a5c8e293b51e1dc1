"""This module is the JSON format, which is the default.

It has the general reader, which parses a whole payload. That reader words every error, and handles EXPLODE, Kafka
Connect's wrapper and NaN. `_json_structs.py` reads ordinary payloads faster, and hands the others back to it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tocsin.plugin import Decoded, DocumentFormat, DocumentReader, Field, Format, Path, Type, hookimpl, parse_json
from tocsin_plugins.formats._connect_json import unwrap, unwrap_document
from tocsin_plugins.formats._json_parsing import UNREADABLE

_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)


class Json(DocumentFormat):
    name = "JSON"
    is_text = True

    def document(self, payload: bytes) -> Any:
        return _document(payload)

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        starts = {path.steps[:1] for path in (explode, *(field.location for field in fields)) if path}
        parse = partial(_document, names_wrapper=("payload",) in starts)
        decode: Callable[[Sequence[bytes]], Decoded] = partial(DocumentReader(fields, explode).read, parse=parse)
        if explode is None:
            from tocsin_plugins.formats._json_structs import StructDecoder

            with suppress(ValueError):
                return StructDecoder(fields, decode)
        return decode

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        encode = msgspec.json.Encoder(decimal_format="number").encode
        # Decimals are passed on as they are, for all their digits.
        shown = [replace(f, type=Type.DOUBLE) if f.type.item is Type.DECIMAL else f for f in fields]
        spelt = [(place, spell) for place, field in enumerate(shown) if (spell := field.json_spelling)]
        document = _document_maker(fields)

        def encode_record(record: Sequence[Any]) -> bytes:
            values = [*record]
            for place, spell in spelt:
                if (value := values[place]) is not None:
                    values[place] = spell(value)
            return encode(document(*values))

        return encode_record


def _document_maker(fields: Sequence[Field]) -> Callable[..., Any]:
    """Returns a function that takes a value for each field. A struct is several times faster to write than a dict."""
    if not any(field.path for field in fields):
        names = {f"field_{n}": field.name for n, field in enumerate(fields)}
        return msgspec.defstruct("Record", list(names), rename=names, gc=False)
    paths = [field.location.names or () for field in fields]
    for field, path in zip(fields, paths, strict=True):
        if not path or any(other[: len(path)] == path != other for other in paths):
            raise ValueError(f"{field.name} can't be written at its PATH")
    return partial(_nested, paths)


def _document(payload: bytes, names_wrapper: bool = False) -> Any:
    """Parses a payload, and takes off Kafka Connect's wrapper unless the plan's paths name it. Raises ValueError."""
    try:
        wrapper, document = _parse(payload)
    except UNREADABLE as error:
        raise ValueError(_reason(error, payload)) from None
    if not wrapper:
        return document
    inner = wrapper["payload"]
    # A plan's paths may go through the wrapper, or ignore it.
    return (wrapper | inner if type(inner) is dict else wrapper) if names_wrapper else inner


def _parse(payload: bytes) -> tuple[dict[str, Any] | None, Any]:
    """Returns Kafka Connect's wrapper if the payload has one, and else the document."""
    if wrapper := unwrap(payload, parse_json):
        return wrapper, None
    document = parse_json(payload)
    return unwrap_document(document), document  # A wrapper with NaN in it is found only now.


def _reason(error: Exception, payload: bytes) -> str:
    if not payload.strip():
        return "the payload is empty"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, ArithmeticError):
        return "a number is out of range"
    if isinstance(error, UnicodeDecodeError):
        return "a string is not UTF-8"
    if isinstance(error, UnicodeEncodeError) or _LONE_SURROGATE.search(payload):  # msgspec calls this truncated input.
        return "a string holds a lone surrogate, which is not text"
    hint = "; it starts as a Schema Registry's messages do, so it may need FORMAT AVRO" if payload[0] == 0 else ""
    return f"not readable JSON: {error}{hint}"


def _nested(paths: Sequence[tuple[str, ...]], *values: Any) -> dict[str, Any]:
    """Builds nested objects that have each value at its path."""
    document: dict[str, Any] = {}
    for (*parents, name), value in zip(paths, values, strict=True):
        place = document
        for parent in parents:
            place = place.setdefault(parent, {})
        place[name] = value
    return document


@hookimpl
def register_formats() -> list[Format]:
    return [Json()]
