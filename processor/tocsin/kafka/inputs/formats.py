"""This module opens a plan's formats for their topics, and makes the encoders of output topics."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.common.errors import UsageError
from tocsin.engine.shuffle.message_keys import key_writer
from tocsin.language.model.encodings import Encoding, Encodings, SchemaFile
from tocsin.language.model.streams import Stream
from tocsin.plugin import Field, Format, Retry, Use

log = logging.getLogger(__name__)

Registry = Mapping[str, Any]
"""These are the settings under `[registry]`."""

_PAUSE_SECONDS = 0.05
_QUIET_SECONDS = 30


def read_schemas(files: Iterable[SchemaFile]) -> dict[str, bytes]:
    """Returns the contents of schema files and of their imports, as an app keeps them. Raises UsageError."""
    copies: dict[str, bytes] = {}
    for file in files:
        try:
            copies |= file.copies
        except (OSError, ValueError) as error:
            path = getattr(error, "filename", None) or file.path
            raise UsageError(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    return copies


def open_format(encoding: Encoding, topic: str, registry: Registry, is_key: bool = False) -> Format:
    """Opens a format for a topic's keys or values. Raises UsageError for a mistake in the schema or the settings."""
    file = encoding.schema_file
    schema, imports = (read_schemas([file])[file.name], file.imports) if file else (None, {})
    try:
        return encoding.format.open(Use(topic, is_key, schema, registry, imports, encoding.message))
    except ValueError as error:
        raise UsageError(f"{topic}, as {encoding.format.name}{f' with {file.path}' if file else ''}: {error}") from None


class Waiting:
    """The pause between tries of a format that has to wait. It tells the log why, now and then."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._quiet_until = 0.0

    def pause(self, retry: Retry) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("%s has to wait: %s", self._topic, retry)
        time.sleep(_PAUSE_SECONDS)


def key_encoder(stream: Stream, topic: str, formats: Encodings, registry: Registry) -> Callable[[Key], bytes | None]:
    """Returns the function that makes the message key of an output record."""
    if formats.key is None or not stream.keys:
        return key_writer(stream)
    fields = [Field(name, value.type) for name, value in stream.keys.items()]
    encode = encoder(formats.key, fields, topic, registry, is_key=True)
    if formats.key.format.only_keys:
        return lambda key: None if key is None else encode((key,))
    return lambda key: encode(key if isinstance(key, tuple) else (key,))


def encoder(
    encoding: Encoding, fields: Sequence[Field], topic: str, registry: Registry, is_key: bool = False
) -> Callable[[Sequence[Any]], bytes]:
    """Returns the function that encodes a record, and blocks while a registry is away.

    That function never blocks. It raises ValueError for a record that the format can't hold.
    """
    format = open_format(encoding, topic, registry, is_key)
    waiting = Waiting(topic)
    while True:
        try:
            return format.encoder(fields)
        except Retry as retry:
            waiting.pause(retry)
        except ValueError as error:
            raise UsageError(f"can't write {topic} as {format.name}: {error}") from None
