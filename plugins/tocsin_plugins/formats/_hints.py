"""This module says which format a refused payload is really in, as far as that can be told.

A hint goes into dead letters and logs, so it never quotes the payload.
"""

import re
from collections.abc import Callable

import msgspec

from tocsin_plugins.formats._frames import frame_of, schema_id

_WRAPPINGS = {
    b"Obj\x01": "an Avro container file, where a message must hold one bare or framed value",
    b"\x1f\x8b\x08": "gzipped, which only Kafka's own compression.type may do to a message",
    b"\x28\xb5\x2f\xfd": "compressed with zstd, which only Kafka's own compression.type may do to a message",
    b"\xac\xed\x00\x05": "a serialized Java object, which no built-in format reads",
}
_SINGLE_OBJECT = b"\xc3\x01"
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def hinted(
    reason: object, payload: bytes, own: str, is_key: bool, kind_of: Callable[[bytes], str | None] | None = None
) -> ValueError:
    """Returns the error with which a format refuses a payload.

    `own` is JSON, FRAMED for a format that asks a registry, or BARE for one with a SCHEMA. `kind_of` returns the
    registry's `schemaType` for a frame, if that is known.
    """
    hint = _hint(payload, own, "KEY FORMAT" if is_key else "FORMAT", kind_of)
    return ValueError(f"{reason}; {hint}" if hint else str(reason))


def _hint(payload: bytes, own: str, clause: str, kind_of: Callable[[bytes], str | None] | None) -> str | None:
    for start, what in _WRAPPINGS.items():
        if payload.startswith(start):
            return f"it is {what}"
    if own != "JSON" and _is_json(payload):
        return f"it is plain JSON, so write {clause} JSON"
    if schema_id(frame := frame_of(payload)):
        return None if own == "FRAMED" else _of_framed(frame, payload[len(frame) :], own, clause, kind_of)
    if own == "BARE" or payload[:1] == b"\0" or payload.lstrip()[:1] in (b"{", b"[") or not _CONTROL.search(payload):
        return None
    if payload.startswith(_SINGLE_OBJECT):
        return "it starts as Avro's single-object encoding does, which no built-in format reads"
    bare = f"bare Avro or Protobuf, which can't be told apart, need {clause} AVRO or PROTOBUF with SCHEMA 'file'"
    header = ", or with no SCHEMA if a header has the schema's id" if own == "JSON" else ""
    return f"it is binary, with no schema's id before it: {bare}{header}"


def _of_framed(
    frame: bytes, body: bytes, own: str, clause: str, kind_of: Callable[[bytes], str | None] | None
) -> str | None:
    if own == "BARE":
        if _is_json(body):
            return f"it is JSON behind a Schema Registry's id, so write {clause} JSON"
        return "if it comes by way of a Schema Registry, leave SCHEMA out" if frame[0] == 0 else None
    if kind := kind_of(frame) if kind_of else None:
        return None if kind == "JSON" else f"the Schema Registry says that it is {kind}, so write {clause} {kind}"
    if body.startswith(b'{"'):
        return None
    formats = f"{clause} AVRO or {clause} PROTOBUF"
    return f"it starts with what may be a schema's id, so it may need {formats}: only its Schema Registry can tell"


def _is_json(data: bytes) -> bool:
    """Whether it is an object or an array. A lone number or string could be anything."""
    try:
        msgspec.json.decode(data, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return True
