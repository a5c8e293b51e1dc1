"""Turns tables into Kafka messages."""

import io
from collections.abc import Iterable, Iterator

import duckdb
import fastavro
import pyarrow as pa

from tests.support.protobuf import framed, message_class

_AVRO_FRAME = b"\0" + (1).to_bytes(4)
"""Confluent's magic byte, and the id of a registry's first schema."""


def as_json(table: pa.Table) -> Iterator[tuple[str, bytes]]:
    """The first column is the key, and the others are the members of a JSON object."""
    key, *others = table.column_names
    members = ", ".join(f"'{name}': {name}" for name in others)
    with duckdb.connect() as database:
        for part in table.to_batches(500_000):
            rows = database.from_arrow(pa.table(part)).project(f"{key}::VARCHAR, encode(to_json({{{members}}}))")
            yield from pairs(rows.to_arrow_table())


def as_avro(rows: Iterable[dict], schema: dict) -> Iterator[bytes]:
    parsed = fastavro.parse_schema(schema)
    for row in rows:
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
        yield _AVRO_FRAME + body.getvalue()


def as_protobuf(rows: Iterable[dict], schema: str, name: str, id: int) -> Iterator[bytes]:
    """Frames the rows as a schema's first message. Each `ts` is in milliseconds, and goes into a Timestamp."""
    make = message_class(schema, name)
    for row in rows:
        seconds, milliseconds = divmod(row["ts"], 1000)
        yield framed(id, make(**row | {"ts": {"seconds": seconds, "nanos": milliseconds * 10**6}}))


def pairs(table: pa.Table) -> Iterator[tuple[str, bytes]]:
    for part in table.to_batches(100_000):
        yield from zip(*(column.to_numpy(zero_copy_only=False).tolist() for column in part.columns), strict=True)
