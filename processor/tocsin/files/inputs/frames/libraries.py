"""This module takes the columns out of each library's frames. It imports none of those libraries.

A column is converted only when a field reads it, so the others may hold anything.
"""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tocsin.common.errors import UsageError
from tocsin.files.inputs.arrow_values import from_numpy
from tocsin.files.limits import damage_reported
from tocsin.plugin import quote

Values = Any
"""These are one column's values: an Arrow `ChunkedArray`, or else a sequence of Python's objects."""


class Chunk(NamedTuple):
    """A chunk is some rows that have the same columns."""

    size: int
    names: list[str]
    columns: Sequence[Callable[[], Values]]
    spare_times: Callable[[], Values] | None = None
    """This has the times of an index with no name."""


def chunks_of(frames: Sequence[Any], name: str) -> list[Chunk]:
    """Returns the chunks of frames that follow one another. Raises UsageError."""
    chunks = []
    with damage_reported(name, "can't be read"):
        for schema, run in groupby(frames, lambda each: each.schema if isinstance(each, pa.RecordBatch) else None):
            alike = list(run)
            chunks += [_chunk(frame, name) for frame in (alike if schema is None else [pa.Table.from_batches(alike)])]
    return chunks


def _is(value: Any, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, kind) for kind in kinds))


def _chunk(frame: Any, name: str) -> Chunk:
    if _is(frame, "pandas", "Series") or _is(frame, "polars", "Series"):
        frame = frame.to_frame()
    if _is(frame, "pandas", "DataFrame"):
        return _pandas_chunk(_snapshot(frame))
    if _is(frame, "polars", "DataFrame", "LazyFrame"):
        frame = frame.collect() if _is(frame, "polars", "LazyFrame") else frame
        return Chunk(len(frame), frame.columns, [partial(_values, column) for column in frame.get_columns()])
    if isinstance(frame, np.ndarray):
        frame = {column: frame[column] for column in frame.dtype.names or ()}
    if isinstance(frame, Mapping):
        return _dict_chunk(frame, name)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise UsageError(f"{name} has an item of the type {type(frame).__name__} among its frames")
    table = frame if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame).read_all()
    return Chunk(len(table), table.schema.names, [partial(table.column, n) for n in range(table.num_columns)])


def _dict_chunk(columns: Mapping[Any, Any], name: str) -> Chunk:
    size = None
    for column, values in columns.items():
        if not isinstance(values, Sized) or isinstance(values, str | bytes | Mapping | set):
            raise UsageError(
                f"{name} is a dict, so it should have a list of values for each column, and {quote(str(column))} "
                f"is a {type(values).__name__}: for one record, give [{{...}}]"
            )
        if len(values) != (size := len(values) if size is None else size):
            raise UsageError(f"{name} has {size:,} rows, but {len(values):,} in its column {quote(str(column))}")
    kept = [partial(_values, _snapshot(values)) for values in columns.values()]
    return Chunk(size or 0, list(map(_column_name, columns)), kept)


def _snapshot(data: Any) -> Any:
    """Returns a copy that later changes don't reach, since a result may read its input again.

    Polars, and pandas from version 3, copy the values only when they are changed. Arrow's never are.
    """
    return copy.copy(data) if isinstance(data, list) or hasattr(data, "__copy__") else data


def _pandas_chunk(frame: Any) -> Chunk:
    """The named levels of the index are columns too, unless a column has their name."""
    index, own = frame.index, list(map(_column_name, frame.columns))
    levels = {n: _column_name(level) for n, level in enumerate(index.names) if level is not None}
    levels = {n: level for n, level in levels.items() if level not in own}

    def level(n: int) -> Values:
        return _values(index.get_level_values(n))

    def column(n: int) -> Values:
        return _values(frame.iloc[:, n])

    columns = [*(partial(level, n) for n in levels), *(partial(column, n) for n in range(len(own)))]
    dated = [_is(each, "pandas", "DatetimeIndex", "PeriodIndex") for each in getattr(index, "levels", [index])]
    spare = [partial(level, n) for n, is_dated in enumerate(dated) if is_dated and index.names[n] is None]
    return Chunk(len(frame), [*levels.values(), *own], columns, spare[0] if len(spare) == 1 else None)


def _column_name(label: Any) -> str:
    """Returns a label as text. One of several levels, such as `("temp", "max")`, is the path `temp.max`."""
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _values(column: Any) -> Values:
    if _is(column, "pandas", "Series", "Index"):
        return _pandas_values(column)
    if _is(column, "polars", "Series"):
        if isinstance(column.dtype, ((polars := sys.modules["polars"]).Categorical, polars.Enum)):
            column = column.cast(polars.String)  # Arrow would convert all the categories for each batch.
        with suppress(pa.ArrowException):  # Arrow has no Int128, for one.
            if not column.dtype.is_object():
                return pa.chunked_array(column)
        return column.to_list()
    if isinstance(column, np.ndarray):
        return _numpy_values(column)
    if isinstance(column, pa.Array):
        return pa.chunked_array([column])
    if hasattr(column, "__arrow_c_stream__"):
        return pa.chunked_array(column)
    return column if isinstance(column, list | tuple | range) else list(column)


def _numpy_values(column: Any) -> Values:
    if np.ma.is_masked(column):
        return column.tolist()
    if column.dtype.kind == "M" and np.datetime_data(column.dtype) not in [(unit, 1) for unit in ("s", "ms", "ns")]:
        column = column.astype("datetime64[us]", copy=False)
    if column.ndim == 1 and column.dtype.kind in "biufM" and column.dtype.itemsize <= 8:
        return pa.chunked_array([from_numpy(column, np.isnat(column) if column.dtype.kind == "M" else None)])
    return column.tolist() if column.dtype.kind == "U" else column


def _pandas_values(column: Any) -> Values:
    """Arrow gets objects only if they are all text. It would take True for 1.0, or a naive time for an aware one."""
    pandas = sys.modules["pandas"]
    array = column.array
    if isinstance(array.dtype, pandas.PeriodDtype):
        array = array.to_timestamp()
    elif isinstance(array.dtype, pandas.SparseDtype):
        array = pandas.Series(array.to_dense()).array
    held = array.categories if isinstance(array.dtype, pandas.CategoricalDtype) else array
    if isinstance(held.dtype, pandas.IntervalDtype):  # The bins of `cut` are read as they are printed.
        return _pandas_values(pandas.Series(array).map(str, na_action="ignore"))
    is_objects = pandas.api.types.is_object_dtype(held.dtype)
    if not is_objects or pandas.api.types.infer_dtype(np.asarray(held)) == "string":
        with suppress(pa.ArrowException, TypeError, ValueError):
            converted = pa.array(pandas.Series(array, dtype=array.dtype, copy=False), from_pandas=True)
            return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
    return np.asarray(array, dtype=object)
