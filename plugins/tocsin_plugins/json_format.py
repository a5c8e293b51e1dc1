"""Flat JSON objects: the default format."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from tocsin.plugin import (
    MILLISECOND,
    WHOLE_MAX,
    WHOLE_MIN,
    Decoded,
    Field,
    Format,
    Type,
    epoch_time,
    from_number,
    from_text,
    hookimpl,
    to_json,
)

# What nearly all producers send. msgspec checks it; anything else takes the slower way.
_USUAL: dict[Type, Any] = {
    Type.BIGINT: Annotated[int, msgspec.Meta(ge=WHOLE_MIN, le=WHOLE_MAX)],
    Type.DOUBLE: float,
    Type.BOOLEAN: bool,
    Type.STRING: str,
    Type.TIMESTAMP: Annotated[int, msgspec.Meta(ge=10**11, lt=10**14)] | str,
}
# Twice as fast as attrgetter, for the first few fields.
_COLUMNS: list[Callable[[list[Any]], list[Any]]] = [
    lambda records: [record.f0 for record in records],
    lambda records: [record.f1 for record in records],
    lambda records: [record.f2 for record in records],
    lambda records: [record.f3 for record in records],
]
_UNREADABLE = (ValueError, RecursionError)
_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)
_KINDS = {list: "an array", dict: "an object", bool: "true or false"}


class Json(Format):
    name = "JSON"

    def decoder(self, fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
        return _Decoder(fields).decode

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        encode = msgspec.json.Encoder().encode
        return lambda record: encode(to_json(fields, record))


class _Decoder:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._getters = [attrgetter(f"f{n}") for n in range(len(fields))]
        self._decode_usual = self._struct_decoder([_usual(field) for field in fields])
        self._decode_any = self._struct_decoder([Any] * len(fields))

    def _struct_decoder(self, types: Sequence[Any]) -> Callable[[bytes], Any]:
        members = [(f"f{n}", type, None) for n, type in enumerate(types)]
        names = {f"f{n}": field.name for n, field in enumerate(self._fields)}
        return msgspec.json.Decoder(msgspec.defstruct("Record", members, rename=names, gc=False)).decode

    def decode(self, payloads: Sequence[bytes]) -> Decoded:
        try:
            return self._decode_at_once(payloads)
        except _UNREADABLE:
            return self._decode_one_by_one(payloads)

    def _decode_at_once(self, payloads: Sequence[bytes]) -> Decoded:
        records = list(map(self._decode_usual, payloads))
        columns = [
            _COLUMNS[n](records) if n < len(_COLUMNS) else list(map(get, records))
            for n, get in enumerate(self._getters)
        ]
        for n, field in enumerate(self._fields):
            if field.length or field.type is Type.RATIONAL:
                columns[n] = [_convert_field(value, field) for value in columns[n]]
            elif field.type is Type.TIMESTAMP:
                columns[n] = _times(columns[n])
        return Decoded(columns)

    def _decode_one_by_one(self, payloads: Sequence[bytes]) -> Decoded:
        rows, refused = [], {}
        for position, payload in enumerate(payloads):
            try:
                rows.append(self._decode_one(payload))
            except ValueError as error:
                refused[position] = str(error)
                rows.append([field.null for field in self._fields])
        return Decoded([list(column) for column in zip(*rows, strict=True)], refused)

    def _decode_one(self, payload: bytes) -> list[Any]:
        try:
            record = self._decode_any(payload)
        except _UNREADABLE as error:
            raise ValueError(_reason(error, payload)) from None
        row = []
        for field, getter in zip(self._fields, self._getters, strict=True):
            try:
                row.append(_convert_field(getter(record), field))
            except ValueError as error:
                raise ValueError(f"field {field.name}: {error}") from None
        return row


def _times(column: list[Any]) -> list[Any]:
    try:
        # Written so, it raises for text, which `*` would repeat.
        return [+time * MILLISECOND for time in column]
    except TypeError:
        return [_convert(time, Type.TIMESTAMP) for time in column]


def _usual(field: Field) -> Any:
    return Any if field.length or field.type is Type.RATIONAL else _USUAL[field.type.widest] | None


def _reason(error: Exception, payload: bytes) -> str:
    if not payload.strip():
        return "the payload is empty"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if _LONE_SURROGATE.search(payload):  # msgspec calls this truncated input.
        return "a string holds a lone surrogate, which is not text"
    return f"not a readable JSON object: {error}"


def _convert_field(value: Any, field: Field) -> Any:
    if field.length is None or value is None:
        return field.null if value is None else _convert(value, field.type)
    if not isinstance(value, list) or len(value) != field.length:
        raise ValueError(f"expected an array of {field.length}")
    return [_convert(item, field.type) for item in value]


def _convert(value: Any, wanted: Type) -> Any:
    if value is None:
        return None
    found = type(value)
    if found is str:
        return from_text(value, wanted)
    if found is bool and wanted is Type.BOOLEAN:
        return value
    if found in _KINDS:
        raise ValueError(f"{_KINDS[found]} is not a {wanted.name}")
    if wanted is Type.TIMESTAMP:
        return epoch_time(value if found is int else Decimal(repr(value)))
    return from_number(value, wanted) if wanted.is_number else from_text(str(value), wanted)


@hookimpl
def register_formats() -> list[Format]:
    return [Json()]
