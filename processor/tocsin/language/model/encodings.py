"""These classes say how the messages of a plan's input and output topics are encoded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from tocsin.plugin import Format


@dataclass(frozen=True)
class SchemaFile:
    """This is the file that follows SCHEMA."""

    name: str
    """This is the path as the plan writes it."""
    path: PurePath
    stored: bytes | None
    """For a deployed plan, this is what the file held at the time. The path means nothing on another machine."""

    @cached_property
    def content(self) -> bytes:
        """Returns the content, or raises OSError. It is read once, so that a running plan doesn't change with it."""
        return Path(self.path).read_bytes() if self.stored is None else self.stored


@dataclass(frozen=True)
class Encoding:
    format: Format
    schema_file: SchemaFile | None = None


@dataclass(frozen=True)
class Encodings:
    """These are the encodings of one topic's values and keys."""

    value: Encoding
    key: Encoding | None
    """This is None for a key that is text, or a JSON object of several fields."""
    text: Format
    """This format reads what is text whatever the messages' values are: the lines of a file, and keys."""


@dataclass(frozen=True)
class Output:
    """An output is the INTO TOPIC of a SELECT."""

    topic: str
    format: Encodings
