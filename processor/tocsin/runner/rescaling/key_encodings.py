"""Makes a message's key from its value. The state has only the value, and a partitioner takes the bytes."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO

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
    yield lambda key: json.dumps(stream.key_object(key), separators=(",", ":"), ensure_ascii=False).encode()
    yield lambda key: json.dumps(stream.key_object(key)).encode()
    yield partial(_avro, header, b"")
    yield partial(_avro, header, _SECOND_BRANCH)


def _avro(header: bytes, before_each: bytes, key: Key) -> bytes | None:
    buffer = BytesIO()
    parts = key if isinstance(key, tuple) else (key,)
    for value in parts:
        if type(value) not in _AVRO_TYPES:
            return None
        buffer.write(before_each)
        fastavro.schemaless_writer(buffer, _AVRO_TYPES[type(value)], value)
    return header + buffer.getvalue()
