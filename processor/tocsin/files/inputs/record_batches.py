"""This module makes rows of Arrow's record batches, whichever file or data frame they come from."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from tocsin.files.inputs.arrow_columns import decode_batch
from tocsin.files.inputs.arrow_values import is_list, python_values
from tocsin.files.inputs.documents import member_names
from tocsin.files.inputs.rows import LazyPayloads, Rows
from tocsin.language.model.sources import Source

ROWS_AT_ONCE = 32_768
_DOCUMENTS_AT_ONCE = 4096
"""Rows that become Python objects take far more memory, so fewer are read at once."""


def batch_rows(batches: Iterable[Any], source: Source, schema: Any = None) -> Iterator[Rows]:
    """Yields the records of batches of any size, such as a `RecordBatchReader`'s. A row's number stands for its line.

    If the batches lack the columns that no field names, `schema` has those too, so that hints can name them.
    """
    fields, first = [declared.field for declared in source.declared], 1
    is_wide = source.explode or any(field.length or field.type.is_collection for field in fields)
    size = _DOCUMENTS_AT_ONCE if is_wide else ROWS_AT_ONCE
    for whole in batches:
        names = member_names(fields, source.explode, whole.schema.names)
        parse = partial(_document, whole.schema if schema is None else schema)
        for batch in _slices(whole.select([n for n, name in enumerate(whole.schema.names) if name in names]), size):
            decoded, lines = decode_batch(batch, fields, source.explode), range(first, first + len(batch))
            raw = LazyPayloads(len(batch), partial(_as_json, batch, names))
            yield Rows.of(decoded, lines, raw, payloads=lines, parse=parse)
            first += len(batch)


def batch_documents(batches: Iterable[Any]) -> Iterator[Any]:
    """Yields each row with all of its columns."""
    for whole in batches:
        for batch in _slices(whole, _DOCUMENTS_AT_ONCE):
            yield from python_values(batch.to_struct_array())


def _slices(batch: Any, size: int) -> Iterator[Any]:
    batch.validate(full=True)  # Arrow's readers check neither that offsets are within bounds nor that text is UTF-8.
    return (batch.slice(start, size) for start in range(0, len(batch), size))


def _document(schema: Any, _: int) -> Any:
    return _outline(pa.struct(schema))


def _outline(type: Any) -> Any:
    """Returns a document with no values, which shows the names that the file has."""
    if pa.types.is_struct(type):
        return {member.name: _outline(member.type) for member in type}
    return [_outline(type.value_type)] if is_list(type) else None


def _as_json(batch: Any, names: set[str], place: int) -> bytes:
    """Returns one row as a dead letter shows it."""
    [row] = python_values(batch.slice(place, 1).to_struct_array(), names)
    return json.dumps(json.loads(json.dumps(row, default=str), parse_constant=str)).encode()
