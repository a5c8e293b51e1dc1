"""The engine's state as the keys and values of a compacted topic. `schemas/state.avsc` has the format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from tocsin import avro
from tocsin.compiler.runtime import Key
from tocsin.plugin import TIME_MIN, WHOLE_MAX, WHOLE_MIN

NO_CLOCK = TIME_MIN - 1
END_OF_TIME = 2**62

Changes = dict[bytes, bytes | None]
"""None deletes."""

Chunks = Mapping[int, Any]
"""The sealed parts of one log, by the position of their first entry."""

_DECIMAL, _FRACTION, _LONG = 1, 2, 3


def _pack_decimal(value: Decimal) -> Ext:
    return Ext(_DECIMAL, str(value).encode())


def _pack_fraction(value: Any) -> Ext:
    if not isinstance(value, Fraction):
        raise TypeError(f"a {type(value).__name__} can't be kept as state")
    # In hexadecimal, since Python limits the length of a number's decimal text.
    return Ext(_FRACTION, b"%x/%x" % value.as_integer_ratio())


def _without_long_numbers(value: Any) -> Any:
    """A group's running sum may pass 64 bits, and come back."""
    if isinstance(value, dict):
        return {name: _without_long_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_long_numbers, value))
    return Ext(_LONG, b"%x" % value) if isinstance(value, int) and not WHOLE_MIN <= value <= WHOLE_MAX else value


def _unpack_exact(code: int, data: memoryview) -> Decimal | Fraction | int:
    text = str(data, "ascii")
    if code == _DECIMAL:
        return Decimal(text)
    if code == _LONG:
        return int(text, 16)
    numerator, denominator = text.split("/")
    return Fraction(int(numerator, 16), int(denominator, 16))


# MessagePack that gives a Decimal or a Fraction back as it was. A tuple comes back as a list.
pack = msgspec.msgpack.Encoder(decimal_format=_pack_decimal, enc_hook=_pack_fraction).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_unpack_exact).decode
_name = msgspec.json.Encoder().encode


class StateWriter:
    """Writes the records of one key space."""

    def __init__(self, space: str, changes: Changes) -> None:
        self._space = space
        self._changes = changes

    def clocks(self, clocks: tuple[int, dict[str, int]] | None) -> None:
        self._put(("clock", self._space), clocks)

    def shuffle(self, places: list[Any] | None) -> None:
        self._put(("shuffle", self._space), places)

    def key(self, key: Key, cells: dict[str, Any] | None) -> None:
        self._put(("key", self._space, key), cells)

    def chunk(self, key: Key, cell: str, start: int, entries: msgspec.Raw | None) -> None:
        self._put(("chunk", self._space, key, cell, start), entries)

    def _put(self, name: tuple[Any, ...], body: Any) -> None:
        try:
            self._changes[_name(name)] = None if body is None else avro.encode_state(pack(body))
        except OverflowError:
            self._changes[_name(name)] = avro.encode_state(pack(_without_long_numbers(body)))


@dataclass
class SavedSpace:
    """The records of one key space, with their values still encoded."""

    clocks: tuple[int, dict[str, int]] | None = None
    shuffle: list[Any] | None = None
    keys: dict[Key, bytes] = field(default_factory=dict)
    chunks: dict[Key, dict[str, dict[int, bytes]]] = field(default_factory=dict)

    def take(self, key: Key) -> tuple[dict[str, Any], dict[str, Chunks]]:
        """A key's cells, and the chunks of each."""
        logs = self.chunks.pop(key, {})
        chunks: dict[str, Chunks] = {cell: {at: _body(v) for at, v in log.items()} for cell, log in logs.items()}
        return _body(self.keys.pop(key)), chunks


def sort_record(name: bytes, value: bytes, spaces: dict[str, SavedSpace]) -> None:
    kind, space, *rest = msgspec.json.decode(name)
    saved = spaces.get(space) or spaces.setdefault(space, SavedSpace())
    if kind == "clock":
        saved.clocks = _body(value)
        return
    if kind == "shuffle":
        saved.shuffle = _body(value)
        return
    key = tuple(rest[0]) if isinstance(rest[0], list) else rest[0]
    if kind == "key":
        saved.keys[key] = value
    else:
        saved.chunks.setdefault(key, {}).setdefault(rest[1], {})[rest[2]] = value


def _body(value: bytes) -> Any:
    return unpack(avro.decode_state(value))
