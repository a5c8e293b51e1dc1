"""A source is a declared stream or table, which is where a plan's records come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.language.model.encodings import Encodings
from tocsin.language.model.streams import Stream
from tocsin.plugin import Decoded, DocumentFormat, Field, Format, Path


@dataclass(frozen=True)
class Declared:
    """This class says how one field of a source is read."""

    field: Field
    default: Any = None
    header: str | None = None
    metadata: str | None = None
    """This is "partition", "offset" or "timestamp", for a field that reads the message's metadata."""
    in_folder: bool = False
    """This is set while a file is read whose folder names the field's value, so that the file need not have it."""


@dataclass(frozen=True, eq=False)
class Source(Stream):
    """A source is a stream or a table that is read from a topic or a file."""

    topic: str | None
    file: str | None
    is_text: bool
    """This is set if the file has bare values, split by spaces."""
    oneshot: bool
    format: Encodings
    time_field: int | None
    declared: tuple[Declared, ...] = ()
    explode: Path | None = None
    is_table: bool = False
    is_roster: bool = False
    """This is set for a table that an index EXPECTs."""
    reorder: int = 0
    """Records are held for this long, to be put in order of time."""
    has_secrets: bool = False
    """This is set if any stream or table masks a field of the topic or file. Nothing may then quote a payload."""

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
        """Returns whether this is a keyless signal in a file, which can serve any other as its coefficients."""
        return self.topic is None and self.interval is not None and not self.keys


def sources_of(stream: Stream) -> list[Source]:
    """Returns `stream.sources` with their full type, for a caller that needs to know how they are read."""
    return [source for source in stream.sources if isinstance(source, Source)]
