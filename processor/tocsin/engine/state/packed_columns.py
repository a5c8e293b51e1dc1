"""This module turns columns into bytes for shuffle batches and checkpoints.

`docs/internals/formats.md` has the layout.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tocsin.columns import Column, Numbers, Texts, as_list
from tocsin.columns.flat import Array
from tocsin.columns.packed import offsets_of
from tocsin.common.errors import RunError
from tocsin.schemas.msgpack import pack_any, unpack

_SIZE, _TEXT, _VALUES = "<u4", "text", "values"
_NARROW = {"<u1": 2**8, "<u2": 2**16, "<u4": 2**32}
_FEWEST_NARROWED = 64


class _PackedValues(Sequence[Any]):
    """This column stays MessagePack until it is first read, since objects take far more memory."""

    def __init__(self, data: bytes, length: int) -> None:
        self._data, self._length = data, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: Any) -> Any:
        return self._values[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    @cached_property
    def _values(self) -> list[Any]:
        return _of_length(unpack(self._data), self._length)  # type: ignore[no-any-return]


def pack_column(column: Column) -> list[Any]:
    """Returns a list for MessagePack. Whole numbers that lie close together are stored as distances from the least."""
    if isinstance(column, Texts):
        return [_TEXT, column.used.data, _bits(column.nulls), column.sizes.astype(_SIZE).data]
    if not isinstance(column, Numbers):
        return [_VALUES, pack_any(as_list(column))]
    values = np.ascontiguousarray(column.values)
    if values.dtype == np.int64 and len(values) >= _FEWEST_NARROWED:
        least = int(values.min())
        spread = int(values.max()) - least
        if narrow := next((kind for kind, room in _NARROW.items() if spread < room), None):
            return [narrow, (values - least).astype(narrow).data, _bits(column.nulls), least]
    return [values.dtype.str, values.data, _bits(column.nulls)]


def unpack_column(length: int, kind: str, values: bytes, bits: bytes | None = None, more: Any = None) -> Column:
    """Makes a column of `length` values from the items that `pack_column` returned.

    Raises RunError if they have another length, since kernels will trust it.
    """
    if kind == _VALUES:
        return _PackedValues(values, length)
    nulls = None if bits is None else np.unpackbits(np.frombuffer(bits, np.uint8), count=length).view(bool)
    if kind == _TEXT:
        offsets = offsets_of(_of_length(np.frombuffer(more, _SIZE), length).astype(np.int64))
        return Texts(offsets, _of_length(np.frombuffer(values, np.uint8), int(offsets[-1])), nulls)
    numbers = _of_length(np.frombuffer(values, kind), length)
    return Numbers(np.add(numbers, more, dtype=np.int64) if kind in _NARROW else numbers, nulls)


def _of_length(values: Any, length: int) -> Any:
    if len(values) != length:
        raise RunError(f"a stored column is damaged: it has {len(values):,} items, and should have {length:,}")
    return values


def _bits(nulls: Array | None) -> bytes | None:
    return None if nulls is None else np.packbits(nulls).tobytes()
