"""Message keys: the text of the one KEY field, or a JSON object of several."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tocsin.compiler.runtime import Key
from tocsin.language.streams import Stream
from tocsin.plugin import Decoded, Field, Type, from_text, show


def encode_key(stream: Stream, key: Key) -> bytes | None:
    if isinstance(key, tuple):
        return msgspec.json.encode(dict(zip(stream.keys, key, strict=True))) if key else None
    return None if key is None else str(key).encode()


def decode_keys(fields: Sequence[Field], keys: Sequence[Any]) -> Decoded:
    if len(fields) == 1 and fields[0].type is Type.STRING:
        try:
            return Decoded([list(map(bytes.decode, keys))])
        except (TypeError, UnicodeDecodeError):
            pass
    decoded = Decoded([[None] * len(keys) for _ in fields])
    for n, key in enumerate(keys):
        try:
            for column, value in zip(decoded.columns, _decode_key(fields, key), strict=True):
                column[n] = value
        except (ValueError, RecursionError) as error:
            decoded.refused[n] = f"the message key: {'not UTF-8' if isinstance(error, UnicodeError) else error}"
    return decoded


def _decode_key(fields: Sequence[Field], key: bytes | None) -> list[Any]:
    if key is None:
        raise ValueError(f"there is none, and {fields[0].name} is declared KEY")
    if len(fields) == 1:
        return [from_text(key.decode(), fields[0].type)]
    parts = msgspec.json.decode(key, type=dict[str, Any])
    return [None if parts.get(f.name) is None else from_text(show(parts[f.name]), f.type) for f in fields]
