"""A retried message is kept out of a replay until the retry that took it.

The fix may have been to a plugin or in a Schema Registry. A replay has only today's, and so could read the message at
once, where the app could not.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from confluent_kafka import Message

from tocsin.engine.inputs.intake import Batch
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.kafka.inputs.formats import Registry
from tocsin.language.model.sources import Source

_Try = tuple[str, str | None, int | None, int | None]
"""A try is named by a stream, and by a message's topic, partition and offset."""


class RetriedMessages:
    """This knows which messages an app retried, and how many tries each has left in the replay."""

    def __init__(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """`entries` are the fields of all the Retried entries that the replay may come to."""
        tries = ((e["stream"], e["topic"], e["partition"], offset) for e in entries for offset in e["offsets"])
        self._tries_left = Counter[_Try](tries)

    def decoder(self, source: Source, registry: Registry) -> SourceDecoder:
        """Returns a decoder for the input as it first came, which skips the messages that were retried later."""
        return Withholding(source, registry, self.include) if self._tries_left else SourceDecoder(source, registry)

    def include(self, stream: str, message: Message) -> bool:
        """Tells whether the app retried this message."""
        return _try_of(stream, message) in self._tries_left

    def last_tries(self, stream: str, messages: Sequence[Message]) -> list[Message]:
        """Returns the messages that no later entry retries again. Call it once for each Retried entry."""
        self._tries_left.subtract(_try_of(stream, message) for message in messages)
        return [message for message in messages if self._tries_left[_try_of(stream, message)] <= 0]


class Withholding(SourceDecoder):
    """This decoder skips each message for which `is_withheld(stream_name, message)` is true."""

    def __init__(self, source: Source, registry: Registry, is_withheld: Callable[[str, Message], bool]) -> None:
        super().__init__(source, registry)
        self._is_withheld = is_withheld

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        """Decodes the other messages. It reports none as refused, since a replay writes no dead letters."""
        messages = [message for message in arrived.messages if not self._is_withheld(self.source.name, message)]
        batch = super().decode(Arrived(messages, arrived.wall))[0] if messages else Batch([], [], [], [])
        return batch, {}, 0


def _try_of(stream: str, message: Message) -> _Try:
    return stream, message.topic(), message.partition(), message.offset()
