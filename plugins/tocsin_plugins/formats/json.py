"""This module is the JSON format, which is the default, and JSON_SR, which writes it for a Schema Registry.

It has the general reader, which parses a whole payload. That reader words every error, and handles EXPLODE, Kafka
Connect's wrapper and NaN. `_json_structs.py` reads ordinary payloads faster, and hands the others back to it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec

from tocsin.plugin import Decoded, DocumentFormat, DocumentReader, Field, Format, Path, Type, Use, hookimpl, parse_json
from tocsin_plugins.formats._connect_json import unwrap, unwrap_document
from tocsin_plugins.formats._json_parsing import UNREADABLE, unframed

_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)


class Json(DocumentFormat):
    name = "JSON"
    is_text = True
    mark = b"\0"

    def __init__(self, use: Use | None = None) -> None:
        self._use = use

    def open(self, use: Use) -> Format:
        return Json(use)

    def document(self, payload: bytes, names_wrapper: bool = False) -> Any:
        try:
            return _document(unframed(payload), names_wrapper)
        except ValueError as error:
            if self._use is None:
                raise  # A line of a file has no other format.
            from tocsin_plugins.formats._hints import hinted

            raise hinted(error, payload, "JSON", self._use.is_key, lambda frame: self._kind_of(frame)) from None

    @cached_property
    def _kind_of(self) -> Callable[[bytes], str | None]:
        """Only a hint ever asks the registry, so JSON is read whatever is wrong with that or its settings."""
        with suppress(ValueError):
            if self._use and self._use.registry:
                from tocsin_plugins.formats._registry import Registry

                return Registry(self._use, self.name, lambda found: found).kind
        return lambda _: None

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        starts = {path.steps[:1] for path in (explode, *(field.location for field in fields)) if path}
        parse = partial(self.document, names_wrapper=("payload",) in starts)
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


class RegisteredJson(Json):
    """A stand-in for the format until it is opened, so that checking a plan doesn't import httpx."""

    name = "JSON_SR"
    is_text = False

    def open(self, use: Use) -> Format:
        from tocsin_plugins.formats._json_registered import Registered

        return Registered(use, Json(use))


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
    return f"not readable JSON: {error}"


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
    return [Json(), RegisteredJson()]
