"""This module has the opened Avro formats: `Bare` for a schema file, and `Framed` for a Schema Registry."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from tocsin.plugin import Decoded, DocumentFormat, Field, Path, Use
from tocsin_plugins.formats._avro_columns import ColumnReader
from tocsin_plugins.formats._avro_schema import Schema, schema_for
from tocsin_plugins.formats._fast_reading import fast_decoder
from tocsin_plugins.formats._frames import by_frame, frame_for, frame_of
from tocsin_plugins.formats._hints import hinted
from tocsin_plugins.formats._registry import Registry


class _Messages(DocumentFormat):
    """What both forms share: a batch is grouped by schema, and each group goes to the fast reader if it can."""

    name = "AVRO"

    def __init__(self, use: Use) -> None:
        self._is_key = use.is_key

    @abstractmethod
    def schema(self, frame: bytes) -> Schema:
        """Returns the schema that a frame names. Raises ValueError if there is none."""

    def document(self, payload: bytes) -> Any:
        frame = frame_of(payload) if self.is_framed else b""
        try:
            return self.schema(frame).read(payload, len(frame))
        except ValueError as error:
            raise hinted(error, payload, "FRAMED" if self.is_framed else "BARE", self._is_key) from None

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        def make_reader(frame: bytes) -> ColumnReader:
            return ColumnReader(self.schema(frame), fields, len(frame))

        decode_any, grouped = super().decoder(fields, explode), by_frame if self.is_framed else lambda _: {}
        return decode_any if explode else fast_decoder(make_reader, grouped, decode_any)


class Bare(_Messages):
    """Avro whose payloads are only a value, all of the plan's one schema."""

    def __init__(self, use: Use) -> None:
        super().__init__(use)
        self._schema = Schema(use.schema or b"")

    def schema(self, frame: bytes) -> Schema:
        return self._schema

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        return self._schema.writer(_flat(fields), b"", checked=True)


class Framed(_Messages):
    """Avro whose payloads begin with the id of their schema in a Schema Registry."""

    mark = b"\0"
    is_framed = True

    def __init__(self, use: Use) -> None:
        super().__init__(use)
        self._registry = Registry(use, "AVRO", lambda found: Schema(found.text, [text for _, text in found.references]))

    def probe(self) -> str:
        return self._registry.probe()

    def prepare(self, payloads: Sequence[bytes]) -> None:
        self._registry.prepare(payloads)

    def schema(self, frame: bytes) -> Schema:
        return self._registry.schema(frame)

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        schema = json.dumps(schema_for(_flat(fields), "Key" if self._is_key else "Value"))
        return Schema(schema).writer(fields, frame_for(self._registry.register(schema)), checked=False)


def _flat(fields: Sequence[Field]) -> Sequence[Field]:
    """Returns the fields. Raises ValueError if one has a PATH, since only flat records are written."""
    for field in fields:
        if field.location.steps != (field.name,):
            raise ValueError(f"{field.name} can't be written at its PATH")
    return fields
