"""Finds how the keys of a topic's sample are encoded."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tocsin.kafka.client.message_columns import KEY_SCHEMA_ID, Messages
from tocsin.kafka.inputs.keys import is_text
from tocsin.kafka.inputs.schema_ids import framed
from tocsin.plugin import DocumentFormat

Read = Callable[[DocumentFormat, Messages], list[Any]]
"""This opens a format for keys, and returns each key as a document. It raises ValueError if one can't be read."""


def encoded_keys(
    messages: Messages, values: DocumentFormat, formats: Sequence[DocumentFormat], read: Read
) -> tuple[str | None, list[Any]] | None:
    """Returns the name for KEY FORMAT, if one is needed, and the keys. Returns None if no one format reads them all.

    Keys that are all text are never taken for numbers, though any four or eight bytes would spell one.
    """
    keys = framed(messages.keys, messages.headers, KEY_SCHEMA_ID).tolist()
    if None in keys or all(map(is_text, keys)):
        return None
    # Numbers start with a zero byte too, but seldom with the few ids that a topic's keys have in a registry.
    starts = {key[:5] for key in keys}
    is_framed = len(starts) <= 3 and all(b"\0\0\0\0\0" < start < b"\2" and len(start) == 5 for start in starts)
    candidates = [f for f in formats if is_framed and not f.only_keys]
    candidates.sort(key=lambda format: format.name != values.name)
    for format in (*candidates, *(f for f in formats if f.only_keys and len(set(map(len, keys))) == 1)):
        with suppress(ValueError):
            found = read(format, messages)
            is_clear = not format.is_text or all(type(key) in (dict, str) for key in found)
            return None if format.name == values.name and is_clear else format.name, found
    return None
