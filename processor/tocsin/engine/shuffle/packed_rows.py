"""This module packs rows into the bytes of a shuffle batch. `docs/internals/formats.md` has the layout."""

from tocsin.columns import Keys, whole_array
from tocsin.engine.shuffle.rows import NO_ROWS, Rows
from tocsin.engine.state.packed_columns import pack_column, unpack_column
from tocsin.schemas.msgpack import pack, unpack

_WHOLE = "<i8"


def pack_rows(rows: Rows) -> bytes:
    if not rows:
        return b""
    return pack([rows.watermarks.tobytes(), rows.times.tobytes(), rows.keys.used.data, *map(pack_column, rows.columns)])


def unpack_rows(data: bytes, length: int, version: int) -> Rows:
    if not length:
        return NO_ROWS
    if version == 1:
        return Rows.of(unpack(data))
    watermarks, times, keys, *packed = unpack(data)
    columns = [unpack_column(length, *column) for column in packed]
    watermarks, times = (whole_array(unpack_column(length, _WHOLE, data)) for data in (watermarks, times))
    return Rows(watermarks, times, Keys.split(keys, length), columns)
