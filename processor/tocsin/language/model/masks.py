"""This module makes the pseudonyms that replace a MASK field's values wherever people or systems would see them.

The engine computes with the real values. A pseudonym is a keyed hash, so it tells values apart, and can't be turned
back by trying every card number.
"""

import hmac
import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tocsin.language.model.expressions import Expression, FieldValue, FunctionCall
from tocsin.language.model.streams import Column, Stream
from tocsin.plugin import Field, Type, show, to_json

_PREFIX, _DIGITS = "masked-", 20
_PSEUDONYM = re.compile(rf"{_PREFIX}[0-9a-f]{{{_DIGITS}}}")
_SIZE = len(_PREFIX) + _DIGITS


def new_secret() -> bytes:
    return secrets.token_bytes(32)


_OF_THIS_PROCESS = new_secret()


def is_pseudonym(value: Any) -> bool:
    return isinstance(value, str) and bool(_PSEUDONYM.fullmatch(value))


class Masker:
    """A masker makes pseudonyms with an app's secret. Without one it uses a random secret of this process."""

    def __init__(self, secret: bytes = b"") -> None:
        self._secret = secret or _OF_THIS_PROCESS

    def adopt(self, secret: bytes) -> None:
        """Switches to an app's secret, for a plan that was checked before the app was known."""
        self._secret = secret or self._secret

    def pseudonym(self, value: Any) -> Any:
        """Returns a JSON value's pseudonym.

        NULL stays NULL, and a pseudonym stays itself, so that dumps can be replayed.
        """
        if value is None or is_pseudonym(value):
            return value
        if isinstance(value, list):
            return list(map(self.pseudonym, value))
        if isinstance(value, dict):  # A key may be as private as a value.
            return {self.pseudonym(key): self.pseudonym(item) for key, item in value.items()}
        if isinstance(value, float) and value.is_integer():  # 1.0 equals 1, and -0.0 equals 0.
            value = int(value)
        return _PREFIX + hmac.digest(self._secret, show(value).encode(), "sha256").hex()[:_DIGITS]

    def hide(self, field: Field, value: Any) -> Any:
        """Returns the pseudonym of a value in the form in which the engine holds it."""
        return self.pseudonym(to_json([field], [value])[field.name])

    def row(self, stream: Stream, row: Sequence[Any]) -> Sequence[Any]:
        """Returns a stream's record as it may be shown. The result fits `shown_fields`."""
        if not stream.masked_places:
            return row
        shown = list(row)
        for place in stream.masked_places:
            shown[place] = self.hide(stream.fields[place], row[place])
        return shown

    def record(self, stream: Stream, row: Sequence[Any]) -> dict[str, Any]:
        """Returns a stream's record as it may be shown, as JSON."""
        record = to_json(stream.fields, row)
        for name in stream.masked_names:
            record[name] = self.pseudonym(record[name])
        return record

    def key_values(self, stream: Stream, values: Sequence[Any]) -> Sequence[Any]:
        """Returns the values of a key, with pseudonyms in place of the masked ones."""
        if not stream.masked_keys:
            return values
        pairs = zip(stream.keys.values(), values, strict=True)
        return [self.hide(Field("", key.type), v) if key.masked and not is_pseudonym(v) else v for key, v in pairs]

    def key(self, stream: Stream, key: Any) -> dict[str, Any]:
        """Returns a key as it may be shown, as JSON. Its masked fields may be pseudonyms already."""
        if not stream.masked_keys:
            return stream.key_object(key)
        values = self.key_values(stream, key if isinstance(key, tuple) else [key])
        return to_json([Field(name, shown_value(value).type) for name, value in stream.keys.items()], values)

    def expression(self, expression: Expression) -> Expression:
        """Returns an expression for the pseudonyms of a masked expression. Any other is returned as it is."""
        if not expression.masked:
            return expression
        field = Field("", expression.type)
        return FunctionCall(_shown_type(field.type), (expression,), "MASK", partial(self.hide, field), False)


def _shown_type(type: Type) -> Type:
    if type.is_collection:
        return Type.STRING_LIST if type.is_list else type
    return Type.STRING


def shown_field(field: Field) -> Field:
    """Returns a field that holds the pseudonyms of this one's values."""
    size = None if field.length or field.type.is_collection else _SIZE
    return Field(field.name, _shown_type(field.type), field.length, size)


def shown_fields(stream: Stream) -> Sequence[Field]:
    return [shown_field(field) if field.name in stream.masked_names else field for field in stream.fields]


def shown_value(value: FieldValue) -> FieldValue:
    return replace(value, type=_shown_type(value.type), size=None) if value.masked else value


def shown_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
    return tuple(replace(column, value=shown_value(column.value)) for column in columns)


def shown_stream(stream: Stream) -> Stream:
    """Returns the stream as its firings have it, where a masked field is text."""
    if not (stream.masked_names or stream.masked_keys):
        return stream
    keys = {name: shown_value(value) for name, value in stream.keys.items()}
    return replace(stream, columns=shown_columns(stream.columns), keys=keys)
