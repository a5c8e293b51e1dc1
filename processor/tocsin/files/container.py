"""A dump as an Avro container."""

import hashlib
import json
import re
from datetime import datetime, timedelta
from fractions import Fraction
from io import BytesIO
from typing import IO, Any, cast

import fastavro

from tocsin import avro
from tocsin.engine.log import describe_fields, read_fields
from tocsin.errors import UsageError
from tocsin.plugin import Capture, Field, Firing, Type, parse_time, to_datetime

MAGIC = b"Obj\x01"

_AVRO_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_AVRO_TYPES = {
    Type.BIGINT: "long",
    Type.DOUBLE: "double",
    Type.BOOLEAN: "boolean",
    Type.STRING: "string",
    Type.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
}


def file_bytes(content: bytes | Capture) -> bytes:
    return write_dump(content) if isinstance(content, Capture) else content


def write_dump(capture: Capture) -> bytes:
    """Equal captures give equal bytes."""
    schema = avro.schema_json("dump")
    schema["fields"] += [
        {
            "name": field.name if _AVRO_NAME.fullmatch(field.name) else f"_field_{n}",
            "type": _avro_type(field, n),
        }
        for n, field in enumerate(capture.fields)
    ]
    names = [field["name"] for field in schema["fields"]]
    metadata = {
        "tocsin.version": str(avro.VERSION),
        "tocsin.stream": capture.stream,
        "tocsin.fields": json.dumps(describe_fields(capture.fields)),
        "tocsin.firing": json.dumps(capture.firing.to_json()),
        "tocsin.complete": json.dumps(capture.complete),
    }
    buffer = BytesIO()
    records = [dict(zip(names, record, strict=True)) for record in capture.records]
    for name, field in zip(names[2:], capture.fields, strict=True):
        for record in records if field.type is Type.RATIONAL else ():
            record[name] = list(map(_ratio, record[name])) if field.length else _ratio(record[name])
    marker = hashlib.sha256(capture.firing.id.encode()).digest()[:16]
    fastavro.writer(buffer, schema, records, metadata=metadata, sync_marker=marker)
    return buffer.getvalue()


def read_dump(file: IO[bytes], name: str) -> Capture:
    try:
        reader = fastavro.reader(file)
        metadata = reader.metadata
        if "tocsin.version" not in metadata:
            raise UsageError(f"{name} is an Avro container, but not a dump of Tocsin's")
        if metadata["tocsin.version"] != str(avro.VERSION):
            raise UsageError(f"{name} is a dump of format version {metadata['tocsin.version']}: upgrade Tocsin")
        firing = json.loads(metadata["tocsin.firing"])
        return Capture(
            Firing(**firing | {"time": parse_time(firing["time"])}),
            metadata["tocsin.stream"],
            read_fields(json.loads(metadata["tocsin.fields"])),
            [_held(list(cast(dict[str, Any], record).values())) for record in reader],
            json.loads(metadata["tocsin.complete"]),
        )
    except (ValueError, EOFError, LookupError, StopIteration) as error:
        raise UsageError(f"{name} is not a dump, or is damaged: {error}") from None


def _avro_type(field: Field, position: int) -> Any:
    parts = [{"name": part, "type": "long"} for part in ("numerator", "denominator")]
    rational = {"type": "record", "name": f"Rational{position}", "fields": parts}
    nullable = ["null", _AVRO_TYPES.get(field.type.widest, rational)]
    return {"type": "array", "items": nullable} if field.length else nullable


def _ratio(pair: Any) -> dict[str, int] | None:
    if pair is None:
        return None
    ratio = Fraction(*pair)
    return {"numerator": ratio.numerator, "denominator": ratio.denominator}


def _held(value: Any) -> Any:
    match value:
        case list():
            return list(map(_held, value))
        case dict():
            return value["numerator"], value["denominator"]
        case datetime():
            return (value - to_datetime(0)) // timedelta(microseconds=1)
    return value
