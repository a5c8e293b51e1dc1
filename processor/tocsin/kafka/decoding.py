"""Messages to a batch for the engine."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from confluent_kafka import Message

from tocsin.engine.intake import Batch, from_topic
from tocsin.kafka.keys import decode_keys
from tocsin.language.sources import Source
from tocsin.plugin import MILLISECOND, SECOND, Decoded

_CLOCK_SKEW = 5 * SECOND


class Arrived:
    """The messages of one partition that aren't tombstones."""

    def __init__(self, messages: Sequence[Message], wall: int) -> None:
        self._wall = wall
        self.messages = messages
        self.values: list[Any] = list(map(Message.value, messages))
        try:
            self.size = sum(map(len, self.values))
        except TypeError:
            self.messages = [m for m, value in zip(messages, self.values, strict=True) if value is not None]
            self.values = [value for value in self.values if value is not None]
            self.size = sum(map(len, self.values))
        self.by_the_wall: list[int] = []
        """The offsets whose arrival was asked for, and is the wall and not their timestamp."""

    @cached_property
    def _stamps(self) -> list[int]:
        return list(map(itemgetter(1), map(Message.timestamp, self.messages)))

    @property
    def earliest(self) -> int:
        """No arrival is before this."""
        return min(min(self._stamps) * MILLISECOND, self._wall)

    @cached_property
    def times(self) -> Sequence[int]:
        arrivals, latest = [stamp * MILLISECOND for stamp in self._stamps], self._wall + _CLOCK_SKEW
        if not 0 <= min(arrivals) <= max(arrivals) <= latest:
            for n, message in enumerate(self.messages):
                if not 0 <= arrivals[n] <= latest:
                    arrivals[n] = self._wall
                    self.by_the_wall.append(message.offset() or 0)
        return arrivals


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
        batch, corrected = from_topic(source, decoded, arrived)
        return batch, decoded.refused, corrected
