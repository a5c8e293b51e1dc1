"""This module has the column for keys. Each is held as MessagePack, so equal keys have equal bytes."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from tocsin.columns.packed import Packed
from tocsin.columns.texts import Texts
from tocsin.kernels import Bytes, Ints, kernel
from tocsin.kernels.primitives import copy_bytes

Key = Any
"""A key is the value of the one key field. With no key field or several, it is a tuple."""

_Part = str | int | bool | None
encode_key = msgspec.msgpack.Encoder().encode
decode_key = msgspec.msgpack.Decoder(_Part | tuple[_Part, ...]).decode
_decode_all = msgspec.msgpack.Decoder(list[_Part | tuple[_Part, ...]]).decode
_LONGEST_HEADER = 5


class Keys(Packed):
    """This column's items are keys, and its bytes are their MessagePack."""

    __slots__ = ()

    @classmethod
    def of(cls, keys: Sequence[Key]) -> Self:
        if isinstance(keys, cls):
            return keys
        if isinstance(keys, Texts) and keys.nulls is None:
            offsets = np.empty(len(keys) + 1, np.int64)
            data = np.empty(len(keys.used) + _LONGEST_HEADER * len(keys), np.uint8)
            _add_headers(keys.offsets, keys.data, len(keys), offsets, data)
            return cls(offsets, data)
        header = 1 + 2 * (len(keys) >= 16) + 2 * (len(keys) >= 2**16)  # A MessagePack array's has 1, 3 or 5 bytes.
        return cls.split(memoryview(encode_key(keys if type(keys) is list else list(keys)))[header:], len(keys))

    @classmethod
    def of_fields(cls, columns: Sequence[Sequence[Any]], count: int) -> Self:
        """Makes the keys of that many records from a column for each key field."""
        if not columns:
            return cls(np.arange(count + 1), np.frombuffer(encode_key(()) * count, np.uint8))
        return cls.of(columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)))

    @classmethod
    def split(cls, used: Any, count: int) -> Self:
        """Makes a column from the bytes of `count` keys, as `used` has them. Raises ValueError if they are damaged."""
        offsets, data = np.empty(count + 1, np.int64), np.frombuffer(used, np.uint8)
        if not _find_offsets(data, len(data), count, offsets):
            raise ValueError("the keys are damaged")
        return cls(offsets, data)

    def tolist(self) -> list[Key]:
        return _decode_all(b"".join([b"\xdd", len(self).to_bytes(4), self.used.data]))


@kernel
def _add_headers(offsets: Ints, texts: Bytes, count: int, key_offsets: Ints, keys: Bytes) -> None:
    end = key_offsets[0] = 0
    for n in range(count):
        size = offsets[n + 1] - offsets[n]
        digits = 0 if size < 32 else 1 if size < 2**8 else 2 if size < 2**16 else 4
        keys[end] = 0xD9 + digits // 2 if digits else 0xA0 + size
        for digit in range(digits):
            keys[end + digits - digit] = size >> 8 * digit & 0xFF
        copy_bytes(keys + (end + 1 + digits), texts + offsets[n], size)
        end = key_offsets[n + 1] = end + 1 + digits + size


@kernel
def _find_offsets(data: Bytes, size: int, count: int, offsets: Ints) -> bool:
    end = offsets[0] = 0
    for n in range(count):
        values = 1
        while values:
            if end >= size:
                return False
            tag, values, end = int(data[end]), values - 1, end + 1
            if 0x90 <= tag < 0xA0:
                values += tag - 0x90
            elif 0xA0 <= tag < 0xC0:
                end += tag - 0xA0
            elif 0xCC <= tag <= 0xD3:
                end += 1 << (tag & 3)
            elif 0xD9 <= tag <= 0xDC:  # Text or an array, whose length follows.
                digits, length = 2 if tag == 0xDC else 1 << tag - 0xD9, 0
                for place in range(end, min(end + digits, size)):
                    length = length << 8 | data[place]
                values, end = (values + length, end + digits) if tag == 0xDC else (values, end + digits + length)
        offsets[n + 1] = end
    return end == size
