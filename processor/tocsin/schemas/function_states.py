"""This module packs the state of a stateful function as MessagePack, together with the function's version."""

from collections import deque
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from tocsin.plugin import without_numpy

_ARRAY, _SET, _DEQUE = 4, 5, 6
_NESTING = {dict, list, tuple, set}


def pack_state(version: int, state: dict[Any, Any]) -> bytes:
    """Raises TypeError for an object that is not plain data, and OverflowError for a number past 64 bits."""
    return _pack((version, _with_sets(state)))


def _with_sets(value: Any) -> Any:
    """Returns the value with an extension for each set, which msgspec would pack as a list."""
    if type(value) is set:
        return Ext(_SET, _pack(dict.fromkeys(sorted(value, key=_pack))))  # As keys, tuples come back as tuples.
    if isinstance(value, dict) and not _NESTING.isdisjoint(map(type, value.values())):
        return {name: _with_sets(item) for name, item in value.items()}
    if isinstance(value, list | tuple) and not _NESTING.isdisjoint(map(type, value)):
        return list(map(_with_sets, value))
    return value


def _pack_other(value: Any) -> Any:
    if isinstance(value, deque):
        return Ext(_DEQUE, _pack((value.maxlen, _with_sets(list(value)))))
    if type(value).__module__ == "numpy" and hasattr(value, "dtype"):
        if value.ndim and value.dtype.kind in "biufcMmU":
            return Ext(_ARRAY, _pack((value.dtype.str, value.shape, value.tobytes())))
        if not value.ndim and (plain := without_numpy(value)) is not value:
            return plain
    raise TypeError(f"a {type(value).__name__} can't be kept as state: keep its numbers, or bytes")


def _unpack_other(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        import numpy as np

        dtype, shape, content = unpack_state(data)
        return np.frombuffer(bytearray(content), dtype).reshape(shape)
    if code == _DEQUE:
        longest, items = unpack_state(data)
        return deque(items, longest)
    return set(unpack_state(data))


_pack = msgspec.msgpack.Encoder(enc_hook=_pack_other).encode
unpack_state = msgspec.msgpack.Decoder(ext_hook=_unpack_other).decode
"""This returns the version and the state."""
