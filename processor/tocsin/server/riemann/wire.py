"""This module has Riemann's Protobuf messages. A frame is one `Msg`, after its length in four bytes."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HEADER_BYTES = 4

_MESSAGES = {
    "Attribute": {"key": (1, "string"), "value": (2, "string")},
    "Event": {
        "time": (1, "int64"),
        "state": (2, "string"),
        "service": (3, "string"),
        "host": (4, "string"),
        "description": (5, "string"),
        "tags": (7, "string[]"),
        "ttl": (8, "float"),
        "attributes": (9, "Attribute[]"),
        "time_micros": (10, "int64"),
        "metric_sint64": (13, "sint64"),
        "metric_d": (14, "double"),
        "metric_f": (15, "float"),
    },
    "Query": {"string": (1, "string")},
    "Msg": {
        "ok": (2, "bool"),
        "error": (3, "string"),
        "states": (4, "Event[]"),  # The oldest clients send these. Their fields have the numbers of an event's.
        "query": (5, "Query"),
        "events": (6, "Event[]"),
    },
}


def _message_class(name: str) -> Any:
    """Describes the messages to the library, since generated code would tie Tocsin to some versions of it."""
    file, kinds = descriptor_pb2.FileDescriptorProto(name="riemann.proto"), descriptor_pb2.FieldDescriptorProto
    for title, fields in _MESSAGES.items():
        message = file.message_type.add(name=title)
        for field_name, (number, spelt) in fields.items():
            type = spelt.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if type == spelt else kinds.LABEL_REPEATED
            kind = (
                {"type": "TYPE_MESSAGE", "type_name": type} if type in _MESSAGES else {"type": f"TYPE_{type.upper()}"}
            )
            message.field.add(name=field_name, number=number, label=label, **kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


Msg = _message_class("Msg")


def framed(message: Any) -> bytes:
    body: bytes = message.SerializeToString()
    return len(body).to_bytes(HEADER_BYTES) + body


def refusal(reason: str) -> bytes:
    return framed(Msg(ok=False, error=reason))


ACKNOWLEDGEMENT = framed(Msg(ok=True))


def text(value: str | bytes) -> str:
    """Returns a string field's text. The library gives bytes for one that isn't UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
