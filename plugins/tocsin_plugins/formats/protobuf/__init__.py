"""This package is the Protobuf format: bare, with a .proto file, or in Confluent's framing, with a Schema Registry.

`messages.py` has the opened formats, and is the place to start. `compiler.py` turns schemas into descriptors.
`documents.py` is the general reader, which has the rules, and `columns.py` is the fast one. `writing.py` encodes.
"""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from tocsin.plugin import DocumentFormat, Field, Format, Use, hookimpl


class Protobuf(DocumentFormat):
    """A stand-in for the format until it is opened, so that checking a plan needs none of its libraries."""

    name = "PROTOBUF"
    takes_schema = True
    takes_message = True

    def schema_imports(self, schema: bytes) -> list[str]:
        from tocsin_plugins.formats.protobuf.imports import imports_of

        return imports_of(schema)

    def open(self, use: Use) -> Format:
        if not find_spec("grpc_tools"):
            raise ValueError("Protobuf needs its libraries: pip install '.[protobuf]' in Tocsin's clone")
        from tocsin_plugins.formats.protobuf.messages import Bare, Framed

        return Framed(use) if use.schema is None else Bare(use)

    def document(self, payload: bytes) -> Any:
        raise ValueError("Protobuf can't be read without a schema")

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        raise ValueError("Protobuf can't be written without a schema")


@hookimpl
def register_formats() -> list[Format]:
    return [Protobuf()]
