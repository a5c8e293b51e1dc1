"""This module decodes message keys: the text of the one KEY field, a JSON object of several, or a format's value."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from tocsin.columns import Blobs, Texts, null_positions
from tocsin.engine.inputs.tidying import BAD_KEY
from tocsin.plugin import Decoded, DocumentFormat, Field, Format, Step, Type, converter, quote, walk

_REMEMBERED, _LONGEST_REMEMBERED = 65_536, 512


class KeyDecoder:
    """The decoder of a source's message keys. It remembers the keys that took parsing.

    `format` is the plan's KEY FORMAT. Without one, a key that starts with the mark of the values' format is read in
    that format, and any other as text, or as an object in the format `text`.
    """

    def __init__(self, fields: Sequence[Field], text: Format, format: Format | None, values: Format) -> None:
        self._fields = fields
        self._converters = [converter(field) for field in fields]
        self._text = text
        self._format = format or values
        self._mark = b"" if format else values.mark
        self._is_plain = len(fields) == 1 and fields[0].type is Type.STRING and not fields[0].path and not format
        self._ways = [[way for way in (f.location.steps, (f.name,), f.location.steps[-1:]) if way] for f in fields]
        """Each field is sought by these paths in turn.

        A PATH may be meant for files, where the key is deep in the record, so `after.id` finds the `id` of a key too.
        """
        is_json = text.name == "JSON" and not (self._is_plain or format or any(field.path for field in fields))
        self._decode_objects = text.decoder(fields) if is_json and fields else None
        self._remembered: dict[bytes | None, tuple[Any, ...]] = {}

    def prepare(self, keys: Sequence[bytes | None]) -> None:
        """Fetches whatever decoding these keys takes, such as a schema. Raises Retry while it has to wait."""
        if self._mark is not None and self._mark in Blobs.of(keys).used.tobytes():
            self._format.prepare([key for key in keys if key and key.startswith(self._mark)])

    def decode(self, keys: Sequence[bytes | None]) -> Decoded:
        """Returns a column for each key field. A message whose key can't be read is refused."""
        blobs, decoded = Blobs.of(keys), Decoded([])
        if self._are_bare_text(blobs):
            texts = Texts(blobs.offsets, blobs.data)
            decoded.columns = [texts if self._is_plain else decoded.column(self._fields[0], texts.tolist())]
            faults = decoded.unreadable.pop(self._fields[0].name, {})
            decoded.refused = {n: f"{BAD_KEY}: {fault.reason}" for n, fault in faults.items()}
            return decoded
        keys = blobs.tolist()
        rows: list[Any] = list(map(self._remembered.get, keys))
        unknown = null_positions(rows)
        objects = self._objects([key for key in {keys[n] for n in unknown} if key and key.startswith(b"{")])
        for n in unknown:
            try:
                rows[n] = self._remembered.get(keys[n]) or self._remember(keys[n], objects.get(keys[n]))
            except ValueError as error:
                rows[n] = (None,) * len(self._fields)
                decoded.refused[n] = f"{BAD_KEY}: {'not UTF-8' if isinstance(error, UnicodeError) else error}"
        decoded.columns = [list(map(itemgetter(place), rows)) for place in range(len(self._fields))]
        return decoded

    def _are_bare_text(self, keys: Blobs) -> bool:
        """Whether each of them is sure to be UTF-8 that spells the one key field."""
        if len(self._fields) > 1 or keys.nulls is not None:
            return False
        data = keys.used.tobytes()
        if (self._mark is not None and self._mark in data) or (not self._is_plain and b"{" in data):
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
        if self._mark is not None and key.startswith(self._mark) and isinstance(self._format, DocumentFormat):
            document = self._format.document(key)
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
