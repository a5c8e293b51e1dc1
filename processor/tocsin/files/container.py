"""A dump as an Avro container."""

import hashlib
import json
import re
from datetime import datetime, timedelta
from io import BytesIO
from typing import IO, Any

import fastavro

from tocsin import avro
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
            "type": ["null", _AVRO_TYPES[field.type.widest]],
        }
        for n, field in enumerate(capture.fields)
    ]
    names = [field["name"] for field in schema["fields"]]
    metadata = {
        "tocsin.version": str(avro.VERSION),
        "tocsin.stream": capture.stream,
        "tocsin.fields": json.dumps([[field.name, field.type.name] for field in capture.fields]),
        "tocsin.firing": json.dumps(capture.firing.to_json()),
        "tocsin.complete": json.dumps(capture.complete),
    }
    buffer = BytesIO()
    records = (dict(zip(names, record, strict=True)) for record in capture.records)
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
            [Field(field, Type[type]) for field, type in json.loads(metadata["tocsin.fields"])],
            [_values(record) for record in reader],
            json.loads(metadata["tocsin.complete"]),
        )
    except (ValueError, EOFError, LookupError, StopIteration) as error:
        raise UsageError(f"{name} is not a dump, or is damaged: {error}") from None


def _values(record: Any) -> list[Any]:
    return [
        (value - to_datetime(0)) // timedelta(microseconds=1) if isinstance(value, datetime) else value
        for value in record.values()
    ]
