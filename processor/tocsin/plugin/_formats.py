"""Formats turn payloads into fields, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from tocsin.plugin._decoded import Decoded
from tocsin.plugin._documents import DocumentReader
from tocsin.plugin._paths import Path
from tocsin.plugin._values import Field


@dataclass(frozen=True)
class Use:
    """One place where a plan uses a format."""

    topic: str
    is_key: bool = False
    schema: bytes | None = None
    """What the file after SCHEMA holds."""
    registry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The settings of `[registry]`."""


class Format(ABC):
    """The one that a plugin registers does no I/O and has no settings. `open` gives one that may."""

    name: ClassVar[str]
    takes_schema: ClassVar[bool] = False
    """Allows `FORMAT NAME SCHEMA 'file'`."""
    is_text: ClassVar[bool] = False
    """A payload can be a line of a file."""
    mark: bytes | None = None
    """What all its payloads start with, and no text does. A message key that starts so is in this format too."""

    def open(self, use: Use) -> "Format":
        """Runs before a topic is read or written. Raises ValueError for a mistake in the settings or the schema."""
        return self

    def probe(self) -> str | None:
        """For `tocsin doctor`: tries the service that it needs, if any, and says so. Raises Retry."""
        return None

    def prepare(self, payloads: Sequence[bytes]) -> None:  # noqa: B027
        """Fetches whatever decoding these takes. Raises Retry, and soon, while it has to wait."""

    @abstractmethod
    def decoder(self, fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
        """A function that decodes whole batches, once prepared, and never raises.

        It refuses a payload that it can't parse. For a single value that it can't read, see `Decoded.converted`.
        """

    @abstractmethod
    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        """A function that encodes one record, or raises ValueError to make it a dead letter.

        It is asked for once, at start. This method raises Retry to wait, and ValueError to refuse the fields.
        """


class DocumentFormat(Format):
    """One whose payloads are nested values. That gives it PATH, EXPLODE, `KEY FORMAT` and `tocsin init`."""

    @abstractmethod
    def document(self, payload: bytes) -> Any:
        """Dicts, lists and plain values, among them Decimal and datetime. Raises ValueError, with the reason."""

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        return partial(DocumentReader(fields, explode).read, parse=self.document)
