"""Where a plan's records come from, and where they go."""

import pathlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tocsin.language.model.streams import Stream
from tocsin.plugin import Decoded, DocumentFormat, Field, Format, Path


@dataclass(frozen=True)
class SchemaFile:
    name: str
    """As the plan writes it."""
    path: pathlib.PurePath
    stored: bytes | None
    """For a deployed plan, what the file held then. The path means nothing on another machine."""

    @cached_property
    def content(self) -> bytes:
        """It is read once, so that a plan which is running doesn't change with its file. Raises OSError."""
        return pathlib.Path(self.path).read_bytes() if self.stored is None else self.stored


@dataclass(frozen=True)
class Encoding:
    format: Format
    schema_file: SchemaFile | None = None


@dataclass(frozen=True)
class Encodings:
    value: Encoding
    key: Encoding | None
    """None for text, or a JSON object of several fields."""
    text: Format
    """For what is text whatever the messages' values are: the lines of a file, and keys."""


@dataclass(frozen=True)
class Declared:
    """How one field of a source is read."""

    field: Field
    default: Any = None
    header: str | None = None
    metadata: str | None = None
    """partition, offset or timestamp."""


@dataclass(frozen=True, eq=False)
class Source(Stream):
    topic: str | None
    file: str | None
    is_text: bool
    """Whether its file has bare values, split by spaces."""
    oneshot: bool
    format: Encodings
    time_field: int | None
    declared: tuple[Declared, ...] = ()
    explode: Path | None = None
    is_table: bool = False
    reorder: int = 0
    """How long its records are held, to be put in order of time."""
    has_secrets: bool = False
    """Whether any stream or table masks a field of its topic or file. Nothing may then quote from a payload."""

    def decoder(self, format: Format, fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
        return format.decoder(fields, self.explode) if isinstance(format, DocumentFormat) else format.decoder(fields)

    @property
    def key_fields(self) -> list[Field]:
        return [field for field in self.fields if field.name in self.keys]

    @property
    def key_places(self) -> list[int]:
        return [place for place, field in enumerate(self.fields) if field.name in self.keys]

    @property
    def can_repeat(self) -> bool:
        """A signal in a file, with no key, can stand beside any other as its coefficients."""
        return self.topic is None and self.interval is not None and not self.keys


@dataclass(frozen=True)
class Output:
    topic: str
    format: Encodings
