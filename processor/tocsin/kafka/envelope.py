"""Fields from around a message's value: its headers, partition, offset and timestamp."""

from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import Message

from tocsin.language.sources import Declared
from tocsin.plugin import MILLISECOND, TIME_MAX, converter


def _timestamp(message: Message) -> int | None:
    time = message.timestamp()[1] * MILLISECOND
    return time if 0 <= time <= TIME_MAX else None


_METADATA: dict[str, Callable[[Message], Any]] = {
    "partition": Message.partition,
    "offset": Message.offset,
    "timestamp": _timestamp,
}


def envelope_column(declared: Declared, messages: Sequence[Message], refused: dict[int, str]) -> list[Any]:
    """Adds to `refused`. Of a header that is repeated, the last counts."""
    if declared.metadata:
        return list(map(_METADATA[declared.metadata], messages))
    convert, column = converter(declared.field), [None] * len(messages)
    for n, message in enumerate(messages):
        try:
            headers: dict[Any, Any] = dict(message.headers() or ())
            if (value := headers.get(declared.header)) is not None:
                column[n] = convert(value.decode())
        except (ValueError, SystemError) as error:  # The client raises either for a name that is not UTF-8.
            reason = "not UTF-8" if isinstance(error, UnicodeError | SystemError) else error
            refused.setdefault(n, f"header {declared.header}: {reason}")
    return column
