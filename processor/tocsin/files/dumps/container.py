"""A dump is an Avro container, which this module writes and reads. It reads other containers as inputs too."""

import hashlib
import json
import math
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from io import BytesIO
from typing import IO, Annotated, Any, cast

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from tocsin.common.errors import UsageError
from tocsin.files.compression import avro_block
from tocsin.files.dumps.records import RecordEncoder
from tocsin.files.limits import MAX_WHOLE_BYTES, damage_reported
from tocsin.language.conditions import Condition
from tocsin.language.limits import FLATTENED_FIELDS
from tocsin.plugin import (
    AvroGuard,
    Capture,
    Field,
    Firing,
    Type,
    check_value,
    from_datetime,
    parse_time,
    with_read_types,
)
from tocsin.schemas import avro

MAGIC = b"Obj\x01"

_BLOCK_BYTES = 16_000
"""A block ends with the record that brings it to this size."""
_METADATA = fastavro.parse_schema({"type": "map", "values": "string"})
_RAW_METADATA = fastavro.parse_schema({"type": "map", "values": "bytes"})
_MARKER = fastavro.parse_schema({"type": "fixed", "name": "Marker", "size": 16})
_LENIENT = "tocsin-lenient"
"""This logical type stands in for a number's own, which a member of the same name then has."""
_BLOCK_FIELDS = [{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}]
_BLOCK = fastavro.parse_schema({"type": "record", "name": "Block", "fields": _BLOCK_FIELDS})

_COORDINATES = (Field("_partition", Type.BIGINT), Field("_offset", Type.BIGINT))
_Length = Annotated[int, msgspec.Meta(ge=1, le=FLATTENED_FIELDS)] | None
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
    """Returns the bytes of a file that an action has made, which is a dump or already bytes."""
    return write_dump(content) if isinstance(content, Capture) else content


def write_dump(capture: Capture) -> bytes:
    """Returns the dump's bytes. Equal captures have equal bytes."""
    described, schema, encoder = _layout(tuple(capture.fields))
    metadata = {
        "tocsin.version": str(avro.version("dump")),
        "tocsin.stream": capture.stream,
        "tocsin.fields": described,
        "tocsin.firing": json.dumps(capture.firing.to_json()),
        "tocsin.complete": "true" if capture.complete else "false",
        **({} if capture.trigger is None else {"tocsin.trigger": str(capture.trigger)}),
        **({"tocsin.condition": capture.condition} if capture.condition else {}),
        "avro.codec": "null",
        "avro.schema": schema,
    }
    marker = hashlib.sha256(capture.firing.id.encode()).digest()[:16]
    file = BytesIO()
    file.write(MAGIC)
    fastavro.schemaless_writer(file, _METADATA, metadata)
    file.write(marker)
    located = zip(capture.records, capture.coordinates, strict=True)
    data, ends = encoder.encode([(*record[:2], *coordinates, *record[2:]) for record, coordinates in located])
    first = start = 0
    while first < len(ends):
        last = min(bisect_left(ends, start + _BLOCK_BYTES), len(ends) - 1)
        fastavro.schemaless_writer(file, _BLOCK, {"count": last + 1 - first, "data": bytes(data[start : ends[last]])})
        file.write(marker)
        first, start = last + 1, ends[last]
    return file.getvalue()


@lru_cache(maxsize=64)
def _layout(fields: tuple[Field, ...]) -> tuple[str, str, RecordEncoder]:
    """Returns the fields and their schema as a dump's metadata has them, and the encoder of their records."""
    declared, empty = avro.schema_json("dump"), BytesIO()
    for n, field in enumerate(fields):
        name = field.name if _AVRO_NAME.fullmatch(field.name) else f"_field_{n}"
        declared["fields"].append({"name": name, "type": _avro_type(field, n)})
    fastavro.writer(empty, fastavro.parse_schema(declared), [])  # To get the schema's text as fastavro writes it.
    # It orders a field's doc and default by their hashes, which differ between processes, so no field may have both.
    schema = fastavro.reader(BytesIO(empty.getvalue())).metadata["avro.schema"]
    described = [(field.name, field.type.name, field.length, field.size) for field in fields]
    return json.dumps(described), schema, RecordEncoder((*_COORDINATES, *fields))


def read_dump(file: IO[bytes], name: str) -> Capture:
    """Reads a dump. Raises UsageError, with the file's `name`, if it is damaged or no dump."""
    if not isinstance(found := read_container(file, name), Capture):
        raise UsageError(f"{name} is an Avro container, but not a dump of Tocsin's")
    return found


def read_container(file: IO[bytes], name: str, members: Collection[str] | None = None) -> Capture | Iterator[Any]:
    """Returns a dump, or the records of any other container. In those, only the `members` need their logical types."""
    with damage_reported(name):
        if file.read(len(MAGIC)) != MAGIC:
            raise UsageError(f"{name} is not a dump, nor any other Avro container")
        rest = _BoundedReader(file)
        metadata = {key: value.decode(errors="replace") for key, value in rest.value(_RAW_METADATA).items()}
        if "tocsin.version" not in metadata:
            return _records(rest, metadata, members)
        if metadata["tocsin.version"] not in map(str, range(1, avro.version("dump") + 1)):
            raise UsageError(f"{name} is a dump of format version {metadata['tocsin.version']}: upgrade Tocsin")
        firing = json.loads(metadata["tocsin.firing"])
        described = msgspec.json.decode(metadata["tocsin.fields"], type=list[tuple[str, str, _Length, int | None]])
        fields = [Field(field, Type(type), length, size) for field, type, length, size in described]
        records, coordinates = [], []
        for record in _records(rest, metadata):
            partition, offset = (_checked(record.pop(field.name, None), field) for field in _COORDINATES)
            coordinates.append((partition, offset))
            records.append(_dumped(list(record.values()), fields))
        dump = Capture(
            msgspec.convert(firing | {"time": parse_time(firing["time"])}, Firing),
            metadata["tocsin.stream"],
            fields,
            records,
            msgspec.json.decode(metadata["tocsin.complete"], type=bool),
            coordinates=coordinates,
            trigger=msgspec.json.decode(metadata.get("tocsin.trigger", "null"), type=int | None),
            condition=metadata.get("tocsin.condition", ""),
        )
        condition_in(dump)  # So that damage to it is reported here.
        return dump


def condition_in(dump: Capture) -> Condition:
    """Returns the condition of the dump's rule. It is empty if an earlier release wrote the dump."""
    return msgspec.json.decode(dump.condition, type=Condition) if dump.condition else Condition("")


class _BoundedReader:
    """This wraps a file for fastavro, which sets aside as much memory as a damaged length says."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.position = file, 0

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_WHOLE_BYTES:
            raise ValueError(f"it has a block of {size:,} bytes, where the most is {MAX_WHOLE_BYTES // 2**20} MiB")
        data = self._file.read(size)
        self.position += len(data)
        return data

    def value(self, schema: Any) -> Any:
        return fastavro.schemaless_reader(cast(IO[bytes], self), schema)


def _blocks(file: _BoundedReader, codec: str) -> Iterator[tuple[int, bytes]]:
    """Yields each block's number of records, and its unpacked bytes. The file must be at the header's sync marker."""
    marker = file.value(_MARKER)
    while True:
        start = file.position
        try:
            block = file.value(_BLOCK)
        except EOFError:
            if file.position == start:
                return
            raise EOFError("it ends in the middle of a block") from None
        if file.value(_MARKER) != marker or block["count"] < 0:
            raise ValueError("a block doesn't end where it should")
        yield block["count"], avro_block(block["data"], codec)


def _records(file: _BoundedReader, metadata: dict[str, str], members: Collection[str] | None = None) -> Iterator[Any]:
    named: dict[str, Any] = {}
    schema = fastavro.parse_schema(_plainer(with_read_types(json.loads(metadata["avro.schema"])), members), named)
    guard = AvroGuard(schema, named)
    for count, data in _blocks(file, metadata.get("avro.codec", "null")):
        guard.check(data, count=count)
        block = BytesIO(data)
        for _ in range(count):
            yield fastavro.schemaless_reader(block, schema)


def _or_infinity(number: int, schema: Any, _: Any) -> Any:
    """Reads a logical type. A time that Python can't hold is infinity, which is unreadable in any field."""
    try:
        return LOGICAL_READERS[schema[_LENIENT]](number, schema, None)
    except (OverflowError, ValueError):
        return math.inf


LOGICAL_READERS[f"int-{_LENIENT}"] = LOGICAL_READERS[f"long-{_LENIENT}"] = _or_infinity


def _plainer(schema: Any, members: Collection[str] | None, is_read: bool = True) -> Any:
    """Returns the schema with lenient times, and with those of other members as numbers, which are quicker to read.

    A reader's schema without those members would do too, but fastavro takes half as long again with one.
    """
    if isinstance(schema, list):
        return [_plainer(part, members, is_read) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if schema["type"] == "float":
        return schema if is_read else "float"
    if schema["type"] in ("int", "long"):
        if is_read and (logical := f"{schema['type']}-{schema.get('logicalType')}") in LOGICAL_READERS:
            return schema | {"logicalType": _LENIENT, _LENIENT: logical}
        return schema if is_read else schema["type"]
    if "fields" in schema:
        fields = [
            f | {"type": _plainer(f["type"], members, members is None or f["name"] in members)}
            for f in schema["fields"]
        ]
        return schema | {"fields": fields}
    return schema | {part: _plainer(schema[part], members, is_read) for part in ("items", "values") if part in schema}


def _dumped(values: list[Any], fields: Sequence[Field]) -> list[Any]:
    time, number, *rest = values
    if not isinstance(time, datetime) or not isinstance(number, int):
        raise ValueError("a record has no time or no number")
    return [from_datetime(time), number, *(_checked(v, field) for v, field in zip(rest, fields, strict=True))]


def _checked(value: Any, field: Field) -> Any:
    """Returns a dumped value as the field holds it. Raises ValueError."""
    value = value if field.type is Type.MAP else _held(value)
    if field.length is None or value is None:
        return check_value(value, field.type) if value is not None else field.null
    if not isinstance(value, list) or len(value) != field.length:
        raise ValueError(f"{field.name} is not an array of {field.length}")
    return [check_value(item, field.type) for item in value]


def _avro_type(field: Field, position: int) -> Any:
    parts = [{"name": part, "type": "long"} for part in ("numerator", "denominator")]
    rational = {"type": "record", "name": f"Rational{position}", "fields": parts}
    nullable = ["null", _AVRO_TYPES.get(field.type.item.widest, rational)]
    if field.type.is_list:
        return ["null", {"type": "array", "items": nullable}]
    if field.type is Type.MAP:
        return ["null", {"type": "map", "values": nullable}]
    return {"type": "array", "items": nullable} if field.length else nullable


def _held(value: Any) -> Any:
    match value:
        case list():
            return list(map(_held, value))
        case dict():
            return value["numerator"], value["denominator"]
        case datetime():
            return from_datetime(value)
    return value
