"""Messages to a batch for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message

from tocsin.engine.intake import Batch, from_topic
from tocsin.kafka.keys import decode_keys
from tocsin.language.streams import Source
from tocsin.plugin import MILLISECOND, SECOND, Decoded

_CLOCK_SKEW = 5 * SECOND


@dataclass
class Arrived:
    """The messages of one partition that aren't tombstones."""

    messages: Sequence[Message]
    values: Sequence[Any]
    arrivals: Sequence[int]
    by_the_wall: list[int]
    """The offsets whose arrival is the wall, and not their timestamp."""


def arrive(messages: Sequence[Message], wall: int) -> Arrived:
    values = list(map(Message.value, messages))
    if not all(values):
        messages = [message for message, value in zip(messages, values, strict=True) if value is not None]
        values = [value for value in values if value is not None]
    arrivals = [stamp * MILLISECOND for _, stamp in map(Message.timestamp, messages)]
    by_the_wall = []
    if arrivals and not 0 <= min(arrivals) <= max(arrivals) <= wall + _CLOCK_SKEW:
        for n, message in enumerate(messages):
            if not 0 <= arrivals[n] <= wall + _CLOCK_SKEW:
                arrivals[n] = wall
                by_the_wall.append(message.offset() or 0)
    return Arrived(messages, values, arrivals, by_the_wall)


class SourceDecoder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._key_fields = source.key_fields
        self._decode = source.format.decoder([field for field in source.fields if field.name not in source.keys])

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        """Also gives the reasons for the refused messages, and how many times were corrected."""
        source = self.source
        values = self._decode(arrived.values)
        keys = decode_keys(self._key_fields, list(map(Message.key, arrived.messages))) if source.keys else Decoded([])
        key_columns, value_columns = iter(keys.columns), iter(values.columns)
        columns = [next(key_columns if field.name in source.keys else value_columns) for field in source.fields]
        decoded = Decoded(columns, keys.refused | values.refused)
        batch, corrected = from_topic(source, decoded, arrived.arrivals)
        return batch, decoded.refused, corrected
