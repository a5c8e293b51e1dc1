"""A plan's formats, opened for their topics."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tocsin.columns import Key
from tocsin.common.errors import UsageError
from tocsin.engine.shuffle.message_keys import key_writer
from tocsin.language.model.encodings import Encoding, Encodings, SchemaFile
from tocsin.language.model.streams import Stream
from tocsin.plugin import Field, Format, Retry, Use

log = logging.getLogger(__name__)

T = TypeVar("T")
Registry = Mapping[str, Any]
"""The settings of `[registry]`."""

_PAUSE_SECONDS = 0.05
_QUIET_SECONDS = 30


def read_schema(file: SchemaFile) -> bytes:
    try:
        return file.content
    except (OSError, ValueError) as error:
        raise UsageError(f"can't read {file.path}: {getattr(error, 'strerror', error)}") from None


def open_format(encoding: Encoding, topic: str, registry: Registry, is_key: bool = False) -> Format:
    file = encoding.schema_file
    try:
        return encoding.format.open(Use(topic, is_key, read_schema(file) if file else None, registry))
    except ValueError as error:
        raise UsageError(f"{topic}, as {encoding.format.name}{f' with {file.path}' if file else ''}: {error}") from None


class Waiting:
    """Tells the log, now and then, what a format is waiting for."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._quiet_until = 0.0

    def pause(self, retry: Retry) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("%s has to wait: %s", self._topic, retry)
        time.sleep(_PAUSE_SECONDS)

    def until(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Retry as retry:
                self.pause(retry)


def key_encoder(stream: Stream, topic: str, formats: Encodings, registry: Registry) -> Callable[[Key], bytes | None]:
    if formats.key is None or not stream.keys:
        return key_writer(stream)
    fields = [Field(name, value.type) for name, value in stream.keys.items()]
    encode = encoder(formats.key, fields, topic, registry, is_key=True)
    return lambda key: encode(key if isinstance(key, tuple) else (key,))


def encoder(
    encoding: Encoding, fields: Sequence[Field], topic: str, registry: Registry, is_key: bool = False
) -> Callable[[Sequence[Any]], bytes]:
    """Waits for a registry that is away. The function never does; it raises ValueError for a record it can't hold."""
    format = open_format(encoding, topic, registry, is_key)
    try:
        return Waiting(topic).until(lambda: format.encoder(fields))
    except ValueError as error:
        raise UsageError(f"can't write {topic} as {format.name}: {error}") from None
