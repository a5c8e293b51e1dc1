"""This module turns a key into the bytes of a Kafka message's key, and finds the partition that those belong to."""

import ctypes
from collections.abc import Callable
from functools import cache
from itertools import starmap

import msgspec
import numpy as np

from tocsin.columns import Key, Keys
from tocsin.columns.flat import Array
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.kernels import Bytes, Ints, kernel
from tocsin.kernels.primitives import call
from tocsin.language.model.streams import Stream
from tocsin.plugin import Type

_MOST_KNOWN_KEYS = 2**19
"""The senders of all partitions together remember about this many keys, in some 50 MB."""
_json = msgspec.json.Encoder()
_HEADER_SIZES = np.ones(256, np.int64)
"""How many bytes come before the text in a string of MessagePack, by its first byte."""
_HEADER_SIZES[0xD9:0xDC] = 2, 3, 5


def key_writer(stream: Stream) -> Callable[[Key], bytes | None]:
    """Returns a function that makes a message's key: the text of the one key field, or a JSON object of several."""
    encode = _json.encode
    if len(stream.keys) > 1:
        as_object = _object_type(tuple(stream.keys))
        return lambda key: encode(as_object(*key))
    return lambda key: key.encode() if isinstance(key, str) else None if key in (None, ()) else encode(key)


def encode_key(stream: Stream, key: Key) -> bytes | None:
    return key_writer(stream)(key)


def _partitions_of(stream: Stream, keys: Keys, partitions: int) -> Array:
    """Returns the partition that Kafka's Java producer would choose for each key's bytes. No key counts as empty."""
    data, starts, ends = _stretches(stream, keys)
    chosen = np.empty(len(keys), np.int64)
    _choose(_murmur2(), data, starts, ends, len(keys), partitions, chosen)
    return chosen


class Partitioner:
    """Remembers the partitions of recent keys, since to write a key as JSON costs far more than to find it."""

    def __init__(self, stream: Stream, partitions: int) -> None:
        self._stream, self._partitions = stream, partitions
        self._known: KeyTable | None = None

    def partitions_of(self, keys: Keys) -> Array:
        if _is_text(self._stream):
            return _partitions_of(self._stream, keys, self._partitions)
        if self._known is None or len(self._known) * self._partitions > _MOST_KNOWN_KEYS:
            self._known = KeyTable()
            self._offset = self._known.add_column(WholeColumn("partition")).offset
            self._known.seal()
        known, count = self._known, len(self._known)
        slots = known.find_all(keys, adds=True)
        chosen = known.matrix[:, self._offset]
        chosen[count:] = _partitions_of(self._stream, known.keys_at(known.slots[count:]), self._partitions)
        return chosen[slots]


def _is_text(stream: Stream) -> bool:
    return [value.type for value in stream.keys.values()] == [Type.STRING]


def _stretches(stream: Stream, keys: Keys) -> tuple[Array, Array, Array]:
    """Returns the bytes of `key_writer` in one array, with where each key starts and ends. Text is used in place."""
    if _is_text(stream):
        starts = keys.offsets[:-1]
        return keys.data, starts + _HEADER_SIZES[keys.data[starts]], keys.offsets[1:]
    if len(stream.keys) > 1:
        lines = _json.encode_lines(starmap(_object_type(tuple(stream.keys)), keys))
    else:
        lines = _json.encode_lines(keys.tolist()).replace(b"null", b"").replace(b"[]", b"")
    data = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    return data, np.concatenate([[0], ends + 1])[:-1], ends


@cache
def _object_type(names: tuple[str, ...]) -> type[msgspec.Struct]:
    """A struct is made and encoded several times faster than a dict."""
    fields = {f"field_{n}": name for n, name in enumerate(names)}
    return msgspec.defstruct("Key", list(fields), rename=fields, gc=False)


@cache
def _murmur2() -> int:
    """Returns the address of librdkafka's partitioner, which is a pure function and ignores the topic."""
    from confluent_kafka import cimpl

    return ctypes.cast(ctypes.CDLL(cimpl.__file__).rd_kafka_msg_partitioner_murmur2, ctypes.c_void_p).value or 0


@kernel
def _choose(partitioner: int, data: Bytes, starts: Ints, ends: Ints, count: int, partitions: int, chosen: Ints) -> None:
    for n in range(count):
        # The result is a C int, so the upper half of the word means nothing.
        chosen[n] = call(partitioner, 0, data + starts[n], ends[n] - starts[n], partitions, 0, 0) & 0x7FFFFFFF
