"""This module reads a frame of columns. It finds each field's column, and cuts those into Arrow's record batches."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.arrow_columns import only_where
from tocsin.files.inputs.arrow_values import ArrowArray, as_flags, as_numpy, unwrapped
from tocsin.files.inputs.documents import loosely, member_names
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.frames.libraries import Chunk, Values
from tocsin.files.inputs.frames.objects import plain_column
from tocsin.files.inputs.record_batches import decoded_rows, rows_at_once
from tocsin.files.inputs.rows import Rows
from tocsin.files.limits import damage_reported
from tocsin.language.model.sources import Source
from tocsin.plugin import Field, Type, did_you_mean, first_members, quote

_Columns = dict[str, Callable[[], Values]]
_Part = ArrowArray | list[Any]
_FLOATS = (float, np.floating)
_SHOW_THE_POINT = (Type.STRING, Type.BOOLEAN)
"""For fields of these types, 7.0 is not 7."""


class Columnar(Frame):
    """The chunks may differ in their columns, as the parts of an input may."""

    def __init__(self, name: str, chunks: Sequence[Chunk]) -> None:
        super().__init__(name, sum(chunk.size for chunk in chunks))
        self._chunks = [chunk for chunk in chunks if chunk.size]

    def rows(self, source: Source, summary: Summary) -> Iterator[Rows]:
        with damage_reported(self.name, "can't be read"):
            found = [{name: get() for name, get in self._columns(chunk, source).items()} for chunk in self._chunks]
            wholes, first, size = _were_whole(found, source), 1, rows_at_once(source)
            for chunk, columns in zip(self._chunks, found, strict=True):
                schema = _schema(chunk, columns)
                for start in range(0, chunk.size, size):
                    count = min(size, chunk.size - start)
                    parts = {name: _part(values, start, count) for name, values in columns.items()}
                    for name in wholes.intersection(parts):
                        parts[name] = self._as_wholes(parts[name], name, first)
                    yield _rows(parts, count, source, first, schema)
                    first += count

    def _columns(self, chunk: Chunk, source: Source) -> _Columns:
        """Returns the columns that are read, under the names that the fields look for."""
        fields = [declared.field for declared in source.declared]
        sought = member_names(fields, source.explode, chunk.names)
        found = {name: self._only(chunk, [name]) for name in chunk.names if name in sought}
        for place, declared in enumerate(source.declared):
            members = [name for name, _ in first_members(declared.field.location.steps)]
            if not members or not found.keys().isdisjoint(members):
                continue
            if alike := self._alike(chunk, declared.field, members, sought):
                found |= alike
            elif place == source.time_field and chunk.spare_times and declared.field.location.names:
                found[members[-1]] = chunk.spare_times
            elif place in (*source.key_places, source.time_field) and not source.explode and declared.default is None:
                raise UsageError(self._no_column(chunk, declared.field.name, source))
        for name, _ in first_members(source.explode.steps) if source.explode else ():
            if name not in found and (spellings := _spellings(chunk, name, sought)):
                found[name] = self._only(chunk, spellings)
        return found

    def _alike(self, chunk: Chunk, field: Field, members: list[str], taken: Collection[str]) -> _Columns:
        """Returns the field's column, if it is spelt another way or has the field's name in place of its path."""
        named = [(members[-1], field.name)] if field.location.names else []
        for member, name in [*zip(members, members, strict=True), *named]:
            if spellings := [name] if name in chunk.names else _spellings(chunk, name, taken):
                return {member: self._only(chunk, spellings)}
        return {}

    def _only(self, chunk: Chunk, names: list[str]) -> Callable[[], Values]:
        if len(names) > 1 or chunk.names.count(names[0]) > 1:
            raise UsageError(f"{self.name} has two columns called {quote(names[0])}: rename one")
        return chunk.columns[chunk.names.index(names[0])]

    def _no_column(self, chunk: Chunk, field: str, source: Source) -> str:
        listed = "name one so" if source.has_secrets else f"it has {quote(', '.join(chunk.names))}"
        return f"{self.name} has no column {field} ({did_you_mean(field, chunk.names) or listed})"

    def _as_wholes(self, part: _Part, name: str, first: int) -> _Part:
        if isinstance(part, list):
            rounded = [n for n, value in enumerate(part) if type(value) is float and abs(value) >= 2**53]
            part = [int(value) if type(value) is float else value for value in part]
        elif pa.types.is_floating(part.type):
            limit = 2.0 ** (np.finfo(as_numpy(part).dtype).nmant + 1)
            rounded = ((abs(as_numpy(part)) >= limit) & as_flags(part.is_valid())).nonzero()[0].tolist()
            part = part.cast(pa.int64(), safe=False)
        else:
            return part
        if rounded:
            raise UsageError(
                f"{self.name}:{first + rounded[0]}: the column {quote(name)} has floats, and this one is too large "
                "to have kept all its digits: load the column as text or as Int64"
            )
        return part


def _spellings(chunk: Chunk, name: str, taken: Collection[str]) -> list[str]:
    return [each for each in chunk.names if each not in taken and loosely(each) == loosely(name)]


def _schema(chunk: Chunk, columns: dict[str, Values]) -> Any:
    """Returns all the chunk's names, with the members of the columns that are read, for hints."""
    types = {name: values.type for name, values in columns.items() if isinstance(values, pa.ChunkedArray)}
    return pa.schema([(name, types.get(name, pa.null())) for name in dict.fromkeys([*chunk.names, *columns])])


def _part(values: Values, start: int, count: int) -> _Part:
    """Returns some of a column's values. NaN is null, since that is how frames write a missing number."""
    if not isinstance(values := values[start : start + count], pa.ChunkedArray):
        return plain_column(values)
    if pa.types.is_dictionary(values.type):
        values = pa.chunked_array(list(map(_looked_up, values.chunks)))
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    array.validate(full=True)
    return only_where(array, pc.invert(pc.is_nan(array))) if pa.types.is_floating(array.type) else array


def _looked_up(categories: ArrowArray) -> ArrowArray:
    """Returns the values, if it can in a time that doesn't grow with the number of categories."""
    try:
        return categories.dictionary_decode()
    except pa.ArrowNotImplementedError:  # Arrow can't take from string views.
        return unwrapped(categories)


def _rows(parts: dict[str, _Part], count: int, source: Source, first: int, schema: Any) -> Rows:
    objects = {name: part for name, part in parts.items() if isinstance(part, list)}
    arrays = {name: pa.nulls(count) if name in objects else part for name, part in parts.items()}
    arrays = arrays or {"": pa.nulls(count)}  # With no column, a batch would have no rows.
    return decoded_rows(pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays)), source, first, schema, objects)


def _were_whole(chunks: Sequence[dict[str, Values]], source: Source) -> set[str]:
    """Returns the columns whose floats are to be read as whole numbers, since all of them are.

    pandas makes floats of whole numbers once one is missing, and the key 7 must not become "7.0" for that.
    """
    fields = (d.field for d in source.declared if d.field.type in _SHOW_THE_POINT or d.field.name in source.keys)
    names = {".".join(field.location.names or ()) for field in fields}
    return {name for name in names if not any(_has_fraction(columns.get(name, ())) for columns in chunks)}


def _has_fraction(values: Values) -> bool:
    """Tells whether any value is a float that is neither whole nor NaN."""
    if not isinstance(values, pa.ChunkedArray):
        floats = (value for value in values if isinstance(value, _FLOATS))
        return any(not math.isnan(value) and not float(value).is_integer() for value in floats)
    if not pa.types.is_floating(values.type.value_type if pa.types.is_dictionary(values.type) else values.type):
        return False
    doubles = values.cast(pa.float64())
    return bool(pc.any(pc.or_(pc.less(pc.floor(doubles), doubles), pc.is_inf(doubles))).as_py())
