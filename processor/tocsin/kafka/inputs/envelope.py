"""This module reads the fields from around a message's value: its headers, partition, offset and timestamp."""

from typing import Any

from tocsin.columns import Column, Numbers
from tocsin.kafka.client.message_columns import Messages
from tocsin.language.model.sources import Declared
from tocsin.plugin import MILLISECOND, TIME_MAX, Decoded, converter


def envelope_column(declared: Declared, messages: Messages, decoded: Decoded) -> Column:
    """Returns the column of one such field, and notes in `decoded` which values are unreadable."""
    if declared.metadata == "timestamp":
        stamps = messages.timestamps
        if stamps.min() >= 0 and stamps.max() <= TIME_MAX // MILLISECOND:
            return Numbers(stamps * MILLISECOND)
        return decoded.converted(declared.field, stamps.tolist(), _time_of)
    if declared.metadata:
        return Numbers(messages.partitions if declared.metadata == "partition" else messages.offsets)
    convert = converter(declared.field)

    def from_header(value: bytes) -> Any:
        try:
            text = value.decode()
        except UnicodeError:
            raise ValueError(f"the header {declared.header} is not UTF-8") from None
        return convert(text)

    assert messages.headers is not None
    # Of a header that is repeated, the last counts.
    values = [dict(headers).get(declared.header) if headers else None for headers in messages.headers]
    return decoded.converted(declared.field, values, from_header)


def _time_of(stamp: int) -> int | None:
    """Converts a timestamp in milliseconds, which is -1 for a message that has none."""
    if stamp * MILLISECOND > TIME_MAX:
        raise ValueError("the message's timestamp is past the year 9999")
    return stamp * MILLISECOND if stamp >= 0 else None
