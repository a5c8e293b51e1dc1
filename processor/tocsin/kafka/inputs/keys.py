"""This module decodes message keys: the text of the one KEY field, a JSON object of several, or a format's value."""

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from tocsin.columns import Blobs, Texts, null_positions
from tocsin.engine.inputs.tidying import BAD_KEY
from tocsin.kafka.client.message_columns import KEY_SCHEMA_ID, Messages, may_be_encoded
from tocsin.kafka.inputs.schema_ids import framed
from tocsin.plugin import Decoded, DocumentFormat, Field, Format, Step, Type, converter, quote, walk

_REMEMBERED, _LONGEST_REMEMBERED = 65_536, 512
_GUID_MARK = b"\1"
_PROTOBUF_TAGS = b"\x08", b"\n"
"""A bare message starts with one of these if its field 1 is a whole number or a string."""
_FRAME = re.compile(rb"\0.{4}|\x01.{16}", re.DOTALL)
_BINARY = {4: "Java's integers", 8: "Java's longs", 16: "UUIDs"}
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")


def is_text(key: bytes) -> bool:
    """Whether a key is UTF-8 that a person could have written."""
    try:
        return not _CONTROL.search(key.decode())
    except UnicodeError:
        return False


class KeyDecoder:
    """The decoder of a source's message keys. It remembers the keys that took parsing.

    `format` is the plan's KEY FORMAT if `is_named`, and else that of the values. Then a key that starts with its mark
    is read in it, and any other as text, or as an object in the format `text`.
    """

    def __init__(self, fields: Sequence[Field], text: Format, format: Format, is_named: bool) -> None:
        self._fields = fields
        self._converters = [converter(field) for field in fields]
        self._text = text
        self._format, self._is_named = format, is_named
        self._may_be_json = format.name == "JSON" and not is_named
        marks = [b""] if is_named else [format.mark, _GUID_MARK if format.is_framed or self._may_be_json else None]
        self._marks = tuple(mark for mark in marks if mark is not None)
        self._tags = _PROTOBUF_TAGS if format.name == "PROTOBUF" else ()
        self._is_plain = len(fields) == 1 and fields[0].type is Type.STRING and not fields[0].path and not is_named
        self._decode_all = format.decoder(fields) if format.only_keys and fields else None
        self._ways = [[way for way in (f.location.steps, (f.name,), f.location.steps[-1:]) if way] for f in fields]
        """Each field is sought by these paths in turn.

        A PATH may be meant for files, where the key is deep in the record, so `after.id` finds the `id` of a key too.
        """
        is_json = text.name == "JSON" and not (self._is_plain or is_named or any(field.path for field in fields))
        self._decode_objects = text.decoder(fields) if is_json and fields else None
        self._remembered: dict[bytes | None, tuple[Any, ...]] = {}

    def of(self, messages: Messages) -> Blobs:
        """Returns the messages' keys as `prepare` and `decode` take them, with any schema's id from a header."""
        keys, headers = messages.keys, messages.headers
        if self._may_be_json and headers and any(headers) and len(keys.used):
            # A key must be read alike whether or not its neighbours have had the batch's headers fetched.
            doubtful = may_be_encoded(keys.data.take(keys.offsets[:-1], mode="clip"), keys.sizes) & (keys.sizes > 0)
            pairs = zip(headers, doubtful.tolist(), strict=True) if doubtful.any() else ()
            return framed(keys, [own if is_doubtful else None for own, is_doubtful in pairs], KEY_SCHEMA_ID)
        return framed(keys, headers, KEY_SCHEMA_ID) if self._format.is_framed else keys

    def prepare(self, keys: Sequence[bytes | None]) -> None:
        """Fetches whatever decoding these keys takes, such as a schema. Raises Retry while it has to wait."""
        if any(map(Blobs.of(keys).used.tobytes().__contains__, self._marks)):
            self._format.prepare([key for key in keys if key and key.startswith(self._marks)])

    def decode(self, keys: Sequence[bytes | None]) -> Decoded:
        """Returns a column for each key field. A message whose key can't be read is refused."""
        blobs, decoded = Blobs.of(keys), Decoded([])
        if self._are_bare_text(blobs):
            texts = Texts(blobs.offsets, blobs.data)
            decoded.columns = [texts if self._is_plain else decoded.column(self._fields[0], texts.tolist())]
            faults = decoded.unreadable.pop(self._fields[0].name, {})
            decoded.refused = {n: self._refusal(fault.reason, blobs[n]) for n, fault in faults.items()}
            return decoded
        if self._decode_all and blobs.nulls is None:
            whole = self._decode_all(blobs)
            if not (whole.refused or whole.unreadable):
                return whole
        keys = blobs.tolist()
        rows: list[Any] = list(map(self._remembered.get, keys))
        unknown = null_positions(rows)
        objects = self._objects([key for key in {keys[n] for n in unknown} if key and key.startswith(b"{")])
        for n in unknown:
            try:
                rows[n] = self._remembered.get(keys[n]) or self._remember(keys[n], objects.get(keys[n]))
            except ValueError as error:
                rows[n] = (None,) * len(self._fields)
                decoded.refused[n] = self._refusal("not UTF-8" if isinstance(error, UnicodeError) else error, keys[n])
        decoded.columns = [list(map(itemgetter(place), rows)) for place in range(len(self._fields))]
        return decoded

    def _refusal(self, reason: object, key: bytes | None) -> str:
        if not key or self._format.only_keys or key.startswith(self._tags) or len(key) not in _BINARY or is_text(key):
            return f"{BAD_KEY}: {reason}"
        hint = f"it has {len(key)} bytes, as {_BINARY[len(key)]} do, so it may need KEY FORMAT BINARY"
        # Where a number's first bytes name no schema, what a format says of them would only mislead.
        is_number = len(key) == 4 or key.startswith(bytes(5))
        return f"{BAD_KEY}: {'it is not text' if is_number else reason}; {hint}"

    def _are_bare_text(self, keys: Blobs) -> bool:
        """Whether each of them is sure to be UTF-8 that spells the one key field."""
        if len(self._fields) > 1 or keys.nulls is not None:
            return False
        data = keys.used.tobytes()
        if any(mark in data for mark in (b"\0", *self._marks, *self._tags)) or (not self._is_plain and b"{" in data):
            return False
        try:
            return data.isascii() or bool(Texts(keys.offsets, keys.data).tolist())
        except UnicodeError:
            return False

    def _objects(self, keys: list[bytes]) -> dict[bytes | None, tuple[Any, ...]]:
        """Reads JSON objects all at once. It leaves out those that lack a value, whose reasons take a closer look."""
        if not keys or self._decode_objects is None:
            return {}
        rows = zip(*self._decode_objects(keys).columns, strict=True)
        return {key: row for key, row in zip(keys, rows, strict=True) if None not in row}

    def _remember(self, key: bytes | None, row: tuple[Any, ...] | None) -> tuple[Any, ...]:
        row = row or tuple(self._decode_afresh(key))
        if len(self._remembered) >= _REMEMBERED:
            self._remembered.clear()
        if len(key or b"") <= _LONGEST_REMEMBERED:
            self._remembered[key] = row
        return row

    def _decode_afresh(self, key: bytes | None) -> list[Any]:
        fields = self._fields
        if key is None:
            raise ValueError(f"there is none, and {fields[0].name} is declared KEY")
        is_marked, frame = key.startswith(self._marks), _FRAME.match(key)
        if not (self._is_named or frame) and key.startswith(_GUID_MARK):
            is_marked = key.startswith(self._marks[:1])
        if self._may_be_json and frame and key.startswith(b"{", frame.end()) and key.rstrip().endswith(b"}"):
            key, is_marked = key[frame.end() :], False  # It must be the same key with a frame as without.
        if is_marked and isinstance(self._format, DocumentFormat):
            document = self._format.document(key)
            if self._may_be_json and type(document) not in (str, dict):
                # A small number in Avro can be the very same bytes.
                raise ValueError("it is a number behind a schema's id, so say which with KEY FORMAT JSON or AVRO")
        elif key.startswith(b"\0"):
            raise ValueError("it starts with a zero byte, so it is not text, and needs a KEY FORMAT")
        elif key.startswith(self._tags):
            raise ValueError("it starts as bare Protobuf does, which needs KEY FORMAT PROTOBUF with SCHEMA 'file'")
        elif key.lstrip().startswith(b"{") and not self._is_plain and isinstance(self._text, DocumentFormat):
            document = self._text.document(key)
        else:
            document = key.decode()
        if type(document) is dict:
            parts = zip(fields, self._ways, self._converters, strict=True)
            return [convert(_member(document, field, ways)) for field, ways, convert in parts]
        if len(fields) > 1:
            raise ValueError(f"it is not an object of {' and '.join(field.name for field in fields)}")
        return [self._converters[0](document)]


def _member(key: dict[str, Any], field: Field, ways: Sequence[tuple[Step, ...]]) -> Any:
    for way in ways:
        if (value := walk(key, way)) is not None:
            return value
    raise ValueError(f"it has no {field.location.text}; its members are {quote(', '.join(key))}")
