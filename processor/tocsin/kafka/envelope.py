"""Fields from around a message's value: its headers, partition, offset and timestamp."""

from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import Message

from tocsin.language.sources import Declared
from tocsin.plugin import MILLISECOND, TIME_MAX, Decoded, converter


def _timestamp(message: Message) -> int | None:
    """Kafka gives -1 for a message that has no timestamp."""
    if (time := message.timestamp()[1] * MILLISECOND) > TIME_MAX:
        raise ValueError("the message's timestamp is past the year 9999")
    return time if time >= 0 else None


_METADATA: dict[str, Callable[[Message], Any]] = {
    "partition": Message.partition,
    "offset": Message.offset,
    "timestamp": _timestamp,
}


_NOT_TEXT = object()


def envelope_column(declared: Declared, messages: Sequence[Message], decoded: Decoded) -> list[Any]:
    """Notes in `decoded` which values are unreadable."""
    if declared.metadata:
        read = _METADATA[declared.metadata]
        try:
            return list(map(read, messages))
        except ValueError:
            return decoded.converted(declared.field, messages, read)
    convert = converter(declared.field)

    def from_header(text: object) -> Any:
        if text is _NOT_TEXT:
            raise ValueError(f"the header {declared.header} is not UTF-8")
        return convert(text)

    return decoded.converted(declared.field, (_header(message, declared.header) for message in messages), from_header)


def _header(message: Message, name: str | None) -> object:
    """Of a header that is repeated, the last counts."""
    try:
        headers: dict[Any, Any] = dict(message.headers() or ())
        return None if (value := headers.get(name)) is None else value.decode()
    except (ValueError, SystemError):  # The client raises either for a name that is not UTF-8.
        return _NOT_TEXT
