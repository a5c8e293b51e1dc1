"""Reads and writes Tocsin's own records, with the files in `schemas/`."""

import json
from functools import cache, lru_cache
from importlib.resources import files
from io import BytesIO
from typing import Any, cast

import fastavro

from tocsin.errors import RunError

VERSION = 1
"""Of every stored format. It is each record's first field, so it can be read without knowing the rest."""

_VERSION_BYTE = bytes([VERSION << 1])  # Avro's zig-zag encoding.


def schema_json(name: str) -> dict[str, Any]:
    return cast(dict[str, Any], json.loads(files("tocsin.schemas").joinpath(f"{name}.avsc").read_bytes()))


@cache
def _schema(name: str) -> Any:
    return fastavro.parse_schema(schema_json(name))


def encode(name: str, /, **fields: Any) -> bytes:
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, _schema(name), {"version": VERSION, **fields})
    return buffer.getvalue()


def encode_state(body: bytes) -> bytes:
    """The same as `encode("state", body=body)`. A commit has one for each changed key, so it is spelt out."""
    return _state_header(len(body)) + body


@lru_cache(maxsize=4096)
def _state_header(length: int) -> bytes:
    data = encode("state", body=bytes(length))
    return data[: len(data) - length]


def decode_state(data: bytes) -> bytes:
    """Gives the body."""
    if data.startswith(_VERSION_BYTE):
        for size in (2, 3):
            if len(data) >= size and data[size - 1] < 0x80 and data.startswith(_state_header(len(data) - size)):
                return data[size:]
    return cast(bytes, decode("state", data)["body"])


def decode(name: str, data: bytes, named_unions: bool = False) -> dict[str, Any]:
    """With `named_unions`, a record in a union comes as its name and its fields."""
    if not data.startswith(_VERSION_BYTE):
        raise RunError(
            f"a {name} record is not of format version {VERSION}: a later Tocsin wrote it, so upgrade; "
            "or another program writes to this app's topics"
        )
    try:
        return cast(
            dict[str, Any],
            fastavro.schemaless_reader(BytesIO(data), _schema(name), None, return_record_name=named_unions),
        )
    except (EOFError, ValueError, IndexError) as error:
        raise RunError(f"a {name} record is damaged: {error!r}") from error
