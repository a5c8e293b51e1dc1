"""This module holds a batch of one topic's messages in columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, overload

import numpy as np
from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from tocsin.columns import Blobs, as_list, taken
from tocsin.columns.flat import Array

KEY_SCHEMA_ID, VALUE_SCHEMA_ID = "__key_schema_id", "__value_schema_id"
"""Confluent's serializers can name a schema in these headers, and not in a prefix."""
_QUOTE, _SPACE = b'" '


def may_be_encoded(first: Any, size: Any) -> Any:
    """Whether a key of this first byte and size could pass for text, and be something else if a header names a schema.

    A string of JSON starts with a quote, and one of Avro with twice its length. Avro's unions and Protobuf's first
    fields start with a control character. Only these keys' headers are read, since that takes longer than the key.
    It takes numbers in a kernel, or arrays.
    """
    return (first == _QUOTE) | (first == 2 * (size - 1)) | ((first > 0) & (first < _SPACE))


@dataclass(slots=True, eq=False)
class Messages(Sequence[Message]):
    """Messages of one topic, as arrays.

    It makes a `Message` object only for code that indexes or iterates it. Such a message always calls its timestamp a
    create time, even if the broker set it.
    """

    topic: str
    partitions: Array
    offsets: Array
    timestamps: Array
    """These are in milliseconds, and -1 for a message that has none."""
    keys: Blobs
    values: Blobs
    """A tombstone's value is NULL."""
    headers: list[Any] | None = None
    """Each message has a list of names with their values, or None. The whole is None if headers weren't fetched."""

    @staticmethod
    def of(messages: Sequence[Message]) -> "Messages":
        """Returns the messages as columns. They must be of one topic."""
        if isinstance(messages, Messages):
            return messages
        numbers = [(each.partition() or 0, each.offset() or 0, each.timestamp()[1]) for each in messages]
        partitions, offsets, timestamps = np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        keys, values = (Blobs.of(list(map(part, messages))) for part in (Message.key, Message.value))
        topic = messages[0].topic() if messages else None
        headers = list(map(Message.headers, messages))
        return Messages(topic or "", partitions, offsets, timestamps, keys, values, headers)

    @property
    def tp(self) -> tuple[str, int]:
        """Returns the topic partition of the first message."""
        return self.topic, self.partitions.item(0)

    @property
    def end(self) -> int:
        """Returns the offset after the last message."""
        return int(self.offsets.item(-1)) + 1

    def before(self, offset: int) -> int:
        """Counts the messages that come before an offset. They must be of one partition."""
        return int(self.offsets.searchsorted(offset))

    def take(self, positions: Array) -> "Messages":
        numbers = self.partitions[positions], self.offsets[positions], self.timestamps[positions]
        headers = self.headers and as_list(taken(self.headers, positions))
        return Messages(self.topic, *numbers, self.keys.take(positions), self.values.take(positions), headers)

    def split_by(self, labels: Array) -> Iterator[tuple[Any, "Messages"]]:
        """Cuts the messages wherever their labels change, and yields each label with its part."""
        starts = [0, *((labels[1:] != labels[:-1]).nonzero()[0] + 1).tolist()] if len(labels) else []
        return ((labels.item(start), self[start:stop]) for start, stop in pairwise([*starts, len(labels)]))

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, place: int) -> Message: ...
    @overload
    def __getitem__(self, place: slice) -> "Messages": ...
    def __getitem__(self, place: int | slice) -> "Message | Messages":
        headers = self.headers[place] if self.headers else None
        partition, offset, timestamp = self.partitions[place], self.offsets[place], self.timestamps[place]
        key, value = self.keys[place], self.values[place]
        if isinstance(place, slice):
            return Messages(self.topic, partition, offset, timestamp, key, value, headers)
        stamp = TIMESTAMP_CREATE_TIME, int(timestamp)
        return Message(self.topic, int(partition), int(offset), key, value, headers, None, stamp)

    def __iter__(self) -> Iterator[Message]:
        places = repeat(self.topic), self.partitions.tolist(), self.offsets.tolist()
        stamps = zip(repeat(TIMESTAMP_CREATE_TIME), self.timestamps.tolist())
        return map(Message, *places, self.keys, self.values, self.headers or repeat(None), repeat(None), stamps)


Run = Messages | Message
"""A fetch returns runs. Each is consecutive messages of one partition, or an event: an error or a partition's end."""
