"""These classes say how the messages of a plan's input and output topics are encoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath

from tocsin.plugin import Format


@dataclass(frozen=True)
class SchemaFile:
    """This is the file that follows SCHEMA."""

    name: str
    """This is the path as the plan writes it."""
    path: PurePath
    stored: Mapping[str, bytes] = field(compare=False)
    """For a deployed plan, these are the `copies` that were made at the time. The path means nothing elsewhere."""
    imports_of: Callable[[bytes], Sequence[str]] = field(compare=False)

    @cached_property
    def content(self) -> bytes:
        """Returns the content, or raises OSError. It is read once, so that a running plan doesn't change with it."""
        return self.stored[self.name] if self.name in self.stored else Path(self.path).read_bytes()

    @cached_property
    def imports(self) -> dict[str, bytes]:
        """Returns those of the files that it imports, at any depth, that can be found. Raises OSError."""
        found: dict[str, bytes] = {}
        names = list(self.imports_of(self.content))
        for name in names:
            if name not in found and (content := self._imported(name)) is not None:
                found[name] = content
                names += self.imports_of(content)
        return found

    @property
    def copies(self) -> dict[str, bytes]:
        """Returns what an app keeps with its plan. Raises OSError."""
        return {self.name: self.content} | {self._copy_name(name): content for name, content in self.imports.items()}

    def _imported(self, name: str) -> bytes | None:
        if self.name in self.stored:
            return self.stored.get(self._copy_name(name))
        paths = (folder / name for folder in Path(self.path).absolute().parents)
        return next((path.read_bytes() for path in paths if path.is_file()), None)

    def _copy_name(self, imported: str) -> str:
        return f"{self.name} imports {imported}"


@dataclass(frozen=True)
class Encoding:
    format: Format
    schema_file: SchemaFile | None = None
    message: str | None = None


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
