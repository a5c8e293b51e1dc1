"""Writes RetractorDB's dump format, which has no header, is little-endian, and is packed at the declared widths."""

import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tocsin.plugin import Capture, Field, Type

_CODES = {
    Type.BYTE: "B",
    Type.INTEGER: "i",
    Type.UINT: "I",
    Type.BIGINT: "q",
    Type.RATIONAL: "ii",
    Type.DECIMAL: "d",
    Type.FLOAT: "f",
    Type.DOUBLE: "d",
    Type.BOOLEAN: "?",
    Type.TIMESTAMP: "q",
}


def record_size(fields: Sequence[Field]) -> int:
    sizes = {type: struct.calcsize(f"<{code}") for type, code in _CODES.items()}
    return sum(sizes.get(field.type, field.size or 0) * (field.length or 1) for field in fields)


def write_raw(capture: Capture) -> bytes:
    """Encodes a capture. The format has no NULL, so zeros stand for that, for missing history and for overflow."""
    layouts = [struct.Struct(f"<{_CODES.get(field.type) or f'{field.size or 0}s'}") for field in capture.fields]
    return bytes(record_size(capture.fields) * capture.missing) + b"".join(
        _pack(layout, item, field.type)
        for record in capture.records
        for field, layout, value in zip(capture.fields, layouts, record[2:], strict=True)
        for item in ([value] if field.length is None else value)
    )


def _pack(layout: struct.Struct, value: Any, type: Type) -> bytes:
    if value is None:
        return bytes(layout.size)
    if type is Type.STRING:
        value = value.encode()
    try:
        return layout.pack(*Fraction(*value).as_integer_ratio()) if type is Type.RATIONAL else layout.pack(value)
    except (struct.error, OverflowError):
        return bytes(layout.size)
