"""Makes a message's key from its value. The state has only the value, and a partitioner takes the bytes."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro

from tocsin.columns import Key
from tocsin.engine.shuffle.message_keys import encode_key
from tocsin.language.model.streams import Stream

Encoding = Callable[[Key], bytes | None]

_AVRO_TYPES = {str: "string", int: "long", bool: "boolean"}
_HEADER = 5
"""The length of a registry's zero byte and the schema's id."""
_SECOND_BRANCH = b"\x02"
"""This selects the second branch of a union with null, which is how Avro has an optional field."""


def find_encoding(stream: Stream, samples: Sequence[tuple[Key, bytes]]) -> Encoding | None:
    """Returns the first common way to write a key that matches all the samples, which are keys and their bytes."""
    header = samples[0][1][:_HEADER] if samples else b""
    return next((write for write in _common(stream, header) if all(write(key) == data for key, data in samples)), None)


def _common(stream: Stream, header: bytes) -> Iterator[Encoding]:
    yield partial(encode_key, stream)
    yield from (partial(_binary, 4), partial(_binary, 8), _uuid)
    for frame in (b"", header):
        for value_of in (stream.key_object, lambda key: key):
            yield partial(_json, frame, value_of, separators=(",", ":"), ensure_ascii=False)
            yield partial(_json, frame, value_of)
        yield partial(_avro, frame, b"")
        yield partial(_avro, frame, _SECOND_BRANCH)


def _binary(size: int, key: Key) -> bytes | None:
    try:
        return int(key).to_bytes(size, signed=True) if isinstance(key, int | str) else None
    except (ValueError, OverflowError):
        return None


def _uuid(key: Key) -> bytes | None:
    try:
        return UUID(key).bytes if isinstance(key, str) else None
    except ValueError:
        return None


def _json(frame: bytes, value_of: Callable[[Key], Any], key: Key, **style: Any) -> bytes:
    return frame + json.dumps(value_of(key), **style).encode()


def _avro(header: bytes, before_each: bytes, key: Key) -> bytes | None:
    buffer = BytesIO()
    parts = key if isinstance(key, tuple) else (key,)
    for value in parts:
        if type(value) not in _AVRO_TYPES:
            return None
        buffer.write(before_each)
        fastavro.schemaless_writer(buffer, _AVRO_TYPES[type(value)], value)
    return header + buffer.getvalue()
