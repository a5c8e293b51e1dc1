"""This module encodes records as Protobuf messages, and makes the schema that an output registers."""

import re
import zlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Member
from google.protobuf.message import EncodeError
from google.protobuf.message_factory import GetMessageClass

from tocsin.plugin import SECOND, WIDE_DECIMALS, Field, Type, check_value, format_time, to_datetime
from tocsin_plugins.formats.protobuf import well_known
from tocsin_plugins.formats.protobuf.wire import is_map

Spell = Callable[[Any], Any]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TYPES = {
    Type.BIGINT: "int64",
    Type.DOUBLE: "double",
    Type.RATIONAL: "double",
    Type.DECIMAL: "string",
    Type.BOOLEAN: "bool",
    Type.STRING: "string",
    Type.TIMESTAMP: well_known.TIMESTAMP,
}
_NUMBERS = range(20_000, 2**25)
"""These field numbers are above the reserved ones, and take up to four bytes, which is all that the kernel reads.

Of outputs with a hundred fields, about one in 7,000 has two names with the same number.
"""
_UNITS = {"nano": 1, "nanos": 1, "ns": 1, "micros": 10**3, "us": 10**3, "seconds": 10**9, "s": 10**9}
_LARGEST_FLOAT = 3.4028235e38


def schema_for(fields: Sequence[Field], name: str) -> str:
    """Returns the text of an output's schema.

    Protobuf knows a field by its number, so each number is a hash of the field's name. A field can then come, go or
    move, and no reader with an older schema takes it for another.
    """
    names: dict[int, str] = {}
    lines = []
    for field in fields:
        if not _NAME.fullmatch(field.name):
            raise ValueError(f"Protobuf allows no field called {field.name!r}: give it another name with AS")
        if field.location.steps != (field.name,):
            raise ValueError(f"{field.name} can't be written at its PATH")
        number = _NUMBERS[zlib.crc32(field.name.encode()) % len(_NUMBERS)]
        if (other := names.setdefault(number, field.name)) != field.name:
            raise ValueError(f"{field.name} would get the field number of {other}: give one another name with AS")
        label = "repeated" if field.length or field.type.is_list else "optional"
        kind = "map<string, string>" if field.type is Type.MAP else f"{label} {_TYPES[field.type.item.widest]}"
        lines.append(f"  {kind} {field.name} = {number};\n")
    has_time = any(field.type.item is Type.TIMESTAMP for field in fields)
    imports = 'import "google/protobuf/timestamp.proto";\n' if has_time else ""
    return f'syntax = "proto3";\npackage tocsin;\n{imports}\nmessage {name} {{\n{"".join(lines)}}}\n'


def writer(message: Descriptor, fields: Sequence[Field], frame: bytes) -> Callable[[Sequence[Any]], bytes]:
    """Returns the function that encodes a record after the frame. Both raise ValueError for what doesn't fit."""
    ways = {n: way for n, field in enumerate(fields) if (way := _way_to(field, message))}
    if not ways:
        raise ValueError(f"{message.full_name} has none of the stream's fields")
    for member in message.fields:
        if member.is_required and all(way[0] is not member for way in ways.values()):
            raise ValueError(f"the schema requires a field {member.name}, and the stream doesn't have it")
    parts = [
        (n, [member.name for member in way[:-1]], way[-1].name, _spelling(fields[n], way[-1]), _takes_null(way[-1]))
        for n, way in ways.items()
    ]
    rivals, make = _rivals(ways), GetMessageClass(message)

    def write(record: Sequence[Any]) -> bytes:
        values: dict[str, Any] = {}
        try:
            for one, other in rivals:
                if record[one] is not None and record[other] is not None:
                    raise ValueError(f"{fields[one].name} and {fields[other].name} are of one oneof")
            for n, parents, name, spell, takes_null in parts:
                if (value := record[n]) is not None:
                    place = values
                    for parent in parents:
                        place = place.setdefault(parent, {})
                    place[name] = spell(value) if spell else value
                elif not takes_null:
                    raise ValueError(f"{name} is NULL, which would be read as 0: make it optional, or use COALESCE")
            data: bytes = make(**values).SerializeToString(deterministic=True)
        except (ValueError, TypeError, EncodeError) as error:
            raise ValueError(f"it doesn't fit the Protobuf schema: {str(error)[:200]}") from None
        return frame + data

    return write


def _way_to(field: Field, message: Descriptor) -> list[Member]:
    """Returns the members that lead to a field's place in a message, or none if the message has no place for it."""
    way: list[Member] = []
    for step in field.location.steps:
        if not isinstance(step, str) or (way and (way[-1].is_repeated or not way[-1].message_type)):
            raise ValueError(f"{field.name} can't be written at its PATH")
        within = way[-1].message_type if way else message
        member = within.fields_by_name.get(step) or next((m for m in within.fields if m.json_name == step), None)
        if member is None:
            return []
        way.append(member)
    return way


def _rivals(ways: dict[int, list[Member]]) -> list[tuple[int, int]]:
    """Returns the pairs of fields of which a message can hold only one."""
    chosen = {n: way for n, way in ways.items() if any(member.containing_oneof for member in way)}
    pairs = []
    for one, way in chosen.items():
        for other in (n for n in chosen if n > one):
            fork = next(((a, b) for a, b in zip(way, ways[other], strict=False) if a is not b), None)
            if fork and fork[0].containing_oneof and fork[0].containing_oneof is fork[1].containing_oneof:
                pairs.append((one, other))
    return pairs


def _takes_null(member: Member) -> bool:
    """Whether the member can be left out. One that would then be read as a number or a truth value can't."""
    return bool(member.has_presence or member.is_repeated or member.cpp_type == Member.CPPTYPE_STRING)


def _spelling(field: Field, member: Member) -> Spell | None:
    """Returns the function that converts a field's value for the library, or None if none is needed."""
    is_list = bool(field.length) or field.type.is_list
    if (field.type is Type.MAP, is_list) != (is_map(member), member.is_repeated and not is_map(member)):
        raise _mismatch(field, member)
    if field.type is Type.MAP:
        if any(part.type != Member.TYPE_STRING for part in member.message_type.fields):
            raise _mismatch(field, member)
        return lambda entries: {key: value for key, value in entries.items() if value is not None}
    spell = _item_spelling(field, member)
    return partial(_items, field.name, spell) if is_list else spell


def _items(name: str, spell: Spell | None, items: Sequence[Any]) -> Sequence[Any]:
    if None in items:
        raise ValueError(f"an item of {name} is NULL")
    return list(map(spell, items)) if spell else items


def _item_spelling(field: Field, member: Member) -> Spell | None:
    type, kind = field.type.item, member.cpp_type
    if kind == Member.CPPTYPE_MESSAGE:
        return _message_spelling(field, member)
    if member.type == Member.TYPE_STRING:
        return None if type is Type.STRING else partial(_text, type)
    if member.type == Member.TYPE_BYTES and type is Type.STRING:
        return str.encode
    if kind == Member.CPPTYPE_BOOL and type is Type.BOOLEAN:
        return None
    if kind == Member.CPPTYPE_ENUM and (type is Type.STRING or type.is_whole):
        return None
    if kind == Member.CPPTYPE_DOUBLE and type.is_number:
        return None if type.is_float else partial(check_value, type=Type.DOUBLE)
    if kind == Member.CPPTYPE_FLOAT and type.is_number:
        return _float
    if kind in (Member.CPPTYPE_INT32, Member.CPPTYPE_INT64, Member.CPPTYPE_UINT32, Member.CPPTYPE_UINT64):
        if type is Type.TIMESTAMP:
            unit = field.unit or _UNITS.get(member.name.rpartition("_")[2], 10**6)
            return lambda time: time * 1000 // unit
        if type.is_number:
            return None if type.is_whole else partial(check_value, type=Type.BIGINT)
    raise _mismatch(field, member)


def _message_spelling(field: Field, member: Member) -> Spell:
    type, name = field.type.item, member.message_type.full_name
    if name in well_known.WRAPPERS or name == well_known.GOOGLE_DECIMAL:
        spell = _item_spelling(field, member.message_type.fields_by_name["value"])
        return lambda value: {"value": spell(value) if spell else value}
    if name == well_known.TIMESTAMP and type is Type.TIMESTAMP:
        return lambda time: {"seconds": time // SECOND, "nanos": time % SECOND * 1000}
    if name == well_known.DATE and type is Type.TIMESTAMP:
        return lambda time: dict(zip(("year", "month", "day"), to_datetime(time).timetuple(), strict=False))
    if name == well_known.DURATION and type.is_number:
        return _duration
    if name == well_known.CONFLUENT_DECIMAL and type.is_number:
        return _confluent_decimal
    raise _mismatch(field, member)


def _mismatch(field: Field, member: Member) -> ValueError:
    return ValueError(f"{field.name} is a {field.type_name}, which {member.full_name} can't hold")


def _text(type: Type, value: Any) -> str:
    if type is Type.TIMESTAMP:
        return format_time(value)
    if type is Type.RATIONAL:
        return str(check_value(value, Type.DOUBLE))
    return f"{value:f}" if type is Type.DECIMAL else str(value).lower()


def _float(value: Any) -> float:
    number: float = check_value(value, Type.DOUBLE)
    if abs(number) > _LARGEST_FLOAT:
        raise ValueError("a number is too large for a float")
    return number


def _duration(value: Any) -> dict[str, int]:
    seconds, rest = WIDE_DECIMALS.divmod(check_value(value, Type.DECIMAL), 1)
    return {"seconds": int(seconds), "nanos": int(rest * 10**9)}


def _confluent_decimal(value: Any) -> dict[str, Any]:
    number: Decimal = check_value(value, Type.DECIMAL)
    _, digits, exponent = number.as_tuple()
    unscaled = int(WIDE_DECIMALS.scaleb(number, -int(exponent)))
    data = unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)
    return {"value": data, "precision": len(digits), "scale": -int(exponent)}
