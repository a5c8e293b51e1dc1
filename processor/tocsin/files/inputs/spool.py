"""A spool keeps columns while they are sorted, in a temporary file unless they came from memory."""

import pickle
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from os import SEEK_END
from tempfile import SpooledTemporaryFile, gettempdir

from tocsin.columns import Column
from tocsin.common.arguments import argument
from tocsin.common.errors import RunError

_BYTES_IN_MEMORY = 4 * 2**20

Columns = Sequence[Column]
Run = list[tuple[int, int]]
"""A run lists where each of its blocks is in a spool, and how many bytes it has."""


class Spool(ExitStack):
    """A spool holds blocks of records until it is closed."""

    @abstractmethod
    def write(self, blocks: Iterable[Columns]) -> Run: ...

    @abstractmethod
    def read(self, run: Run) -> Iterator[Columns]: ...


class FileSpool(Spool):
    """This spool's file has no name, so nothing is left even if the process is killed."""

    def __init__(self) -> None:
        super().__init__()
        self._file = self.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY, prefix="tocsin-"))  # noqa: SIM115

    def write(self, blocks: Iterable[Columns]) -> Run:
        run = []
        for block in blocks:
            try:
                start = self._file.seek(0, SEEK_END)
                pickle.dump(block, self._file, protocol=5)  # This protocol writes an array with no copy.
                self._file.flush()
            except OSError as error:
                raise RunError(
                    f"can't keep the records in {gettempdir()} to put them in time order: {error.strerror}. "
                    f"Set TMPDIR to a folder with more room, or give {argument('--order', 'file')}"
                ) from None
            run.append((start, self._file.tell() - start))
        return run

    def read(self, run: Run) -> Iterator[Columns]:
        for start, _ in run:
            self._file.seek(start)
            yield pickle.load(self._file)


class MemorySpool(Spool):
    """This spool holds the blocks as they are, so a frame's columns are not copied. They count as no bytes."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[Columns] = []
        self.callback(self._blocks.clear)

    def write(self, blocks: Iterable[Columns]) -> Run:
        first = len(self._blocks)
        self._blocks += blocks
        return [(place, 0) for place in range(first, len(self._blocks))]

    def read(self, run: Run) -> Iterator[Columns]:
        return (self._blocks[place] for place, _ in run)
