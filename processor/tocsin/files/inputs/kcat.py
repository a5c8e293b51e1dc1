"""This module reads a topic that was saved with `kcat -J`. Its messages go through the decoder that topics have."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tocsin.columns import Blobs, Numbers, null_positions, replaced, whole_array
from tocsin.columns.flat import Array
from tocsin.common.clock import wall
from tocsin.common.errors import UsageError
from tocsin.files.inputs.documents import member_names
from tocsin.files.inputs.kcat_envelopes import MEMBERS, Envelope, as_bytes, as_json, loosely_parsed, parse_envelope
from tocsin.files.inputs.rows import LazyPayloads, Rows, Tombstone
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.kafka.inputs.feeding import tombstone_keys
from tocsin.kafka.inputs.tombstones import with_tombstones
from tocsin.language.model.encodings import Encoding
from tocsin.language.model.sources import Source
from tocsin.plugin import DAY, MILLISECOND, TIME_MAX, TIME_MIN, Decoded, DocumentFormat, quote

_Listening = Callable[[Sequence[int]], AbstractContextManager[Any]]

_NO_MESSAGE = Envelope("", 0, 0, None, None)
_FRAME = b"\0"
"""A payload starts with this if it names a schema in the registry."""
_NO_PAYLOAD = b"\xff"
"""This stands for a payload that the file doesn't have. Every format refuses it."""


def reads_the_envelope(source: Source, lines: Sequence[bytes]) -> bool:
    """Tells whether the plan's fields are members of the envelope itself, as with `PATH 'payload.temp'`."""
    in_value = [d.field for d in source.declared if not (d.header or d.metadata or d.field.name in source.keys)]
    paths = [source.explode] if source.explode else [field.location for field in in_value]
    sought = {path.steps[0] if path.steps else None for path in paths}
    if not sought <= MEMBERS:
        return False
    for line in lines[:100]:
        with suppress(ValueError):
            payload = parse_envelope(line).payload
            inner = loosely_parsed(as_bytes(payload) or b"") if isinstance(payload, str) else payload
            sought.difference_update(inner if isinstance(inner, dict) else ())
    return bool(sought)


class KcatReader:
    """This reads one file's messages. `listening` reports a format's failures on the payloads of some lines."""

    def __init__(self, name: str, source: Source, listening: _Listening) -> None:
        self._name, self._source, self._listening = name, source, listening
        self._decoder = cache(self._new_decoder)
        self._topics: dict[str, None] = {}
        self._line = 0
        self._newest: dict[int, int] = {}
        """This has the latest time so far in each partition."""

    def rows(self, numbers: Sequence[int], lines: Sequence[bytes]) -> Rows:
        """Returns the records and the tombstones of the next lines."""
        source, block = self._source, _Block(lines, self._source)
        self._require_one_topic(block)
        decoder, messages = self._decoder(*block.encodings(self._name)), with_tombstones(block.messages)
        positions = self._positions(numbers)
        is_null = np.zeros(len(messages), bool) if messages.values.nulls is None else messages.values.nulls
        alive, dead = (~is_null).nonzero()[0], is_null.nonzero()[0]
        arrived = Arrived(messages, TIME_MAX)
        with self._listening(Numbers(positions[alive])):
            decoded = _decoded(decoder, arrived)
        origins = alive if decoded.origins is None else alive[decoded.origins]
        for record in np.isin(origins, list(block.refused)).nonzero()[0].tolist():
            decoded.refused[record] = block.refused[origins[record]]
        stamps = _times(messages.timestamps[origins], decoded) if source.time_field is None else None
        own = decoded.columns[source.time_field] if source.time_field is not None else stamps or []
        reached = self._reached(messages, origins, own)
        keys = tombstone_keys(decoder, messages.take(dead)) if len(dead) else {}
        format, payloads = decoder.source.format.value.format, arrived.messages.values
        return Rows.of(
            decoded,
            Numbers(positions[alive]),
            LazyPayloads(len(alive), lambda n: lines[alive[n]] if alive[n] in block.refused else payloads[n]),
            verbatim=format is source.format.value.format,
            times=stamps,
            payloads=payloads,
            parse=format.document if format.is_text and isinstance(format, DocumentFormat) else None,
            tombstones=[Tombstone(reached.item(dead[n]), positions.item(dead[n]), key) for n, key in keys.items()],
        )

    def _new_decoder(self, key: Encoding | None, value: Encoding) -> SourceDecoder:
        return SourceDecoder(replace(self._source, format=replace(self._source.format, key=key, value=value)))

    def _require_one_topic(self, block: "_Block") -> None:
        self._topics |= dict.fromkeys(each.topic for each in block.envelopes if each is not _NO_MESSAGE)
        if len(self._topics) > 1:
            topics = " and ".join(map(quote, list(self._topics)[:2]))
            raise UsageError(f"{self._name} has messages of {topics}: save one topic a file")

    def _positions(self, lines: Sequence[int]) -> Array:
        """Returns the messages' lines. Those that share a line are numbered on from it, which keeps their order."""
        steps = np.arange(len(lines))
        positions = np.maximum.accumulate(np.maximum(whole_array(lines) - steps, self._line + 1)) + steps
        self._line = positions.item(-1)
        return np.asarray(positions)

    def _reached(self, messages: Messages, origins: Array, times: Sequence[int | None]) -> Array:
        """Returns the time that each message's partition has reached, which is when a tombstone takes effect."""
        missing = null_positions(times)
        known = whole_array(replaced(times, missing, [TIME_MIN] * len(missing)))
        reached = np.full(len(messages), TIME_MIN)
        np.maximum.at(reached, origins, np.where(known > wall() + DAY, TIME_MIN, known))
        for partition in set(messages.partitions.tolist()):
            own = (messages.partitions == partition).nonzero()[0]
            reached[own] = np.maximum(np.maximum.accumulate(reached[own]), self._newest.get(partition, TIME_MIN))
            self._newest[partition] = reached.item(own[-1])
        # A later part of an archive may start with tombstones, and then only their timestamps tell.
        stamps = messages.timestamps.clip(0, wall() // MILLISECOND) * MILLISECOND
        return np.where(reached == TIME_MIN, stamps, reached)


def _decoded(decoder: SourceDecoder, arrived: Arrived) -> Decoded:
    if not arrived.messages:
        return Decoded([[] for _ in decoder.source.fields])
    while not decoder.ready(arrived.messages):
        pass
    return decoder.columns(arrived)


def _times(stamps: Array, decoded: Decoded) -> Sequence[int]:
    """Returns the times of a stream that has no TIME field, which are the messages' timestamps."""
    is_usable = (stamps >= 0) & (stamps <= TIME_MAX // MILLISECOND)
    for n in (~is_usable).nonzero()[0].tolist():
        decoded.refused.setdefault(n, "the message has no timestamp, and the stream has no TIME")
    return Numbers(np.where(is_usable, stamps, 0) * MILLISECOND)


class _Block:
    """This holds the messages of some lines. What kcat has decoded becomes JSON."""

    def __init__(self, lines: Sequence[bytes], source: Source) -> None:
        self._source = source
        self.refused: dict[int, str] = {}
        self.envelopes = [self._parsed(n, line) for n, line in enumerate(lines)]
        self._has_decoded_keys = any(each.has_decoded_key for each in self.envelopes)
        self._has_decoded_payloads = any(each.has_decoded_payload for each in self.envelopes)
        self._names = member_names([declared.field for declared in source.declared], source.explode)
        self._has_headers = any(declared.header for declared in source.declared)
        keys, values, headers = zip(*map(self._parts, range(len(lines)), self.envelopes), strict=True)
        numbers = np.array([(each.partition, each.offset, each.ts) for each in self.envelopes], np.int64)
        partitions, offsets, stamps = numbers.T.copy()
        self.messages = Messages(
            "", partitions, offsets, stamps, Blobs.of(list(keys)), Blobs.of(list(values)), list(headers)
        )

    def encodings(self, name: str) -> tuple[Encoding | None, Encoding]:
        """Returns the encodings of the keys and of the values. Raises UsageError if either would need the registry."""
        formats, json = self._source.format, Encoding(self._source.format.text)
        key, value = formats.key, formats.value
        if self._has_decoded_keys:
            key = json
        elif self._source.keys and _needs_registry(key or value, self.messages.keys, name):
            key = None
        if self._has_decoded_payloads or _needs_registry(value, self.messages.values, name):
            value = json
        return key, value

    def _parsed(self, n: int, line: bytes) -> Envelope:
        try:
            envelope = parse_envelope(line)
        except ValueError as error:
            self.refused[n] = str(error)
            return _NO_MESSAGE
        if failure := envelope.payload_error:  # Its payload is null, but it is no tombstone.
            self.refused[n] = f"kcat could not decode the payload: {quote(failure)}"
        return envelope

    def _parts(self, n: int, envelope: Envelope) -> tuple[bytes | None, bytes | None, Any]:
        key, value = envelope.key, envelope.payload
        try:
            key = as_json(key, self._names) if self._has_decoded_keys else as_bytes(key)
            value = as_json(value, self._names) if self._has_decoded_payloads else as_bytes(value)
            headers = envelope.header_pairs() if self._has_headers else None
        except ValueError as error:
            self.refused[n] = "a string is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        return (None, _NO_PAYLOAD, None) if n in self.refused else (key, value, headers)


def _needs_registry(encoding: Encoding, payloads: Blobs, name: str) -> bool:
    """Tells whether the format takes its schemas from a registry. Raises UsageError if a payload is still in it."""
    format = encoding.format
    if format.is_text or encoding.schema_file or not format.takes_schema:
        return False
    if any(payload.startswith(_FRAME) for payload in payloads.present()):
        raise UsageError(
            f"{name} has messages in {format.name} without their schemas: "
            "have kcat decode Avro, with -s avro -r URL, or backtest the topic itself"
        )
    return True
