"""The engine's state as the keys and values of a compacted topic. `schemas/state.avsc` has the format."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from itertools import islice, repeat
from typing import Any, cast

import msgspec
from msgspec.msgpack import Ext

from tocsin.columns import Key
from tocsin.plugin import TIME_MIN, WHOLE_MAX, WHOLE_MIN
from tocsin.schemas import avro

NO_CLOCK = TIME_MIN - 1
END_OF_TIME = 2**62

Changes = dict[bytes, bytes | None]
"""None deletes."""

Chunks = Mapping[int, Any]
"""In version 1: the sealed parts of one log, by the position of their first entry."""

Clocks = Sequence[Any]
"""A space's own, that of each source, and for each GROUP BY the start of the first period that isn't closed.

Last, and only if there is any, comes what the wall has decided, by name.
"""

BLOCK_RECORD = b'["block",'
"""How the name of a block's record begins."""
STEP = 2000
"""How many records are saved or restored at once. A restore pauses between steps."""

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


def unpacker(shape: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(shape, ext_hook=_unpack_exact).decode


# MessagePack that gives a Decimal or a Fraction back as it was. A tuple comes back as a list.
pack = msgspec.msgpack.Encoder(decimal_format=_pack_decimal, enc_hook=_pack_fraction).encode
unpack = unpacker(Any)
_name = msgspec.json.Encoder().encode


def pack_any(body: Any) -> bytes:
    try:
        return pack(body)
    except OverflowError:
        return pack(_without_long_numbers(body))


class StateWriter:
    """Writes the records of one key space."""

    def __init__(self, space: str, changes: Changes) -> None:
        self._space = space
        self._changes = changes

    def clocks(self, clocks: Clocks | None) -> None:
        self._put(("clock", self._space), clocks)

    def shuffle(self, body: list[Any] | None, *part: Any) -> None:
        self._put(("shuffle", self._space, *part), body)

    def keys(self, keys: Iterable[Key], cells: Sequence[dict[str, Any]]) -> None:
        try:
            bodies = list(map(pack, cells))
        except OverflowError:
            bodies = list(map(pack_any, cells))
        names = map(_name, zip(repeat("key"), repeat(self._space), keys))
        self._changes.update(zip(names, avro.encode_states(bodies), strict=True))

    def delete_key(self, key: Key, chunks: Iterable[tuple[str, int]] = ()) -> None:
        """Also deletes these chunks of version 1, each given by its cell and its position."""
        self._put(("key", self._space, key), None)
        for chunk in chunks:
            self._put(("chunk", self._space, key, *chunk), None)

    def block(self, number: int, value: bytes | None) -> None:
        self._changes[_name(("block", self._space, number))] = value

    def _put(self, name: tuple[Any, ...], body: Any) -> None:
        self._changes[_name(name)] = None if body is None else avro.encode_state(pack_any(body))


@dataclass
class SavedSpace:
    """The records of one key space, with their values still encoded."""

    clocks: Clocks | None = None
    shuffle: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    keys: list[Key] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    """Of each of the keys. A flow has these and chunks only in version 1, and now has blocks instead."""
    chunks: dict[Key, dict[str, dict[int, bytes]]] = field(default_factory=dict)
    blocks: dict[int, bytes] = field(default_factory=dict)

    def cells_from(self, place: int, count: int) -> list[dict[str, Any]]:
        return list(map(unpack, avro.decode_states(self.values[place : place + count])))

    def chunks_of(self, key: Key, cell: str) -> Chunks:
        chunks = self.chunks.get(key, {}).get(cell, {})
        return {start: _body(value) for start, value in chunks.items()}

    def chunk_names(self, key: Key) -> list[tuple[str, int]]:
        return [(cell, start) for cell, chunks in self.chunks.get(key, {}).items() for start in chunks]


def sort_records(records: Mapping[bytes, bytes]) -> Generator[None, None, dict[str, SavedSpace]]:
    """By their space, in small steps."""
    spaces: defaultdict[str, SavedSpace] = defaultdict(SavedSpace)
    names, values = iter(records), iter(records.values())
    while some := list(islice(names, STEP)):
        for name, value in zip(msgspec.json.decode(b"[%b]" % b",".join(some)), values, strict=False):
            kind, saved = name[0], spaces[name[1]]
            if kind == "clock":
                saved.clocks = _body(value)
            elif kind == "shuffle":
                saved.shuffle[tuple(name[2:])] = _body(value)
            elif kind == "block":
                saved.blocks[name[2]] = value
            else:
                key = tuple(name[2]) if type(name[2]) is list else name[2]
                if kind == "key":
                    saved.keys.append(key)
                    saved.values.append(value)
                else:
                    saved.chunks.setdefault(key, {}).setdefault(name[3], {})[name[4]] = value
        yield
    return dict(spaces)


def spaces_in(records: Mapping[bytes, bytes]) -> dict[str, SavedSpace]:
    """The same, all at once."""
    steps = sort_records(records)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(dict[str, SavedSpace], end.value)


def _body(value: bytes) -> Any:
    return unpack(avro.decode_state(value))
