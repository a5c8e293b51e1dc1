"""This module has the opened Protobuf formats: `Bare` for a .proto file, and `Framed` for a Schema Registry.

Here a frame includes the *message indexes* that follow the schema's id, and say which of its messages the payload is.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor

from tocsin.columns import Blobs
from tocsin.plugin import DocumentFormat, Field, Path, Retry, Use
from tocsin_plugins.formats._fast_reading import Decode, fast_decoder
from tocsin_plugins.formats._frames import by_frame, frame_for, frame_of
from tocsin_plugins.formats._hints import hinted
from tocsin_plugins.formats._registry import Registered, Registry
from tocsin_plugins.formats.protobuf.columns import ColumnReader
from tocsin_plugins.formats.protobuf.compiler import Schema
from tocsin_plugins.formats.protobuf.documents import Asked, MessageReader, PathReader
from tocsin_plugins.formats.protobuf.program import read_indexes
from tocsin_plugins.formats.protobuf.wire import varint
from tocsin_plugins.formats.protobuf.writing import schema_for, writer

_FIRST_MESSAGE = b"\0"
"""This is short for the indexes [0]."""
_MOST_INDEXES = 32
_MOST_READERS = 1024


class _Messages(DocumentFormat):
    name = "PROTOBUF"

    def __init__(self, use: Use) -> None:
        self._is_key = use.is_key
        self._read = self._general_reader(Asked(frozenset() if use.is_sample else None))

    @abstractmethod
    def locate(self, payload: bytes) -> tuple[Descriptor, int]:
        """Returns the type of a payload's message, and the byte at which that starts. Raises ValueError."""

    def groups(self, payloads: Blobs) -> dict[bytes, Any]:
        """Returns the positions of the payloads, by their frames."""
        return {}

    def document(self, payload: bytes) -> Any:
        return self._read(payload)

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Decode:
        def make_reader(frame: bytes) -> ColumnReader:
            message, start = self.locate(frame)
            return ColumnReader(message, fields, start)

        parse = self._general_reader(Asked.by(fields, explode))
        decode_any = partial(PathReader(fields, explode).read, parse=parse)
        return decode_any if explode else fast_decoder(make_reader, self.groups, decode_any)

    def _general_reader(self, asked: Asked) -> Callable[[bytes], Any]:
        reader_for = lru_cache(_MOST_READERS)(partial(MessageReader, asked=asked))

        def read(payload: bytes) -> Any:
            try:
                message, start = self.locate(payload)
                return reader_for(message).read(payload[start:])
            except ValueError as error:
                raise hinted(error, payload, "FRAMED" if self.is_framed else "BARE", self._is_key) from None

        return read


class Bare(_Messages):
    """Protobuf whose payloads are only a message, all of one type."""

    def __init__(self, use: Use) -> None:
        super().__init__(use)
        try:
            schema = Schema(use.schema or b"", use.imports)
        except Retry as retry:
            raise ValueError(str(retry)) from None
        self._message = schema.message_at([0]) if use.message is None else schema.message_named(use.message)

    def locate(self, payload: bytes) -> tuple[Descriptor, int]:
        return self._message, 0

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        return writer(self._message, fields, b"")


class Framed(_Messages):
    """Protobuf whose payloads begin with the id of their schema in a Schema Registry."""

    mark = b"\0"
    is_framed = True

    def __init__(self, use: Use) -> None:
        super().__init__(use)
        self._name = "Key" if use.is_key else "Value"
        self._registry = Registry(use, self.name, _parsed)

    def probe(self) -> str:
        return self._registry.probe()

    def prepare(self, payloads: Sequence[bytes]) -> None:
        self._registry.prepare(payloads)

    def locate(self, payload: bytes) -> tuple[Descriptor, int]:
        schema = self._registry.schema(frame := frame_of(payload))
        indexes, start = _indexes(payload, len(frame))
        return schema.message_at(indexes), start

    def groups(self, payloads: Blobs) -> dict[bytes, Any]:
        groups, codes = {}, np.empty(len(payloads), np.int64)
        read_indexes(payloads.offsets, payloads.data, len(payloads), codes)
        for frame, positions in (frames := by_frame(payloads)).items():
            own = codes if len(frames) == 1 else codes[positions]
            for code in [own.item(0)] if (own == own[0]).all() else np.unique(own).tolist():
                alike = (own == code).nonzero()[0]
                groups[frame + (code >> 3).to_bytes(code & 7, "little")] = alike if own is codes else positions[alike]
        return groups

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        text = schema_for(fields, self._name)
        message = Schema(text.encode(), {}).message_at([0])
        return writer(message, fields, frame_for(self._registry.register(text)) + _FIRST_MESSAGE)


def _parsed(found: Registered) -> Schema:
    return Schema(found.text.encode(), {name: text.encode() for name, text in found.references})


def _indexes(payload: bytes, place: int) -> tuple[list[int], int]:
    """Returns the message indexes at a place, and the place after them. They are zig-zag varints, after their count."""
    try:
        doubled, place = varint(payload, place)
        if doubled & 1 or doubled > 2 * _MOST_INDEXES:
            raise ValueError
        indexes = []
        for _ in range(doubled // 2):
            bits, place = varint(payload, place)
            indexes.append(bits >> 1 ^ -(bits & 1))
    except ValueError:
        raise ValueError("the payload has no message indexes after its schema's id") from None
    return indexes or [0], place
