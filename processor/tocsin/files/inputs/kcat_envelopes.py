"""This module parses what `kcat -J` writes: a JSON object for each message, with its key, payload and place."""

import json
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from tocsin.plugin import WHOLE_MAX

_Whole = Annotated[int, msgspec.Meta(ge=-WHOLE_MAX, le=WHOLE_MAX)]
_UNREADABLE = ValueError, ArithmeticError, RecursionError
_AVRO_TYPES = {"boolean", "int", "long", "float", "double", "bytes", "string", "array", "map"}


class Envelope(msgspec.Struct, gc=False):
    """A key or a payload is text with the message's bytes, or else a document that kcat or jq has decoded."""

    topic: str
    partition: _Whole
    offset: _Whole
    key: Any
    payload: Any
    tstype: str | None = None
    ts: _Whole = -1
    broker: int | None = None
    headers: list[str | None] | dict[str, str | list[str | None] | None] | None = None
    key_schema_id: int | None = None
    value_schema_id: int | None = None
    key_error: str | None = None
    payload_error: str | None = None

    @property
    def has_decoded_key(self) -> bool:
        return self.key_schema_id is not None or not isinstance(self.key, str | None)

    @property
    def has_decoded_payload(self) -> bool:
        return self.value_schema_id is not None or not isinstance(self.payload, str | None)

    def header_pairs(self) -> list[tuple[str | None, bytes | None]]:
        """Returns the headers, which kcat writes as names and values in turn, or on request as an object of lists."""
        if isinstance(headers := self.headers or [], list):
            return list(zip(headers[::2], map(as_bytes, headers[1::2]), strict=False))
        lists = ((name, values if isinstance(values, list) else [values]) for name, values in headers.items())
        return [(name, as_bytes(value)) for name, values in lists for value in values]


MEMBERS = frozenset(Envelope.__struct_fields__)
_decode = msgspec.json.Decoder(Envelope, float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def parse_envelope(line: bytes) -> Envelope:
    """Raises ValueError if the line is no envelope."""
    try:
        try:
            return _decode(line)
        except ValueError:
            if (document := loosely_parsed(line)) is None:
                raise
            return msgspec.convert(document, Envelope)
    except _UNREADABLE as error:
        raise ValueError(f"not a message as kcat -J writes it: {error}") from None


def loosely_parsed(text: bytes) -> Any:
    """Parses JSON whose strings need not be UTF-8, since kcat copies a message's bytes. Returns None if it can't."""
    try:
        return json.loads(text.decode(errors="surrogateescape"), parse_float=Decimal)
    except _UNREADABLE:
        return None


def are_envelopes(lines: Sequence[bytes]) -> bool:
    """Tells whether the first object has all the members that kcat always writes, and none that it never does."""
    if not any(b'"payload"' in line for line in lines[:10]):
        return False
    first = next((found for found in map(loosely_parsed, lines[:10]) if isinstance(found, dict)), {})
    try:
        return first.keys() <= MEMBERS and bool(msgspec.convert(first, Envelope))
    except ValueError:
        return False


def message_of(line: bytes) -> tuple[bytes | None, bytes | None]:
    """Returns a line's key and payload, for a reader that has no plan. Both are None if it is no envelope."""
    try:
        found = parse_envelope(line)
        key, payload = (
            as_bytes(part) if isinstance(part, str) else as_json(part) for part in (found.key, found.payload)
        )
    except ValueError:
        return None, None
    return key, payload


def as_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="surrogateescape")


def as_json(document: Any, names: Collection[str] = ()) -> bytes | None:
    """Returns a decoded key or payload as JSON. `names` are known to be members. Raises ValueError."""
    try:
        return None if document is None else _encode(_members(document, names))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _members(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without_union(member, names) for name, member in value.items()}
    return [_without_union(item, names) for item in value] if isinstance(value, list) else value


def _without_union(value: Any, names: Collection[str]) -> Any:
    """Takes off the object in which Avro's JSON names a union's branch, as in `{"double": 1.5}`.

    There is no schema to go by, so the branch of a record or an enum is told by its name's capital letter.
    """
    if isinstance(value, dict) and len(value) == 1:
        [(name, inner)] = value.items()
        if name not in names and (name in _AVRO_TYPES or name.rpartition(".")[2][:1].isupper()):
            value = inner
    return _members(value, names)
