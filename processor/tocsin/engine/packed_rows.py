"""Rows as the bytes of a parcel. `docs/formats.md` has the layout."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tocsin.columns import Column, Keys, Numbers, Texts, as_list
from tocsin.columns.flat import Array
from tocsin.columns.packed import offsets_of
from tocsin.engine.records import pack, unpack
from tocsin.engine.rows import NO_ROWS, Rows

_WHOLE, _SIZE = "<i8", "<u4"
_TEXT, _VALUES = "text", "values"


class _PackedValues(Sequence[Any]):
    """A column that stays MessagePack for as long as it only waits, since objects take far more memory."""

    def __init__(self, data: bytes, length: int) -> None:
        self._data, self._length = data, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: Any) -> Any:
        return self._values[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    @cached_property
    def _values(self) -> Any:
        return unpack(self._data)


def pack_rows(rows: Rows) -> bytes:
    if not rows:
        return b""
    return pack([rows.clocks.tobytes(), rows.times.tobytes(), rows.keys.used.data, *map(_packed, rows.columns)])


def unpack_rows(data: bytes, length: int, version: int) -> Rows:
    if not length:
        return NO_ROWS
    if version == 1:
        return Rows.of(unpack(data))
    clocks, times, keys, *packed = unpack(data)
    columns = [_unpacked(length, *column) for column in packed]
    return Rows(np.frombuffer(clocks, _WHOLE), np.frombuffer(times, _WHOLE), Keys.split(keys, length), columns)


def _packed(column: Column) -> list[Any]:
    if isinstance(column, Numbers):
        return [column.values.dtype.str, column.values.tobytes(), _bits(column.nulls)]
    if isinstance(column, Texts):
        return [_TEXT, column.used.data, _bits(column.nulls), column.sizes.astype(_SIZE).tobytes()]
    return [_VALUES, pack(as_list(column))]


def _unpacked(length: int, kind: str, values: bytes, bits: bytes | None = None, sizes: bytes = b"") -> Column:
    if kind == _VALUES:
        return _PackedValues(values, length)
    nulls = None if bits is None else np.unpackbits(np.frombuffer(bits, np.uint8), count=length).view(bool)
    if kind == _TEXT:
        return Texts(offsets_of(np.frombuffer(sizes, _SIZE).astype(np.int64)), np.frombuffer(values, np.uint8), nulls)
    return Numbers(np.frombuffer(values, kind), nulls)


def _bits(nulls: Array | None) -> bytes | None:
    return None if nulls is None else np.packbits(nulls).tobytes()
