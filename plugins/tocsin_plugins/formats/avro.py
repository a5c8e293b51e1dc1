"""This module is the Avro format: bare, with a schema file, or in Confluent's framing, with a Schema Registry."""

from collections.abc import Callable, Sequence
from typing import Any

from tocsin.plugin import DocumentFormat, Field, Format, Use, hookimpl


class Avro(DocumentFormat):
    """A stand-in for the format until it is opened, so that checking a plan imports neither fastavro nor httpx."""

    name = "AVRO"
    takes_schema = True

    def open(self, use: Use) -> Format:
        from tocsin_plugins.formats._avro_messages import Bare, Framed

        return Framed(use) if use.schema is None else Bare(use)

    def document(self, payload: bytes) -> Any:
        raise ValueError("Avro can't be read without a schema")

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        raise ValueError("Avro can't be written without a schema")


@hookimpl
def register_formats() -> list[Format]:
    return [Avro()]
