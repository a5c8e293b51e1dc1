"""Where a plan's records come from, and where they go."""

from dataclasses import dataclass

from tocsin.language.streams import Stream
from tocsin.plugin import Field, Format


@dataclass(frozen=True, eq=False)
class Source(Stream):
    topic: str | None
    file: str | None
    is_text: bool
    """Whether its file has bare values, split by spaces."""
    oneshot: bool
    format: Format
    time_field: int | None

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
    format: Format
