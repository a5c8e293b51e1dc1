"""This module reads a frame of columns. It finds each field's column, and cuts those into Arrow's record batches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.arrow_columns import only_where
from tocsin.files.inputs.arrow_values import ArrowArray, as_flags, as_numpy, unwrapped
from tocsin.files.inputs.documents import loosely, member_names
from tocsin.files.inputs.frames.frame import Frame
from tocsin.files.inputs.frames.libraries import Chunk, Values
from tocsin.files.inputs.frames.objects import plain_column
from tocsin.files.inputs.record_batches import decoded_rows, rows_at_once
from tocsin.files.inputs.rows import Rows
from tocsin.files.limits import damage_reported
from tocsin.language.model.sources import Source
from tocsin.plugin import Field, Type, did_you_mean, first_members, quote

_Columns = dict[str, Callable[[], Values]]
_SHOW_THE_POINT = (Type.STRING, Type.BOOLEAN, Type.DECIMAL)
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
                    batch, objects = self._batch({n: c[start : start + count] for n, c in columns.items()}, count)
                    for name in wholes.intersection(columns):
                        batch = self._with_wholes(batch, name, first)
                    yield decoded_rows(batch, source, first, schema, objects)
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

    def _batch(self, columns: dict[str, Values], count: int) -> tuple[Any, dict[str, list[Any]]]:
        """Returns a batch, and the columns of objects. Those are all null in the batch."""
        objects = {name: plain_column(c) for name, c in columns.items() if not isinstance(c, pa.ChunkedArray)}
        arrays = {name: pa.nulls(count) if name in objects else _array(c) for name, c in columns.items()}
        arrays = arrays or {"": pa.nulls(count)}  # With no column, a batch would have no rows.
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays)), objects

    def _with_wholes(self, batch: Any, name: str, first: int) -> Any:
        floats = batch.column(name)
        if not pa.types.is_floating(floats.type):
            return batch
        digits = {2: 11, 4: 24, 8: 53}[floats.type.byte_width]
        floats = floats.cast(pa.float64())
        if len(rounded := ((abs(as_numpy(floats)) >= 2.0**digits) & as_flags(floats.is_valid())).nonzero()[0]):
            raise UsageError(
                f"{self.name}:{first + rounded[0]}: the column {quote(name)} has floats, and this one is too large "
                "to have kept all its digits: load the column as text or as Int64"
            )
        return batch.set_column(batch.schema.get_field_index(name), name, floats.cast(pa.int64()))


def _spellings(chunk: Chunk, name: str, taken: Collection[str]) -> list[str]:
    return [each for each in chunk.names if each not in taken and loosely(each) == loosely(name)]


def _schema(chunk: Chunk, columns: dict[str, Values]) -> Any:
    """Returns all the chunk's names, with the members of the columns that are read, for hints."""
    types = {name: values.type for name, values in columns.items() if isinstance(values, pa.ChunkedArray)}
    return pa.schema([(name, types.get(name, pa.null())) for name in dict.fromkeys([*chunk.names, *columns])])


def _array(values: Values) -> ArrowArray:
    """Returns the values in one array. NaN is null, since that is how frames write a missing number."""
    if values.num_chunks > 1 and pa.types.is_dictionary(values.type):  # Arrow can't merge all kinds of dictionaries.
        values = pa.chunked_array(list(map(unwrapped, values.chunks)))
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    array.validate(full=True)
    if pa.types.is_dictionary(array.type) and pa.types.is_floating(array.type.value_type):
        array = array.dictionary_decode()
    return only_where(array, pc.invert(pc.is_nan(array))) if pa.types.is_floating(array.type) else array


def _were_whole(chunks: Sequence[dict[str, Values]], source: Source) -> set[str]:
    """Returns the columns of floats that are to be read as whole numbers, since they have nothing else.

    pandas makes floats of whole numbers once one is missing, and the key 7 must not become "7.0" for that.
    """
    fields = (declared.field for declared in source.declared)
    names = {".".join(field.location.names or ()) for field in fields if field.type in _SHOW_THE_POINT}
    for name, values in (pair for columns in chunks for pair in columns.items() if pair[0] in names):
        if isinstance(values, pa.ChunkedArray) and _has_floats(values.type):
            floats = values.cast(pa.float64())
            if pc.any(pc.or_(pc.less(pc.floor(floats), floats), pc.is_inf(floats))).as_py():
                names.discard(name)
    return names


def _has_floats(type: Any) -> bool:
    return bool(pa.types.is_floating(type.value_type if pa.types.is_dictionary(type) else type))
