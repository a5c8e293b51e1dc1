"""This module reads a topic that was saved with `kcat -J`. Its messages go through the decoder that topics have."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tocsin.columns import Blobs, taken
from tocsin.common.errors import UsageError
from tocsin.files.inputs.documents import member_names
from tocsin.files.inputs.kcat_envelopes import MEMBERS, Envelope, as_bytes, as_json, loosely_parsed, parse_envelope
from tocsin.files.inputs.lines import Lines
from tocsin.files.inputs.rows import Rows, Tombstone
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.kafka.inputs.feeding import tombstone_keys
from tocsin.language.model.encodings import Encoding, Encodings
from tocsin.language.model.sources import Source
from tocsin.plugin import MILLISECOND, TIME_MAX, Decoded, DocumentFormat, quote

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


def read_kcat(
    blocks: Lines, name: str, source: Source, listening: Callable[[Sequence[int]], AbstractContextManager[Any]]
) -> Iterator[Rows]:
    """Yields the messages' records. `listening` reports a format's failures on the payloads of some lines."""
    topics: dict[str, None] = {}
    decoder_of = cache(
        lambda key, value: SourceDecoder(replace(source, format=Encodings(value, key, source.format.text)))
    )
    for numbers, lines in blocks:
        block = _Block(lines, source)
        topics |= dict.fromkeys(each.topic for each in block.envelopes if each is not _NO_MESSAGE)
        if len(topics) > 1:
            raise UsageError(
                f"{name} has messages of {' and '.join(map(quote, list(topics)[:2]))}: save one topic a file"
            )
        decoder = decoder_of(*block.encodings(name))
        messages = block.messages
        is_null = np.zeros(len(messages), bool) if messages.values.nulls is None else messages.values.nulls
        alive, dead = (~is_null).nonzero()[0], is_null.nonzero()[0]
        arrived, numbers = Arrived(messages, TIME_MAX), taken(list(numbers), alive)
        with listening(numbers):
            decoded = _decoded(decoder, arrived)
        origins = alive if decoded.origins is None else alive[decoded.origins]
        for record in np.isin(origins, list(block.refused)).nonzero()[0].tolist():
            decoded.refused[record] = block.refused[origins[record]]
        keys = tombstone_keys(decoder, messages.take(dead)) if len(dead) else {}
        format, text = decoder.source.format.value.format, source.format.text
        yield Rows.of(
            decoded,
            numbers,
            Blobs.of([lines[n] if n in block.refused else messages.values[n] for n in alive.tolist()])
            if block.refused
            else arrived.messages.values,
            verbatim=format is source.format.value.format,
            times=_times(messages.timestamps[origins], decoded) if source.time_field is None else None,
            payloads=arrived.messages.values,
            parse=text.document if format is text and isinstance(text, DocumentFormat) else None,
            tombstones=[Tombstone(int(origins.searchsorted(dead[n])), key) for n, key in keys.items()],
        )


def _decoded(decoder: SourceDecoder, arrived: Arrived) -> Decoded:
    if not arrived.messages:
        return Decoded([[] for _ in decoder.source.fields])
    while not decoder.ready(arrived.messages):
        pass
    return decoder.columns(arrived)


def _times(stamps: Any, decoded: Decoded) -> list[int]:
    """Returns the times of a stream that has no TIME field, which are the messages' timestamps."""
    is_usable = (stamps >= 0) & (stamps <= TIME_MAX // MILLISECOND)
    for n in (~is_usable).nonzero()[0].tolist():
        decoded.refused.setdefault(n, "the message has no timestamp, and the stream has no TIME")
    return list((np.where(is_usable, stamps, 0) * MILLISECOND).tolist())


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
