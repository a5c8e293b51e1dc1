"""This module moves a schema's id from a message's header to the front of its key or value.

Confluent's serializers put the same bytes in either place, so a format need only know them as a prefix.
"""

from typing import Any

from tocsin.columns import Blobs
from tocsin.kafka.client.message_columns import KEY_SCHEMA_ID, VALUE_SCHEMA_ID

_LONGEST = 256
"""A dead letter keeps this much of such a header, which is ample for a GUID and Protobuf's indexes."""


def framed(payloads: Blobs, headers: list[Any] | None, name: str) -> Blobs:
    """Puts each message's header of that name before its payload."""
    if not headers or not any(headers):
        return payloads
    # Of a header that is repeated, the last counts.
    ids = [dict(own).get(name) if own else None for own in headers]
    if not any(ids):
        return payloads
    pairs = zip(ids, payloads, strict=True)
    return Blobs.of([id + data if id and data is not None else data for id, data in pairs])


def schema_ids(headers: Any) -> dict[str, bytes]:
    """Returns those of one message's headers that name a schema."""
    found = dict(headers or ())
    return {name: id[:_LONGEST] for name in (KEY_SCHEMA_ID, VALUE_SCHEMA_ID) if (id := found.get(name))}
