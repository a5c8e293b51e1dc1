"""This module reads and writes Tocsin's own records, with the files in `schemas/`."""

import json
import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from io import BytesIO
from itertools import count
from typing import Any, cast

import fastavro

from tocsin.common.errors import RunError


@cache
def version(name: str) -> int:
    """Returns the version that is written. The schema of each earlier one is kept in a folder such as `schemas/v1`."""
    return next(n for n in count(1) if not files("tocsin.schemas").joinpath(f"v{n}", f"{name}.avsc").is_file())


def schema_json(name: str) -> dict[str, Any]:
    return cast(dict[str, Any], json.loads(files("tocsin.schemas").joinpath(f"{name}.avsc").read_bytes()))


@cache
def _schema(name: str) -> Any:
    return fastavro.parse_schema(schema_json(name))


@cache
def _readers(name: str) -> dict[bytes, tuple[Any, Any]]:
    """Maps a record's first byte, which is its version, to the schema that wrote it and any other to read it as."""
    earlier = {_version_byte(n): (_schema(f"v{n}/{name}"), _schema(name)) for n in range(1, version(name))}
    return earlier | {_version_byte(version(name)): (_schema(name), None)}


def _version_byte(number: int) -> bytes:
    return bytes([number << 1])  # Avro's zig-zag encoding.


def encode(name: str, /, **fields: Any) -> bytes:
    buffer, fields["version"] = BytesIO(), version(name)
    fastavro.schemaless_writer(buffer, _schema(name), fields)
    return buffer.getvalue()


def encode_state(body: bytes) -> bytes:
    return encode_states([body])[0]


def encode_states(bodies: Sequence[bytes]) -> list[bytes]:
    """Returns `encode("state", body=body)` for each body. There is one for each key, so it is spelt out for speed."""
    return list(map(operator.add, map(_state_header, map(len, bodies)), bodies))


def decode_state(data: bytes) -> bytes:
    """Returns the body of a state record."""
    return decode_states([data])[0]


def decode_states(values: Sequence[bytes]) -> list[bytes]:
    headers = list(map(_likely_header, map(len, values)))
    if all(map(bytes.startswith, values, headers)):
        return list(map(bytes.removeprefix, values, headers))
    return [decode("state", value)["body"] for value in values]


@lru_cache(maxsize=4096)
def _state_header(length: int) -> bytes:
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, "long", length)
    return _version_byte(version("state")) + buffer.getvalue()


@lru_cache(maxsize=4096)
def _likely_header(size: int) -> bytes:
    """Returns the header that a state record of this total size has. If none fits, returns one that can't match."""
    fitting = (header for n in range(2, min(size + 1, 8)) if len(header := _state_header(size - n)) == n)
    return next(fitting, bytes(size + 1))


def decode(name: str, data: bytes, named_unions: bool = False) -> dict[str, Any]:
    """Returns a record's fields. Raises RunError if it is damaged or of an unknown version.

    A record of an earlier version gets the defaults of the fields that it lacks. With `named_unions`, a record in a
    union comes as its name and its fields.
    """
    if (schemas := _readers(name).get(data[:1])) is None:
        raise RunError(
            f"a {name} record is not of format version {version(name)}: a later Tocsin wrote it, so upgrade; "
            "or another program writes to this app's topics"
        )
    try:
        record = fastavro.schemaless_reader(BytesIO(data), *schemas, return_record_name=named_unions)
        return cast(dict[str, Any], record)
    except (EOFError, ValueError, IndexError) as error:
        raise RunError(f"a {name} record is damaged: {error!r}") from error
