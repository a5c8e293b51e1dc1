"""This module decodes a source's messages to a batch of columns for the engine."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from confluent_kafka import Message

from tocsin.columns import Blobs, Numbers, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.common.errors import UsageError
from tocsin.diagnostics.checkup import Checkup
from tocsin.diagnostics.summary import Summary
from tocsin.engine.failures import place_of
from tocsin.engine.inputs.intake import CLOCK_SKEW, Arrivals, Batch, Positions, from_topic
from tocsin.engine.inputs.local_times import local_fields, settle_by_arrival
from tocsin.engine.inputs.tidying import tidied
from tocsin.guards.failures import Failure
from tocsin.kafka.client.message_columns import VALUE_SCHEMA_ID, Messages
from tocsin.kafka.inputs.envelope import envelope_column
from tocsin.kafka.inputs.formats import Registry, Waiting, open_format
from tocsin.kafka.inputs.keys import KeyDecoder
from tocsin.kafka.inputs.schema_ids import framed
from tocsin.language.model.sources import Source
from tocsin.plugin import MILLISECOND, Decoded, DocumentFormat, Format, Retry

GUESSED = "times of a repeated hour that came too late to be told apart"


class PartlyTaken(str):
    """The reason for refusing a message of which other items were taken, so that it must not be retried."""


class Arrived:
    """The messages of one partition that aren't tombstones, with the wall-clock time at which they were read."""

    def __init__(self, messages: Sequence[Message], wall: int) -> None:
        self.wall = wall
        self.messages = Messages.of(messages)
        if (tombstones := self.messages.values.nulls) is not None:
            self.messages = self.messages.take((~tombstones).nonzero()[0])
        self.size = len(self.messages.values.used)
        self.by_the_wall: list[int] = []
        """These offsets took the wall clock as their arrival, for want of a usable timestamp. `times` fills this in."""

    @property
    def earliest(self) -> int:
        """Returns a time that no arrival is before."""
        return min(int(self.messages.timestamps.min()) * MILLISECOND, self.wall)

    @cached_property
    def times(self) -> Sequence[int]:
        """Returns each message's arrival, which is its timestamp if that is usable, and otherwise the wall clock."""
        arrivals = arrivals_of(self.messages, self.wall)
        if len(unknown := (arrivals < 0).nonzero()[0]):
            arrivals[unknown] = self.wall
            self.by_the_wall = self.messages.offsets[unknown].tolist()
        return Numbers(arrivals)


def arrivals_of(messages: Messages, wall: int) -> Array:
    """Returns each message's timestamp as a time, or a negative number where it has none or one from the future."""
    stamps = messages.timestamps
    return np.where((stamps >= 0) & (stamps <= (wall + CLOCK_SKEW) // MILLISECOND), stamps * MILLISECOND, -1)


@dataclass
class _Exploded:
    """The arrivals of the records that EXPLODE has made of some messages."""

    arrived: Arrived
    origins: Sequence[int]

    @property
    def earliest(self) -> int:
        return self.arrived.earliest

    @cached_property
    def times(self) -> Sequence[int]:
        return taken(self.arrived.times, self.origins)


class SourceDecoder:
    """The decoder of one source's messages. It needs no Kafka client, but its format may ask a Schema Registry."""

    def __init__(self, source: Source, registry: Registry | None = None, summary: Summary | None = None) -> None:
        self.source = source
        topic, formats = source.topic or source.name, source.format
        self._format = open_format(formats.value, topic, registry or {})
        key_format = self._format
        if formats.key or (source.keys and (key_format.is_framed or key_format.name == "JSON")):
            # A registry has the keys' schemas under a subject of their own.
            key_format = open_format(formats.key or formats.value, topic, registry or {}, is_key=True)
        fields = [declared.field for declared in source.declared]
        key_fields = [field for field in fields if field.name in source.keys]
        try:
            self.keys = KeyDecoder(key_fields, formats.text, key_format, is_named=formats.key is not None)
        except ValueError as error:
            raise UsageError(f"can't read the keys of {topic} as {key_format.name}: {error}") from None
        self.is_framed = self._format.is_framed or key_format.is_framed
        """Whether any message may have a header that names its schema."""
        self._outside = {d.field.name: d for d in source.declared if d.header or d.metadata}
        elsewhere = {*source.keys, *self._outside}
        self._decode = source.decoder(self._format, [field for field in fields if field.name not in elsewhere])
        self._may_wait = any(type(f).prepare is not Format.prepare for f in (self._format, key_format))
        self._waiting = Waiting(topic)
        self._prepared: Sequence[Message] = ()
        self._framed: tuple[Messages | None, Blobs] = None, Blobs.of([])
        """These are the latest messages, and their values with any ids from their headers."""
        self._summary = summary
        self._local_fields = local_fields(source)
        self._checkup = Checkup(source, summary) if summary else None

    def ready(self, messages: Sequence[Message]) -> bool:
        """Whether these messages can be decoded without waiting, as for a schema. It blocks only for a moment.

        A caller that has other duties asks this before `decode`.
        """
        if self._may_wait and messages is not self._prepared:
            columns = Messages.of(messages)
            try:
                self._format.prepare(self._values_of(columns).present())
                if self.source.keys:
                    self.keys.prepare(self.keys.of(columns))
            except Retry as retry:
                self._waiting.pause(retry)
                return False
            self._prepared = messages
        return True

    def decode(self, arrived: Arrived) -> tuple[Batch, dict[int, str], int]:
        """Returns the batch, the reason for each refused message by its position, and how many times were corrected.

        It blocks until the format is ready. With EXPLODE, a message's good records pass even if another is refused.
        """
        while not self.ready(arrived.messages):
            pass
        source, checkup = self.source, self._checkup
        place = partial(self._place_of, arrived.messages)
        with self._summary.listening(place, source.has_secrets) if self._summary else nullcontext():
            decoded = self.columns(arrived)
        if checkup:
            parse = self._format.document if isinstance(self._format, DocumentFormat) else None
            checkup.fields(decoded, self._values_of(arrived.messages), parse)
        if not decoded.columns[0]:
            return Batch([], [], [], decoded.columns), {}, 0
        decoded = tidied(source, decoded)
        origins = decoded.origins
        describe, find = partial(_position, arrived.messages, origins), partial(_coordinates, arrived.messages, origins)
        positions = Positions(range(len(decoded.columns[0])), describe, find)
        arrivals: Arrivals = arrived if origins is None else _Exploded(arrived, origins)
        batch, corrected = from_topic(source, decoded, arrivals, positions)
        if checkup:
            checkup.faults(decoded, describe)
        return batch, decoded.refused if origins is None else _by_message(decoded.refused, origins), corrected

    def _values_of(self, messages: Messages) -> Blobs:
        if not self._format.is_framed:
            return messages.values
        if self._framed[0] is not messages:
            self._framed = messages, framed(messages.values, messages.headers, VALUE_SCHEMA_ID)
        return self._framed[1]

    def _place_of(self, messages: Messages, failure: Failure) -> str:
        """Says where a format has failed. For a key it names only the topic, since the dead letter has the rest."""
        if failure.payload is None:
            return f"on a message key of {messages.topic}"
        keys = self.keys.decode([self.keys.of(messages)[failure.payload]]).columns if self.source.keys else []
        key = self.source.key_object(tuple(column[0] for column in keys))
        key = {name: value for name, value in key.items() if name not in self.source.masked_keys}
        return place_of(self.source.name, key, position=_position(messages, None, failure.payload))

    def columns(self, arrived: Arrived) -> Decoded:
        """Returns a column for each of the source's fields, from the values, the keys and the envelopes."""
        source = self.source
        values = self._decode(self._values_of(arrived.messages))
        around = self.keys.decode(self.keys.of(arrived.messages)) if source.keys else Decoded([])
        around.columns += [envelope_column(declared, arrived.messages, around) for declared in self._outside.values()]
        if values.origins is not None:
            around = around.taken(values.origins)
        shared, inner = dict(zip([*source.keys, *self._outside], around.columns, strict=True)), iter(values.columns)
        columns = [shared[field.name] if field.name in shared else next(inner) for field in source.fields]
        unreadable = around.unreadable | values.unreadable
        decoded = Decoded(columns, around.refused | values.refused, values.origins, unreadable, values.deletes)
        if self._local_fields and len(columns[0]):
            arrivals = whole_array(arrived.times if values.origins is None else taken(arrived.times, values.origins))
            if (guessed := settle_by_arrival(source, self._local_fields, decoded, arrivals)) and self._summary:
                self._summary.counts[GUESSED] += guessed
        return decoded


def _position(messages: Messages, origins: Sequence[int] | None, record: int) -> str:
    n = record if origins is None else origins[record]
    return f"{messages.topic} partition {messages.partitions[n]} offset {messages.offsets[n]}"


def _coordinates(messages: Messages, origins: Sequence[int] | None, records: Array) -> list[Numbers]:
    places = records if origins is None else whole_array(origins)[records]
    return [Numbers(numbers[places].astype(np.int64)) for numbers in (messages.partitions, messages.offsets)]


def _by_message(refused: dict[int, str], origins: Sequence[int]) -> dict[int, str]:
    """Turns the reasons for refused items of an EXPLODE into one reason for each of their messages."""
    reasons: dict[int, list[str]] = {}
    for n, reason in sorted(refused.items()):
        reasons.setdefault(origins[n], []).append(reason)
    items = Counter(origins) if reasons else {}
    joined = {n: first + (f" (and {len(rest):,} more items)" if rest else "") for n, (first, *rest) in reasons.items()}
    return {n: PartlyTaken(reason) if len(reasons[n]) < items[n] else reason for n, reason in joined.items()}
