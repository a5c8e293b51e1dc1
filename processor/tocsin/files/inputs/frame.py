"""A `Frame` is an input that is in memory. It can be read any number of times."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Source

_BYTES_A_ROW = 32


class Frame(ABC):
    """A frame stands where a file would. Messages give its name, and a row's number, from 1, in place of a line."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count

    def __str__(self) -> str:
        return self.name

    def weight(self, rows: int) -> int:
        """Returns the bytes that so many rows count for, where progress is measured over files and frames together."""
        return rows * _BYTES_A_ROW

    @abstractmethod
    def rows(self, source: Source, summary: Summary) -> Iterator[Rows]:
        """Yields the decoded records, as the reader of one kind of file does. Raises UsageError."""
