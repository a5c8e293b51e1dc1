"""Messages to a batch for the engine."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import numpy as np
from confluent_kafka import Message

from tocsin.columns import Numbers, taken
from tocsin.columns.flat import Array
from tocsin.diagnostics.checkup import Checkup
from tocsin.diagnostics.summary import Summary
from tocsin.engine.failures import place_of
from tocsin.engine.inputs.intake import CLOCK_SKEW, Arrivals, Batch, Positions, from_topic
from tocsin.engine.inputs.tidying import tidied
from tocsin.guards.failures import Failure
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.envelope import envelope_column
from tocsin.kafka.inputs.formats import Registry, Waiting, open_format
from tocsin.kafka.inputs.keys import KeyDecoder
from tocsin.language.model.sources import Source
from tocsin.plugin import MILLISECOND, Decoded, DocumentFormat, Format, Retry


class PartlyTaken(str):
    """The reason for refusing a message of which other items were taken, so that it must not be retried."""


class Arrived:
    """The messages of one partition that aren't tombstones."""

    def __init__(self, messages: Sequence[Message], wall: int) -> None:
        self.wall = wall
        self.messages = Messages.of(messages)
        if (tombstones := self.messages.values.nulls) is not None:
            self.messages = self.messages.take((~tombstones).nonzero()[0])
        self.size = len(self.messages.values.used)
        self.by_the_wall: list[int] = []
        """The offsets whose arrival was asked for, and is the wall and not their timestamp."""

    @property
    def earliest(self) -> int:
        """No arrival is before this."""
        return min(int(self.messages.timestamps.min()) * MILLISECOND, self.wall)

    @cached_property
    def times(self) -> Sequence[int]:
        arrivals = arrivals_of(self.messages, self.wall)
        if len(unknown := (arrivals < 0).nonzero()[0]):
            arrivals[unknown] = self.wall
            self.by_the_wall = self.messages.offsets[unknown].tolist()
        return Numbers(arrivals)


def arrivals_of(messages: Messages, wall: int) -> Array:
    """Gives each message's timestamp as a time, or a negative number where it has none or one from the future."""
    stamps = messages.timestamps
    return np.where((stamps >= 0) & (stamps <= (wall + CLOCK_SKEW) // MILLISECOND), stamps * MILLISECOND, -1)


class _Exploded:
    """The arrivals of the records that came out of some messages."""

    def __init__(self, arrived: Arrived, origins: Sequence[int]) -> None:
        self._arrived = arrived
        self._origins = origins

    @property
    def earliest(self) -> int:
        return self._arrived.earliest

    @cached_property
    def times(self) -> Sequence[int]:
        return taken(self._arrived.times, self._origins)


class SourceDecoder:
    """Needs nothing but the source, and a registry's settings if its format has one."""

    def __init__(self, source: Source, registry: Registry | None = None, summary: Summary | None = None) -> None:
        self.source = source
        topic, formats = source.topic or source.name, source.format
        self._format = open_format(formats.value, topic, registry or {})
        key_format = open_format(formats.key, topic, registry or {}, is_key=True) if formats.key else None
        fields = [declared.field for declared in source.declared]
        self.keys = KeyDecoder([f for f in fields if f.name in source.keys], formats.text, key_format, self._format)
        self._outside = {d.field.name: d for d in source.declared if d.header or d.metadata}
        elsewhere = {*source.keys, *self._outside}
        self._decode = source.decoder(self._format, [field for field in fields if field.name not in elsewhere])
        self._may_wait = any(type(f).prepare is not Format.prepare for f in (self._format, key_format) if f)
        self._waiting = Waiting(topic)
        self._prepared: Sequence[Message] = ()
        self._summary = summary
        self._checkup = Checkup(source, summary) if summary else None

    def ready(self, messages: Sequence[Message]) -> bool:
        """Whether these can be decoded without waiting, as for a schema. A caller with other duties asks first."""
        if self._may_wait and messages is not self._prepared:
            columns = Messages.of(messages)
            try:
                self._format.prepare(columns.values.present())
                if self.source.keys:
                    self.keys.prepare(columns.keys)
            except Retry as retry:
                self._waiting.pause(retry)
                return False
            self._prepared = messages
        return True

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        """Also gives the reasons for the refused messages, and how many times were corrected.

        With EXPLODE, a message's good records pass even if it is refused for another.
        """
        while not self.ready(arrived.messages):
            pass
        source, checkup = self.source, self._checkup
        place = partial(self._place_of, arrived.messages)
        with self._summary.listening(place, source.has_secrets) if self._summary else nullcontext():
            decoded = self._columns(arrived)
        if checkup:
            parse = self._format.document if isinstance(self._format, DocumentFormat) else None
            checkup.fields(decoded, arrived.messages.values, parse)
        if not decoded.columns[0]:
            return Batch([], [], [], decoded.columns), {}, 0
        decoded = tidied(source, decoded)
        origins = decoded.origins
        positions = Positions(range(len(decoded.columns[0])), partial(_position, arrived.messages, origins))
        arrivals: Arrivals = arrived if origins is None else _Exploded(arrived, origins)
        batch, corrected = from_topic(source, decoded, arrivals, positions)
        if checkup:
            checkup.faults(decoded, positions.describe)
        return batch, decoded.refused if origins is None else _by_message(decoded.refused, origins), corrected

    def _place_of(self, messages: Messages, failure: Failure) -> str:
        """A key that the format fails on is named by its dead letter."""
        if failure.payload is None:
            return f"on a message key of {messages.topic}"
        keys = self.keys.decode([messages.keys[failure.payload]]).columns if self.source.keys else []
        key = self.source.key_object(tuple(column[0] for column in keys))
        key = {name: value for name, value in key.items() if name not in self.source.masked_keys}
        return place_of(self.source.name, key, position=_position(messages, None, failure.payload))

    def _columns(self, arrived: Arrived) -> Decoded:
        source = self.source
        values = self._decode(arrived.messages.values)
        around = self.keys.decode(arrived.messages.keys) if source.keys else Decoded([])
        around.columns += [envelope_column(declared, arrived.messages, around) for declared in self._outside.values()]
        if values.origins is not None:
            around = around.taken(values.origins)
        shared, inner = dict(zip([*source.keys, *self._outside], around.columns, strict=True)), iter(values.columns)
        columns = [shared[field.name] if field.name in shared else next(inner) for field in source.fields]
        return Decoded(columns, around.refused | values.refused, values.origins, around.unreadable | values.unreadable)


def _position(messages: Messages, origins: Sequence[int] | None, record: int) -> str:
    n = record if origins is None else origins[record]
    return f"{messages.topic} partition {messages.partitions[n]} offset {messages.offsets[n]}"


def _by_message(refused: dict[int, str], origins: Sequence[int]) -> dict[int, str]:
    reasons: dict[int, list[str]] = {}
    for n, reason in sorted(refused.items()):
        reasons.setdefault(origins[n], []).append(reason)
    items = Counter(origins) if reasons else {}
    joined = {n: first + (f" (and {len(rest):,} more items)" if rest else "") for n, (first, *rest) in reasons.items()}
    return {n: PartlyTaken(reason) if len(reasons[n]) < items[n] else reason for n, reason in joined.items()}
