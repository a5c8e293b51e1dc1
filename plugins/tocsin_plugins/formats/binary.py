"""This module is the format of the keys that Java's IntegerSerializer, LongSerializer and UUIDSerializer write.

A number is signed and big-endian, in four or eight bytes. Kafka writes a UUID as text, and others as its sixteen bytes.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tocsin.plugin import Decoded, DocumentFormat, Field, Format, Path, Type, hookimpl, quote

_SIZES = {Type.BYTE: 4, Type.INTEGER: 4, Type.UINT: 8, Type.BIGINT: 8}
_UUID = re.compile(rb"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_TEXT = re.compile(rb"[ -~]+")


class Binary(DocumentFormat):
    name = "BINARY"
    only_keys = True

    def document(self, payload: bytes) -> Any:
        if len(payload) in _SIZES.values():
            return int.from_bytes(payload, signed=True)
        if _UUID.fullmatch(payload):
            return payload.decode().lower()
        if _TEXT.fullmatch(payload):  # No standard UUID is sixteen such bytes, since its ninth is above 127.
            raise ValueError("it is text, which needs no KEY FORMAT")
        if len(payload) == 16:
            digits = payload.hex()  # `uuid.UUID` takes several times as long.
            return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
        raise ValueError(f"it has {len(payload):,} bytes, where an integer has 4, a long 8, and a UUID 16 or 36")

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        from tocsin.columns import Blobs  # Checking a plan must not load NumPy.

        if len(fields) != 1:
            raise ValueError("the key must be one field, which is a whole number or a UUID")
        [field] = fields
        decode_any = super().decoder([replace(field, path=Path.parse("$"))])

        def decode(payloads: Sequence[bytes]) -> Decoded:
            blobs, decoded = Blobs.of(payloads), Decoded([])
            size = next((size for size in (8, 4) if (blobs.sizes == size).all()), None)
            try:
                values = blobs.used.view(f">i{size}").tolist() if size else list(map(self.document, blobs))
            except ValueError:
                return decode_any(payloads)
            decoded.columns = [decoded.column(field, values)]
            return decoded

        return decode

    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        if len(fields) != 1 or not (fields[0].type.is_whole or fields[0].type is Type.STRING):
            raise ValueError("the key must be one field, which is a whole number or a STRING that holds a UUID")
        if size := _SIZES.get(fields[0].type):
            return lambda record: _number(record[0], size)
        return lambda record: _uuid(record[0])


def _number(number: int, size: int) -> bytes:
    try:
        return number.to_bytes(size, signed=True)
    except OverflowError:
        raise ValueError(f"the key {number} doesn't fit {size} bytes, so it must be a BIGINT") from None


def _uuid(text: str) -> bytes:
    if not _UUID.fullmatch(data := text.encode()):
        raise ValueError(f"the key {quote(text)} is not a UUID; other text needs no KEY FORMAT")
    return data.lower()


@hookimpl
def register_formats() -> list[Format]:
    return [Binary()]
