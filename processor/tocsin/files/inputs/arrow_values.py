"""This module makes Python's values of Arrow's, of any type.

Arrow's own `to_pylist` fails a whole array for one time that Python can't hold, and can't leave out members.

Never hand Arrow a value of Python's or NumPy's, not even as an operand. To convert one it imports pandas, if that is
installed, which takes as long as reading a million rows. `from_numpy` and `scalar` convert without it.
"""

import math
from collections.abc import Collection
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.columns.flat import Array
from tocsin.columns.floats import shortest_floats

ArrowArray: TypeAlias = Any


def python_values(array: ArrowArray, names: Collection[str] | None = None, with_others: bool = False) -> list[Any]:
    """Returns the values as Python's own. With `names`, structs have only the members of those names.

    `with_others` adds their other members where they aren't null, since null is how a struct stores an absent one.
    """
    array = unwrapped(array)
    type, values = array.type, list[Any]()
    if pa.types.is_struct(type):
        parts = zip(type, array.flatten(), strict=True)
        named = {member.name for member in type if names is None or member.name in names}
        members = {
            m.name: python_values(part, names, with_others) for m, part in parts if with_others or m.name in named
        }
        values = [dict(zip(members, row, strict=True)) for row in zip(*members.values(), strict=True)]
        if with_others and any(None in column for name, column in members.items() if name not in named):
            values = [{name: v for name, v in row.items() if v is not None or name in named} for row in values]
        values = values if members else [{} for _ in range(len(array))]
    elif pa.types.is_map(type):
        start, *_, end = ends = array.offsets.to_pylist() if len(array) else [0, 0]
        keys, items = (python_values(part[start:end], names, with_others) for part in (array.keys, array.items))
        entries = list(zip(map(_member_name, keys), items, strict=True))
        values = [dict(entries[a - start : b - start]) for a, b in pairwise(ends[: len(array) + 1])]
    elif is_list(type):
        items = python_values(array.flatten(), names, with_others)
        lengths = (length or 0 for length in pc.list_value_length(array).to_pylist())
        values = [items[a:b] for a, b in pairwise(accumulate(lengths, initial=0))]
    else:
        return _scalars(array)
    if array.null_count:
        return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)]
    return values


def unwrapped(array: ArrowArray) -> ArrowArray:
    """Returns the same values without a dictionary, runs or an extension type around them.

    Text is all of one type, and narrow floats are the doubles of their shortest decimals.
    """
    type = array.type
    if pa.types.is_dictionary(type):
        return unwrapped(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(type):
        places = pa.RunEndEncodedArray.from_arrays(array.run_ends, from_numpy(np.arange(len(array.values))))
        return unwrapped(array.values).take(pc.run_end_decode(places.slice(array.offset, len(array))))
    if isinstance(type, pa.BaseExtensionType) and type not in (pa.uuid(), pa.bool8()):
        return unwrapped(array.storage)
    if pa.types.is_float32(type) or pa.types.is_float16(type):
        return from_numpy(shortest_floats(as_numpy(array)), as_flags(array.is_null()) if array.null_count else None)
    if pa.types.is_string(type) or pa.types.is_string_view(type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(type) else array


def as_numpy(array: ArrowArray) -> Array:
    """Returns an array of numbers as NumPy's, in the same memory. Its nulls may have any value."""
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1] or b"", f"{kind}{width}", len(array), array.offset * width)


def as_flags(array: ArrowArray) -> Array:
    """Returns Arrow's truth values, which are bits, as NumPy's. Null is false."""
    known = array.fill_null(scalar(False)) if array.null_count else array
    return as_numpy(known.cast(pa.uint8())).view(np.bool_)


def scalar(value: str | float) -> Any:
    """Returns Arrow's scalar for a text, a number or a truth value."""
    if not isinstance(value, str):
        return from_numpy(np.array([value]))[0]
    buffers = [None, pa.py_buffer(np.array([0, len(data := value.encode())], np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), 1, buffers)[0]


def from_numpy(values: Array, nulls: Array | None = None) -> ArrowArray:
    """Returns NumPy's numbers, times or truth values as Arrow's, in the same memory where it can."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values.view(np.uint8)
    valid = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(data)])


def is_list(type: Any) -> bool:
    return isinstance(
        type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def _member_name(key: Any) -> str:
    return key if isinstance(key, str) else str(key)


def _scalars(array: ArrowArray) -> list[Any]:
    """Converts an array that isn't nested. Python's times have no nanoseconds."""
    type = array.type
    if pa.types.is_timestamp(type) and type.tz:  # Arrow would import pandas for the zone.
        naive = _scalars(array.view(pa.timestamp(type.unit)))
        return [time.replace(tzinfo=UTC) if isinstance(time, datetime) else time for time in naive]
    if pa.types.is_timestamp(type):
        array = array.cast(pa.timestamp("us" if type.unit == "ns" else type.unit), safe=False)
    elif pa.types.is_temporal(type) and getattr(type, "unit", None) == "ns":
        array = array.cast(pa.duration("us") if pa.types.is_duration(type) else pa.time64("us"), safe=False)
    try:
        return list(array.to_pylist())
    except (OverflowError, ValueError):
        return list(map(_or_infinity, array))


def _or_infinity(time: Any) -> Any:
    """Returns infinity for a time that Python can't hold. No field can hold that either, so it is unreadable."""
    try:
        return time.as_py()
    except (OverflowError, ValueError):
        return math.inf
