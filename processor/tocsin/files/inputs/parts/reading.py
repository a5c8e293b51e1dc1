"""This module reads the parts of an input one after another, with one of them open at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BufferedReader

from tocsin.columns import Numbers, whole_array
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import Positions
from tocsin.files.inputs.opening import read_rows
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.files.inputs.parts.hive import Partitions, folder_values, shown_name
from tocsin.files.inputs.parts.trees import Bucket
from tocsin.files.inputs.parts.walking import Part
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Source

LINE_BITS = 40
"""A record's position has its line in this many low bits, and the number of its part above them."""
_FETCHED_AHEAD = 8


class PartReader:
    """This reads a source's input once. It lists the parts when it is made, and raises UsageError."""

    def __init__(self, files: str | FileSet, source: Source, summary: Summary | None = None) -> None:
        self._parts, self._source, self._summary = FileSet.of(files).parts, source, summary or Summary()
        self.size = sum(part.entry.size or 0 for part in self._parts)
        self.ended = False
        self._number, self._finished = 0, 0
        self._file: BufferedReader | None = None

    def __iter__(self) -> Iterator[tuple[str, Rows]]:
        """Yields the records in the order of the parts, with the name of their part."""
        for number, file in enumerate(_opened(self._parts)):
            part, self._number, self._file = self._parts[number], number, file
            name, partitions = shown_name(part, self._source), Partitions(self._source, folder_values(part))
            for rows in read_rows(file, name, partitions.source, self._summary):
                partitions.fill(rows)
                yield name, rows
            self._finished += part.entry.size or 0
        self.ended = True

    @property
    def done(self) -> int | None:
        """Returns how many bytes have been read, or None while a pipe is."""
        if self._file is None or self._file.closed:
            return self._finished
        return self._finished + self._file.tell() if self._file.seekable() else None

    def positions(self, rows: Rows) -> Positions:
        """Returns where the rows that were yielded last are, in a form that can be mixed with other parts' rows."""
        lines, first = rows.lines, self._number << LINE_BITS
        if isinstance(lines, range):
            return Positions(range(lines.start + first, lines.stop + first), self.describe)
        return Positions(Numbers(whole_array(lines) + first) if first else lines, self.describe)

    def describe(self, position: int) -> str:
        number, line = divmod(position, 1 << LINE_BITS)
        return f"{shown_name(self._parts[number], self._source)}:{line}"


def _opened(parts: Sequence[Part]) -> Iterator[BufferedReader]:
    """Opens each part in its turn. A few objects are fetched ahead, since most of their time is spent waiting."""
    if not all(isinstance(part.tree, Bucket) for part in parts):
        yield from (part.tree.open(part.path, part.entry) for part in parts)
        return
    waiting: deque[Future[BufferedReader]] = deque()
    with ThreadPoolExecutor(_FETCHED_AHEAD) as pool:
        for part in parts:
            waiting.append(pool.submit(part.tree.open, part.path, part.entry))
            if len(waiting) > _FETCHED_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
