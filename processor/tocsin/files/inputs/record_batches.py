"""This module makes rows of Arrow's record batches, whichever file or data frame they come from."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from tocsin.files.inputs.arrow_columns import Objects, decode_batch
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
    for whole in batches:
        names = member_names(fields, source.explode, whole.schema.names)
        places = [n for n, name in enumerate(whole.schema.names) if name in names]
        for batch in _slices(whole.select(places), rows_at_once(source)):
            yield decoded_rows(batch, source, first, whole.schema if schema is None else schema)
            first += len(batch)


def rows_at_once(source: Source) -> int:
    is_wide = source.explode or any(each.field.length or each.field.type.is_collection for each in source.declared)
    return _DOCUMENTS_AT_ONCE if is_wide else ROWS_AT_ONCE


def decoded_rows(batch: Any, source: Source, first: int, schema: Any, objects: Objects | None = None) -> Rows:
    """Returns the records of a batch that is known to be sound. `first` is the number of its first row."""
    fields, lines = [declared.field for declared in source.declared], range(first, first + len(batch))
    names = member_names(fields, source.explode, batch.schema.names)
    raw = LazyPayloads(len(batch), partial(_as_json, batch, names, objects or {}))
    decoded = decode_batch(batch, fields, source.explode, objects)
    return Rows.of(decoded, lines, raw, payloads=lines, parse=partial(_document, schema))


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


def _as_json(batch: Any, names: set[str], objects: Objects, place: int) -> bytes:
    """Returns one row as a dead letter shows it."""
    [row] = python_values(batch.slice(place, 1).to_struct_array(), names)
    row |= {name: values[place] for name, values in objects.items()}
    return json.dumps(json.loads(json.dumps(row, default=str), parse_constant=str)).encode()
