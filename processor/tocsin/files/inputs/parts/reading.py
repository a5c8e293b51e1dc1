"""This module reads the parts of an input one after another, with one of them open at a time."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BufferedReader

from tocsin.columns import Column, Numbers, null_positions, whole_array
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import Positions
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.opening import read_frame, read_rows
from tocsin.files.inputs.parts.file_set import FileSet, Input
from tocsin.files.inputs.parts.hive import Partitions, folder_values, secrets_hidden, without_secrets
from tocsin.files.inputs.parts.trees import Bucket
from tocsin.files.inputs.parts.walking import Part
from tocsin.files.inputs.rows import Rows, Tombstone
from tocsin.language.model.sources import Source

log = logging.getLogger(__name__)

LINE_BITS = 40
"""A record's position has its line in this many low bits, and the number of its part above them."""
_FETCHED_AHEAD = 8


class PartReader:
    """This reads a source's input once. It lists the parts when it is made, and raises UsageError."""

    def __init__(
        self,
        files: Input,
        source: Source,
        summary: Summary | None = None,
        tombstones: deque[Tombstone] | None = None,
    ) -> None:
        """A saved topic's tombstones are added to `tombstones`, before the rows that they stand among are yielded."""
        self._tombstones, self._source, self._summary = tombstones, source, summary or Summary()
        self._frame = frame = files if isinstance(files, Frame) else None
        with secrets_hidden(source):
            self._parts = [] if isinstance(files, Frame) else FileSet.of(files).parts
        self.size = frame.weight(frame.count) if frame else sum(part.entry.size or 0 for part in self._parts)
        self.ended = False
        self._number, self._finished = 0, 0
        self._file: BufferedReader | None = None
        self._present: set[int] = set()
        self._lacking: dict[int, tuple[int, str]] = {}
        """By a field's place, this counts the parts that have no value of it, and names the first."""

    def __iter__(self) -> Iterator[tuple[str, Rows]]:
        """Yields the records in the order of the parts, with the name of their part."""
        if frame := self._frame:
            for rows in read_frame(frame, self._source, self._summary, self._take_tombstone):
                self._finished = frame.weight(rows.lines[-1])
                yield frame.name, rows
        with secrets_hidden(self._source):
            for number, file in enumerate(_opened(self._parts)):
                self._number, self._file = number, file
                yield from self._rows(self._parts[number], file)
        self.ended = True
        for place, (count, name) in self._lacking.items():
            if place in self._present:  # The summary tells of a field that no part has.
                field = self._source.fields[place].name
                log.warning("no record has the field %s in %s of the parts, such as %s", field, f"{count:,}", name)

    def _rows(self, part: Part, file: BufferedReader) -> Iterator[tuple[str, Rows]]:
        name, partitions = self._name(part), Partitions(self._source, folder_values(part))
        lacking = {place for place, declared in enumerate(partitions.source.declared) if not declared.in_folder}
        has_records = False
        for rows in read_rows(file, name, partitions.source, self._summary, self._take_tombstone):
            partitions.fill(rows)
            has_records = True
            lacking = {place for place in lacking if _is_all_null(rows.decoded.columns[place])}
            yield name, rows
        self._finished += part.entry.size or 0
        for place in range(len(self._source.declared) if has_records else 0):
            if place in lacking:
                count, first = self._lacking.get(place, (0, name))
                self._lacking[place] = count + 1, first
            else:
                self._present.add(place)

    def _take_tombstone(self, tombstone: Tombstone) -> None:
        self._summary.counts["tombstones"] += 1
        if self._tombstones is not None:
            self._tombstones.append(tombstone._replace(position=tombstone.position + (self._number << LINE_BITS)))

    def _name(self, part: Part) -> str:
        return without_secrets(part.tree.address(part.path), self._source)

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
        return f"{self._frame or self._name(self._parts[number])}:{line}"


def _is_all_null(column: Column) -> bool:
    return column[0] is None and len(null_positions(column)) == len(column)


def _opened(parts: Sequence[Part]) -> Iterator[BufferedReader]:
    """Opens each part in its turn. A few objects are fetched ahead, since most of their time is spent waiting."""
    if not parts or not all(isinstance(part.tree, Bucket) for part in parts):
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
