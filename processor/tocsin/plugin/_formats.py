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
    """A use describes one place where a plan uses a format: the keys or the values of one topic."""

    topic: str
    is_key: bool = False
    schema: bytes | None = None
    """This is the content of the file named after SCHEMA."""
    registry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """These are the settings under `[registry]`."""
    imports: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """These are the files that the schema imports, at any depth, by the names that `Format.schema_imports` gave."""
    message: str | None = None
    """This is the name after MESSAGE."""
    is_sample: bool = False
    """If this is set, `init` is listing a topic's fields, so a document should have each under only one name."""


class Format(ABC):
    """A format decodes payloads into fields, and encodes records as payloads.

    The instance that a plugin registers does no I/O and has no settings. `open` returns one that may have both. For
    each batch that it reads, Tocsin calls `prepare` and then the decoder, on the thread that runs the engine.
    Everything else on that thread waits meanwhile.
    """

    name: ClassVar[str]
    takes_schema: ClassVar[bool] = False
    """If this is set, a plan may write `FORMAT NAME SCHEMA 'file'`."""
    takes_message: ClassVar[bool] = False
    """If this is set, `MESSAGE 'name'` may follow the file, to pick one of its types."""
    is_text: ClassVar[bool] = False
    """If this is set, a payload can be a line of a file."""
    only_keys: ClassVar[bool] = False
    """If this is set, only KEY FORMAT may name it. A key that it writes goes to the partition that Java's would."""
    mark: bytes | None = None
    """A message key that starts with these bytes is in this format. No text may start with them."""
    is_framed: bool = False
    """If the opened format sets this, its payloads start with a Schema Registry's id or GUID.

    Where a producer has put that in a header, Tocsin moves the header's bytes before the payload.
    """

    def schema_imports(self, schema: bytes) -> Sequence[str]:
        """Returns the relative paths of the files that a schema file imports.

        Tocsin looks for each in the folder of the plan's schema file, and then in the folders above. An app keeps a
        copy of those that are found, and `open` gets them.
        """
        return ()

    def open(self, use: Use) -> "Format":
        """Returns the format to use for one topic, before that is read or written.

        It raises ValueError for a mistake in the settings or the schema.
        """
        return self

    def probe(self) -> str | None:
        """Tries the service that the format needs, and returns what it found, or None if it needs none.

        Only `tocsin doctor` calls it. It may block, and raises Retry if the service can't be reached.
        """
        return None

    def prepare(self, payloads: Sequence[bytes]) -> None:  # noqa: B027
        """Fetches whatever it takes to decode these payloads, such as their schemas.

        It must not block for long. While it has to wait it raises Retry, and is then called again.
        """

    @abstractmethod
    def decoder(self, fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
        """Returns a function that decodes a whole batch of prepared payloads, and never raises.

        That function lists a payload that it can't parse in `Decoded.refused`. For a single value that it can't read,
        see `Decoded.converted`.
        """

    @abstractmethod
    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        """Returns a function that encodes one record, or raises ValueError to make that record a dead letter.

        Tocsin asks for the function once, at start. This method raises Retry to wait, and ValueError to refuse the
        fields.
        """


class DocumentFormat(Format):
    """This is a format whose payloads are nested values.

    It gets PATH, EXPLODE, KEY FORMAT and `tocsin init` for free.
    """

    @abstractmethod
    def document(self, payload: bytes) -> Any:
        """Returns one prepared payload as dicts, lists and plain values, which may include Decimal and datetime.

        It must not block. It raises ValueError, with the reason, to make the payload a bad record.
        """

    def decoder(self, fields: Sequence[Field], explode: Path | None = None) -> Callable[[Sequence[bytes]], Decoded]:
        return partial(DocumentReader(fields, explode).read, parse=self.document)
