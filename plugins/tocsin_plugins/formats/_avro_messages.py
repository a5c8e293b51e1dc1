"""This module has the opened Avro formats: `Bare` for a schema file, and `Framed` for a Schema Registry."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from tocsin.columns import Blobs
from tocsin.plugin import Decoded, DocumentFormat, Field, Path, Use
from tocsin_plugins.formats._avro_columns import ColumnReader, Unsupported
from tocsin_plugins.formats._avro_program import read_frames
from tocsin_plugins.formats._avro_schema import Schema, schema_for
from tocsin_plugins.formats._registry import Registry

_MAGIC = b"\0"
_FRAME = 5
"""A frame is the magic byte and the four bytes of a schema's id."""
_MOST_READERS = 1024


class _Messages(DocumentFormat):
    """What both forms share: a batch is grouped by schema, and each group goes to the fast reader if it can."""

    name = "AVRO"
    start = 0
    """A payload's value starts at this byte. The bytes before it are the frame, which names the schema."""

    @abstractmethod
    def schema(self, frame: bytes) -> Schema:
        """Returns the schema that a frame names. Raises ValueError if there is none."""

    def document(self, payload: bytes) -> Any:
        return self.schema(payload[: self.start]).read(payload, self.start)

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        decode_any, start = super().decoder(fields, explode), self.start

        @lru_cache(_MOST_READERS)
        def reader_for(frame: bytes) -> ColumnReader | None:
            """Returns the fast reader for a frame's schema, if there can be one. Raises ValueError."""
            try:
                return ColumnReader(self.schema(frame), fields, start)
            except Unsupported:
                return None

        def decode_alike(frame: bytes, payloads: Blobs) -> Decoded:
            reader = None
            with suppress(Exception):  # `decode_any` tells what is wrong with the schema.
                reader = reader_for(frame)
            if reader is None:
                return decode_any(payloads)
            columns, misfits = reader.read(payloads)
            decoded = Decoded(columns)
            if misfits:
                decoded.replace(misfits, decode_any([payloads[n] for n in misfits]))
            return decoded

        def decode(payloads: Sequence[bytes]) -> Decoded:
            blobs = Blobs.of(payloads)
            groups = _by_frame(blobs, start)
            if len(groups) == 1:
                return decode_alike(next(iter(groups)), blobs)
            parts = [decode_alike(frame, blobs.take(positions)) for frame, positions in groups.items()]
            whole = Decoded.joined(dict(zip(accumulate(map(len, groups.values()), initial=0), parts, strict=False)))
            return whole.taken(np.concatenate(list(groups.values())).argsort().tolist())

        return decode_any if explode else decode


class Bare(_Messages):
    """Avro whose payloads are only a value, all of the plan's one schema."""

    def __init__(self, schema: bytes) -> None:
        self._schema = Schema(schema)

    def schema(self, frame: bytes) -> Schema:
        return self._schema

    def document(self, payload: bytes) -> Any:
        try:
            return super().document(payload)
        except ValueError as error:
            if payload.startswith(bytes(2)):
                raise ValueError(f"{error}; if it comes by way of a Schema Registry, leave SCHEMA out") from None
            raise

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        return self._schema.writer(_flat(fields), b"", checked=True)


class Framed(_Messages):
    """Avro whose payloads begin with the id of their schema in a Schema Registry."""

    mark = _MAGIC
    start = _FRAME

    def __init__(self, use: Use) -> None:
        self._part = "key" if use.is_key else "value"
        self._registry = Registry(use.registry, f"{use.topic}-{self._part}")

    def probe(self) -> str:
        return self._registry.probe()

    def prepare(self, payloads: Sequence[bytes]) -> None:
        if payloads:
            frames = _by_frame(Blobs.of(payloads), _FRAME)
            self._registry.require([id for id in map(_id, frames) if id is not None])

    def schema(self, frame: bytes) -> Schema:
        if (id := _id(frame)) is not None:
            return self._registry.schema(id)
        if frame[:1] not in (b"", _MAGIC):
            raise ValueError(f"the magic byte is {frame[0]}, where a Schema Registry's messages have 0")
        raise ValueError("the payload doesn't start with a schema's id" if frame else "the payload is empty")

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        schema = schema_for(_flat(fields), self._part.title())
        id = self._registry.register(schema)
        return Schema(json.dumps(schema)).writer(fields, _MAGIC + id.to_bytes(_FRAME - 1), checked=False)


def _by_frame(payloads: Blobs, size: int) -> dict[bytes, Any]:
    """Returns the positions of the payloads, by their first `size` bytes."""
    frames = np.empty(len(payloads), np.int64)
    read_frames(payloads.offsets, payloads.data, len(payloads), size, frames)
    if (frames == frames[0]).all():
        return {payloads[0][:size]: range(len(payloads))}
    order = frames.argsort(kind="stable")
    groups = np.split(order, np.diff(frames[order]).nonzero()[0] + 1)
    return {payloads[group.item(0)][:size]: group for group in groups}


def _id(frame: bytes) -> int | None:
    """Returns a frame's schema id, or None. Ids are signed, and a registry would not understand a larger one."""
    return int.from_bytes(frame) if len(frame) == _FRAME and frame < b"\0\x80" else None


def _flat(fields: Sequence[Field]) -> Sequence[Field]:
    """Returns the fields. Raises ValueError if one has a PATH, since only flat records are written."""
    for field in fields:
        if field.location.steps != (field.name,):
            raise ValueError(f"{field.name} can't be written at its PATH")
    return fields
