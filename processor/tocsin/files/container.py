"""A dump as an Avro container."""

import hashlib
import json
import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from io import BytesIO
from typing import IO, Any, cast

import fastavro
from fastavro.schema import SchemaParseException

from tocsin import avro
from tocsin.engine.log import describe_fields, read_fields
from tocsin.errors import UsageError
from tocsin.plugin import Capture, Field, Firing, Type, from_datetime, parse_time

MAGIC = b"Obj\x01"

_AVRO_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_AVRO_TYPES = {
    Type.BIGINT: "long",
    Type.DOUBLE: "double",
    Type.DECIMAL: "string",  # Avro's own decimals have one scale for all.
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
        if write := {Type.RATIONAL: _ratio, Type.DECIMAL: _digits}.get(field.type):
            for record in records:
                record[name] = list(map(write, record[name])) if field.length else write(record[name])
    marker = hashlib.sha256(capture.firing.id.encode()).digest()[:16]
    fastavro.writer(buffer, schema, records, metadata=metadata, sync_marker=marker)
    return buffer.getvalue()


def read_dump(file: IO[bytes], name: str) -> Capture:
    if not isinstance(found := read_container(file, name), Capture):
        raise UsageError(f"{name} is an Avro container, but not a dump of Tocsin's")
    return found


def read_container(file: IO[bytes], name: str) -> Capture | Iterator[Any]:
    """A dump, or the records of any other container."""
    try:
        reader = fastavro.reader(file)
        metadata = reader.metadata
        if "tocsin.version" not in metadata:
            return reader
        if metadata["tocsin.version"] != str(avro.VERSION):
            raise UsageError(f"{name} is a dump of format version {metadata['tocsin.version']}: upgrade Tocsin")
        firing = json.loads(metadata["tocsin.firing"])
        fields = read_fields(json.loads(metadata["tocsin.fields"]))
        types = [Type.TIMESTAMP, Type.BIGINT, *(field.type for field in fields)]
        return Capture(
            Firing(**firing | {"time": parse_time(firing["time"])}),
            metadata["tocsin.stream"],
            fields,
            [list(map(_held, cast(dict[str, Any], record).values(), types)) for record in reader],
            json.loads(metadata["tocsin.complete"]),
        )
    except (ValueError, EOFError, LookupError, ArithmeticError, StopIteration, SchemaParseException) as error:
        raise UsageError(f"{name} is not a dump, or is damaged: {error}") from None


def _avro_type(field: Field, position: int) -> Any:
    parts = [{"name": part, "type": "long"} for part in ("numerator", "denominator")]
    rational = {"type": "record", "name": f"Rational{position}", "fields": parts}
    nullable = ["null", _AVRO_TYPES.get(field.type.widest, rational)]
    return {"type": "array", "items": nullable} if field.length else nullable


def _digits(number: Any) -> Any:
    return None if number is None else format(number, "f")


def _ratio(pair: Any) -> Any:
    if pair is None:
        return None
    ratio = Fraction(*pair)
    return {"numerator": ratio.numerator, "denominator": ratio.denominator}


def _held(value: Any, type: Type) -> Any:
    match value:
        case list():
            return [_held(item, type) for item in value]
        case str() if type is Type.DECIMAL:
            return Decimal(value)
        case dict():
            return value["numerator"], value["denominator"]
        case datetime():
            return from_datetime(value)
    return value
