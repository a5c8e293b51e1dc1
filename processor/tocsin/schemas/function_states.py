"""This module packs the state of a stateful function as MessagePack, together with the function's version.

A value comes back with the type that it had, or else it is refused. Left to itself, msgspec would turn a tuple into a
list and a Counter into a dict, and the function would then quietly compute something else.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from msgspec.msgpack import Ext

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_FACTORIES = {kind.__name__: kind for kind in (int, float, bool, str, list, dict, set, deque, Counter)}
_ARRAY, _SCALAR = 4, 5


class _Extension(NamedTuple):
    code: int
    parts_of: Callable[[Any], Iterable[Any]]
    from_parts: Callable[[list[Any]], Any]


def pack_state(version: int, state: dict[Any, Any]) -> bytes:
    """Raises TypeError for an object that is not plain data, and OverflowError for a number past 64 bits."""
    return _pack((version, _packable(state)))


def _packable(value: Any) -> Any:
    """Returns the value with an extension for each part that MessagePack has no type for."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict and _PLAIN.issuperset(map(type, value)):
        is_flat = _PLAIN.issuperset(map(type, value.values()))
        return value if is_flat else {name: _packable(item) for name, item in value.items()}
    if kind is list:
        return value if _PLAIN.issuperset(map(type, value)) else list(map(_packable, value))
    if extension := _EXTENSIONS.get(kind):
        return Ext(extension.code, _packed(list(extension.parts_of(value))))
    if kind.__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufcMmU":
        if kind.__name__ == "ndarray":
            return Ext(_ARRAY, _pack((value.dtype.str, value.shape, value.tobytes())))
        if type(item := value.item()) is not kind:  # Python has nothing for a long double.
            return Ext(_SCALAR, _packed([value.dtype.str, item]))
    raise TypeError(f"a {kind.__name__} can't be kept as state: keep its numbers, or bytes")


def _packed(value: Any) -> bytes:
    return _pack(_packable(value))


def _unpack_extension(code: int, data: memoryview) -> Any:
    parts = unpack_state(data)
    if code not in (_ARRAY, _SCALAR):
        return _FROM_PARTS[code](parts)
    import numpy as np

    if code == _SCALAR:
        return np.array(parts[1], parts[0])[()]
    dtype, shape, content = parts
    return np.frombuffer(bytearray(content), dtype).reshape(shape)


def _in_order(members: Iterable[Any]) -> list[Any]:
    """Equal sets give equal bytes, in any process."""
    return sorted(members, key=_packed)


def _factory_name(value: defaultdict[Any, Any]) -> str:
    name = getattr(value.default_factory, "__name__", "")
    if name not in _FACTORIES or _FACTORIES[name] is not value.default_factory:
        raise TypeError(f"a defaultdict can be kept as state only if it is one of {', '.join(_FACTORIES)}")
    return name


def _keys_and_values(value: dict[Any, Any]) -> list[Any]:
    return [list(value), list(value.values())]


def _dict(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(*parts, strict=True))


_EXTENSIONS: dict[type, _Extension] = {
    tuple: _Extension(6, iter, tuple),
    set: _Extension(7, _in_order, set),
    frozenset: _Extension(8, _in_order, frozenset),
    deque: _Extension(9, lambda value: [value.maxlen, *value], lambda parts: deque(parts[1:], parts[0])),
    dict: _Extension(10, _keys_and_values, _dict),
    OrderedDict: _Extension(11, _keys_and_values, lambda parts: OrderedDict(_dict(parts))),
    Counter: _Extension(12, _keys_and_values, lambda parts: Counter(_dict(parts))),
    defaultdict: _Extension(
        13,
        lambda value: [_factory_name(value), *_keys_and_values(value)],
        lambda parts: defaultdict(_FACTORIES[parts[0]], _dict(parts[1:])),
    ),
    datetime: _Extension(14, lambda value: [value.isoformat()], lambda parts: datetime.fromisoformat(*parts)),
    date: _Extension(15, lambda value: [value.isoformat()], lambda parts: date.fromisoformat(*parts)),
    timedelta: _Extension(16, lambda each: [each.days, each.seconds, each.microseconds], lambda ns: timedelta(*ns)),
    Decimal: _Extension(17, lambda value: [str(value)], lambda parts: Decimal(*parts)),
    complex: _Extension(18, lambda value: [value.real, value.imag], lambda parts: complex(*parts)),
    bytearray: _Extension(19, lambda value: [bytes(value)], lambda parts: bytearray(*parts)),
}
_FROM_PARTS = {extension.code: extension.from_parts for extension in _EXTENSIONS.values()}

_pack = msgspec.msgpack.Encoder().encode
unpack_state = msgspec.msgpack.Decoder(ext_hook=_unpack_extension).decode
"""This returns the version and the state."""
