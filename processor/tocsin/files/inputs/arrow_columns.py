"""Arrow's arrays, from record batches or CSV, become Tocsin's columns here.

Values that can be read in only one way are taken a column at a time. Each of the others goes to the converter that all
formats share, so what is unreadable, and why, is decided there alone.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.columns import Column, Key, Keys, Numbers, Texts, replaced, taken
from tocsin.columns.flat import Array
from tocsin.files.inputs.arrow_values import ArrowArray as ArrowArray
from tocsin.files.inputs.arrow_values import as_flags, as_numpy, from_numpy, python_values, scalar, unwrapped
from tocsin.files.inputs.documents import member_names
from tocsin.plugin import DAY, Decoded, DocumentReader, Field, Path, Type, first_members, walk
from tocsin.plugin._columns import plain_decimals, plain_wholes
from tocsin.plugin._connect import DELETE_MARKS, is_delete

Objects = Mapping[str, list[Any]]
"""These are the columns of a data frame that Arrow can't hold, by name. Each is all null in its batch."""
_Plain = Numbers | Texts | None
_Convert = Callable[[Any], Any]

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FLOAT = r"^-?[0-9]{1,30}([POINT][0-9]{1,30})?([eE][-+]?[0-9]{1,2})?$"
_EXACT = 2.0**53
"""Below this, a whole float stands for just one whole number."""


def decode_batch(
    batch: Any, fields: Sequence[Field], explode: Path | None = None, objects: Objects | None = None
) -> Decoded:
    """Reads these fields from a `RecordBatch`. Columns and members that no field names are left untouched."""
    records, names = batch.to_struct_array(), member_names(fields, explode, batch.schema.names)
    objects = objects or {}
    if explode or (objects and not _are_simply_read(objects, fields, batch.schema.names)):
        documents = python_values(records, names, any(field.type.is_collection for field in fields))
        for name, values in objects.items():
            for document, value in zip(documents, values, strict=True):
                document[name] = value
        return DocumentReader(fields, explode).read(documents)
    decoded, parsed = Decoded([], deletes=_deletes(batch, names)), dict[str, Any]()
    for field in fields:
        array, steps = records, field.location.steps
        if held := [(objects[name], rest) for name, rest in first_members(steps) if name in objects]:
            [(values, steps)] = held
            decoded.columns.append(decoded.column(field, [walk(v, steps, parsed) for v in values] if steps else values))
            continue
        while steps and isinstance(steps[0], str) and pa.types.is_struct(array.type):
            ways = [
                (at[-1], rest) for name, rest in first_members(steps) if (at := array.type.get_all_field_indices(name))
            ]
            if len(ways) > 1:  # Each row may have the value in another of them.
                break
            array = unwrapped(pc.struct_field(array, [ways[0][0]])) if ways else pa.nulls(len(array))
            steps = ways[0][1] if ways else ()
        if pa.types.is_null(array.type):  # As text, a missing column needs no step for each row.
            array, steps = pa.nulls(len(array), pa.large_string()), ()
        if steps or pa.types.is_nested(array.type):
            is_whole = field.type.is_collection  # A MAP takes every member.
            values = python_values(array, () if is_whole else names, with_others=is_whole)
            column = decoded.column(field, [walk(value, steps, parsed) for value in values] if steps else values)
        else:
            array, field = _plainest(array, field)
            column = completed(decoded, field, array, plain_values(array, field))
        decoded.columns.append(column)
    return decoded


def _are_simply_read(objects: Objects, fields: Sequence[Field], columns: Collection[str]) -> bool:
    """Tells whether no row is a delete, and each field that reads a column of objects reads no other column."""
    ways = [{name for name, _ in first_members(field.location.steps)} for field in fields]
    has_deletes = any(name in columns for name in DELETE_MARKS)
    return not has_deletes and all(way and (way.isdisjoint(objects) or len(way & {*columns}) == 1) for way in ways)


def _deletes(batch: Any, names: Collection[str]) -> dict[int, Any]:
    """Returns the rows that are Debezium's deletes, by position."""
    deletes: dict[int, Any] = {}
    for name, marked in zip(batch.schema.names, batch.columns, strict=True):
        if name in DELETE_MARKS and (marked := unwrapped(marked)).type in (pa.large_string(), pa.bool_()):
            is_marked = pc.equal(marked.cast(pa.large_string()), scalar(DELETE_MARKS[name][0]))
            if rows := as_flags(is_marked).nonzero()[0].tolist():
                try:
                    documents = python_values(batch.to_struct_array().filter(is_marked), names)
                except pa.ArrowNotImplementedError:  # Arrow can't filter string views, which Polars writes.
                    documents = list(taken(python_values(batch.to_struct_array(), names), rows))
                deletes |= {n: document for n, document in zip(rows, documents, strict=True) if is_delete(document)}
    return deletes


def plain_values(array: ArrowArray, field: Field, point: str = ".") -> _Plain:
    """Returns the values that can be read in only one way, with NULL for the others, or None if there are none.

    `point` is the decimal mark of numbers that are text.
    """
    found, wanted = array.type, None if field.length else field.type.widest
    if wanted is Type.BIGINT or wanted is Type.TIMESTAMP:
        wholes = array if pa.types.is_large_string(found) else _wholes(array)
        return None if wholes is None else plain_wholes(field, as_column(wholes))
    if wanted is Type.DOUBLE:
        return None if (floats := _floats(array, point)) is None else as_column(floats)
    if wanted is Type.STRING and (pa.types.is_large_string(found) or pa.types.is_integer(found)):
        return as_column(array.cast(pa.large_string()))
    return as_column(array) if wanted is Type.BOOLEAN and pa.types.is_boolean(found) else None


def completed(
    decoded: Decoded, field: Field, array: ArrowArray, plain: _Plain, convert: _Convert | None = None, point: str = "."
) -> Column:
    """Returns the field's column. What `plain` lacks is converted from the array, as `Decoded.converted` does it.

    A text is converted once however often it occurs, and texts are taken in the order in which they first do.
    """
    if plain is None:
        positions = np.arange(len(array))
    elif plain.nulls is not None and len(positions := (plain.nulls & as_flags(array.is_valid())).nonzero()[0]):
        array = array.take(from_numpy(positions))
    else:
        return plain
    choices = np.arange(len(array))
    if pa.types.is_large_string(array.type):
        encoded = array.dictionary_encode(null_encoding="encode")
        array, choices = encoded.dictionary, as_numpy(encoded.indices)
    distinct, given = Decoded([]), python_values(array)
    decimals = plain_decimals(given) if _takes_decimals(field) and point == "." else None
    values = taken(decimals or distinct.converted(field, given, convert), choices)
    if faults := distinct.unreadable.get(field.name):
        faulty = np.isin(choices, list(faults))
        pairs = zip(positions[faulty].tolist(), choices[faulty].tolist(), strict=True)
        decoded.unreadable[field.name] = {position: faults[choice] for position, choice in pairs}
    return values if plain is None else replaced(plain, positions.tolist(), values)


def as_column(array: ArrowArray) -> Numbers | Texts:
    """Converts an array of int64, float64, bool or large_string. The column shares its memory where it can."""
    nulls = as_flags(array.is_null()) if array.null_count else None
    if pa.types.is_large_string(array.type):
        offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)
        return Texts(offsets, np.frombuffer(array.buffers()[2] or b"", np.uint8), nulls)
    if pa.types.is_boolean(array.type):
        return Numbers(as_flags(array), nulls)
    return Numbers(as_numpy(array), nulls)


def positions_of(wanted: Collection[Key], keys: Sequence[Key]) -> Array:
    """Returns the positions of the keys that are wanted."""
    return as_flags(pc.is_in(_binary(Keys.of(keys)), _binary(Keys.of(list(wanted))))).nonzero()[0]


def _binary(keys: Keys) -> ArrowArray:
    buffers = [None, pa.py_buffer(keys.offsets), pa.py_buffer(keys.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(keys), buffers)


def only_where(array: ArrowArray, wanted: ArrowArray) -> ArrowArray:
    """Returns the array with null wherever `wanted` is false."""
    return pc.if_else(wanted, array, pa.nulls(1, array.type)[0]) if wanted.false_count else array


def _plainest(array: ArrowArray, field: Field) -> tuple[ArrowArray, Field]:
    """Casts a time to its count since 1970, in a unit that the field then has."""
    found = array.type
    if pa.types.is_decimal(found) and _takes_decimals(field):  # Arrow itself makes a Decimal by way of text, slowly.
        array = array.cast(pa.large_string())
    elif field.type is Type.TIMESTAMP and pa.types.is_timestamp(found):
        return array.view(pa.int64()), field.counting(_NANOSECONDS[found.unit], is_local=found.tz is None)
    elif field.type is Type.TIMESTAMP and pa.types.is_date32(found):
        return array.view(pa.int32()), field.counting(DAY * 1000)
    return array, field


def _takes_decimals(field: Field) -> bool:
    return field.type is Type.DECIMAL and field.length is None and field.base64_scale is None


def _wholes(array: ArrowArray) -> ArrowArray | None:
    if pa.types.is_floating(array.type) or pa.types.is_uint64(array.type):
        near = array.cast(pa.float64(), safe=False)
        array = only_where(near, pc.and_(pc.equal(pc.floor(near), near), pc.less(pc.abs(near), scalar(_EXACT))))
    elif not pa.types.is_integer(array.type):
        return None
    return array.cast(pa.int64(), safe=False)


def _floats(array: ArrowArray, point: str) -> ArrowArray | None:
    if pa.types.is_large_string(array.type):
        array = _spelt_floats(array, point)
    elif pa.types.is_decimal(array.type):  # Arrow's direct cast doesn't always return the nearest float.
        array = array.cast(pa.large_string())
    elif not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
        return None
    return only_where(floats := array.cast(pa.float64(), safe=False), pc.is_finite(floats))


def _spelt_floats(texts: ArrowArray, point: str) -> ArrowArray:
    """Parses floats. Arrow's cast fails as a whole, and only then is it worth picking out the texts that it takes."""
    if point == ".":
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.float64())
    texts = only_where(texts, pc.match_substring_regex(texts, _FLOAT.replace("POINT", point)))
    return pc.replace_substring(texts, point, ".").cast(pa.float64())
