"""This module has what the readers need to know of Protobuf's encoding, and the limit on a payload's size."""

from google.protobuf.descriptor import Descriptor, FieldDescriptor

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)
MOST_VALUES = 10_000_000
"""A payload has at most this many values, counting those that it leaves out. Two bytes can stand for thousands."""

_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: FIXED64,
    FieldDescriptor.TYPE_FIXED64: FIXED64,
    FieldDescriptor.TYPE_SFIXED64: FIXED64,
    FieldDescriptor.TYPE_FLOAT: FIXED32,
    FieldDescriptor.TYPE_FIXED32: FIXED32,
    FieldDescriptor.TYPE_SFIXED32: FIXED32,
    FieldDescriptor.TYPE_STRING: DELIMITED,
    FieldDescriptor.TYPE_BYTES: DELIMITED,
    FieldDescriptor.TYPE_MESSAGE: DELIMITED,
    FieldDescriptor.TYPE_GROUP: START_GROUP,
}
_MESSAGE_VALUES = 8
"""A message itself takes as much memory as this many values."""


def wire_type(field: FieldDescriptor) -> int:
    return _WIRE_TYPES.get(field.type, VARINT)


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns a varint and the place after it. Raises ValueError."""
    number = 0
    for n, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * n
        if byte < 128:
            return number, start + n + 1
    raise ValueError("the payload doesn't fit its Protobuf schema: a number doesn't end")


def messages_within(root: Descriptor) -> list[Descriptor]:
    """Returns a message's type, and each type that it can hold at any depth."""
    found, seen = [root], {root}
    for message in found:
        inner = dict.fromkeys(f.message_type for f in message.fields if f.message_type and f.message_type not in seen)
        found += inner
        seen.update(inner)
    return found


def surely_small(root: Descriptor) -> int:
    """Returns the size in bytes up to which a payload can't have too many values."""
    return 2 * MOST_VALUES // (_MESSAGE_VALUES + max(len(message.fields) for message in messages_within(root)))


def check_size(root: Descriptor, payload: bytes) -> None:
    """Raises ValueError if the payload has too many values. It leaves most other faults to the parser."""
    stack: list[tuple[Descriptor | None, int]] = [(root, len(payload))]
    place = values = 0
    while stack and values <= MOST_VALUES:
        message, end = stack[-1]
        if place >= end:
            stack.pop()
            continue
        tag, place = varint(payload, place)
        field, kind, size = message and message.fields_by_number.get(tag >> 3), tag & 7, 0
        if kind in (VARINT, DELIMITED):
            size, place = varint(payload, place)
        inner = field.message_type if field else None
        values += 1
        if kind == START_GROUP or (kind == DELIMITED and inner):
            stack.append((inner, end if kind == START_GROUP else min(end, place + size)))
            values += _MESSAGE_VALUES + (len(inner.fields) if inner else 0)
        elif kind == END_GROUP:
            stack.pop()
        elif kind == DELIMITED:
            place += size
            values += min(size, end) if field and wire_type(field) != DELIMITED else 0  # They are packed numbers.
        else:
            place += {FIXED64: 8, FIXED32: 4}.get(kind, 0)
    if values > MOST_VALUES:
        raise ValueError(f"the payload has over {MOST_VALUES:,} values")
