"""This module reads Parquet files, and only their declared columns."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader, BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tocsin.files.inputs.arrow_columns import decode_batch, python_values
from tocsin.files.inputs.documents import member_names
from tocsin.files.inputs.rows import LazyPayloads, Rows
from tocsin.files.limits import MAX_WHOLE_BYTES, damage_reported, held_whole
from tocsin.language.model.sources import Source

_ROWS_AT_ONCE = 32_768
_DOCUMENTS_AT_ONCE = 4096
"""Rows that become Python objects take far more memory, so fewer are read at once."""


def read_parquet(file: BufferedReader, name: str, source: Source) -> Iterator[Rows]:
    """Yields the file's records. A row's number stands for its line."""
    fields, first = [declared.field for declared in source.declared], 1
    names = member_names(fields, source.explode)
    with damage_reported(name):
        table = _opened(file, name)
        outline = _outline(pa.struct(table.schema_arrow))
        columns = [column for column in outline if column in names]
        size = _DOCUMENTS_AT_ONCE if source.explode or any(field.length for field in fields) else _ROWS_AT_ONCE
        for batch in filter(len, table.iter_batches(size, columns=columns, use_threads=False)):
            decoded, lines = decode_batch(batch, fields, source.explode), range(first, first + len(batch))
            raw = LazyPayloads(len(batch), partial(_as_json, batch, names))
            yield Rows.of(decoded, lines, raw, payloads=lines, parse=lambda _: outline)
            first += len(batch)


def parquet_documents(file: BufferedReader, name: str) -> Iterator[Any]:
    """Yields each row with all of its columns."""
    for batch in _opened(file, name).iter_batches(_DOCUMENTS_AT_ONCE):
        yield from python_values(batch.to_struct_array())


def _opened(file: BufferedReader, name: str) -> Any:
    whole = file if file.seekable() else BytesIO(held_whole([file.read(MAX_WHOLE_BYTES + 1)], name))
    return pq.ParquetFile(whole, pre_buffer=False)


def _outline(type: Any) -> Any:
    """Returns a document with no values, which shows the names that the file has."""
    if pa.types.is_struct(type):
        return {member.name: _outline(member.type) for member in type}
    return [_outline(type.value_type)] if pa.types.is_list(type) or pa.types.is_large_list(type) else None


def _as_json(batch: Any, names: set[str], place: int) -> bytes:
    """Returns one row as a dead letter shows it."""
    row = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        with suppress(OverflowError, ValueError):  # Python can't hold every time that Arrow can.
            row[name] = python_values(column.slice(place, 1), names)[0]
    return json.dumps(row, default=str, skipkeys=True).encode()
