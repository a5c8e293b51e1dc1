"""This module reads Parquet, ORC and Arrow files as record batches, and where it can only their declared columns."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from io import SEEK_END, BufferedReader, BytesIO, RawIOBase
from typing import IO, Any

import pyarrow as pa

from tocsin.columns import null_positions, whole_array
from tocsin.engine.inputs.local_times import local_fields
from tocsin.files.inputs import kinds
from tocsin.files.inputs.arrow_columns import decode_batch
from tocsin.files.inputs.documents import member_names
from tocsin.files.inputs.record_batches import ROWS_AT_ONCE, batch_documents, batch_rows
from tocsin.files.inputs.rows import Rows
from tocsin.files.limits import damage_reported, held_whole
from tocsin.language.model.sources import Source
from tocsin.plugin import first_members

_BYTES_AT_ONCE = 64 * 2**20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

_Wanted = Callable[[list[str]], Collection[str]]
"""This takes the names of a file's columns, and returns those to read."""
_Opened = tuple[Any, Iterable[Any]]
"""This has a file's whole schema, or None if the batches have every column, and then its batches."""


def read_columnar(content: kinds.Content, name: str, source: Source) -> Iterator[Rows]:
    wanted = partial(member_names, [declared.field for declared in source.declared], source.explode)
    with damage_reported(name, f"can't be read as {content.kind}"):
        schema, batches = _opened(content, name, wanted)
        yield from batch_rows(batches, source, schema)


def columnar_documents(content: kinds.Content, name: str) -> Iterator[Any]:
    """Yields each row with all of its columns."""
    with damage_reported(name, f"can't be read as {content.kind}"):
        yield from batch_documents(_opened(content, name, set)[1])


def count_rising_times(content: kinds.Content, source: Source) -> int | None:
    """Reads only the TIME field. Returns the number of rows if each has a time, and none is before the one above it."""
    if source.time_field is None or source.explode or source.time_field in local_fields(source):
        return None
    field = source.declared[source.time_field].field
    names = {name for name, _ in first_members(field.location.steps)}
    count, newest = 0, 1  # A delete whose time is zero gets another.
    with damage_reported(""):
        for batch in _opened(content, "", names.intersection)[1]:
            batch.validate(full=True)
            if not (pa.types.is_timestamp(type := batch.schema.types[0]) or pa.types.is_integer(type)):
                return None  # Text takes longer to read twice than to keep.
            [column] = decode_batch(batch, [field]).columns
            if null_positions(column):
                return None
            times = whole_array(column)
            if times[0] < newest or (times[1:] < times[:-1]).any():
                return None
            count, newest = count + len(times), times[-1]
    return count


def _opened(content: kinds.Content, name: str, wanted: _Wanted) -> _Opened:
    file = content.file
    if content.kind == kinds.ARROW_STREAM:
        return None, _streams(file)
    whole = file if file.seekable() else BytesIO(held_whole(kinds.pieces_of(file), name))
    return {kinds.PARQUET: _parquet, kinds.ORC: _orc, kinds.ARROW_FILE: _arrow_file}[content.kind](whole, wanted)


def _parquet(file: IO[bytes], wanted: _Wanted) -> _Opened:
    import pyarrow.parquet as pq

    # As nanoseconds, the INT96 times of Spark and Hive would wrap round after the year 2262.
    opened = partial(pq.ParquetFile, file, pre_buffer=False, coerce_int96_timestamp_unit="us")
    try:
        table = opened()
    except pa.ArrowNotImplementedError:
        table = opened(metadata=pq.read_metadata(_footer_without_arrows_types(file)))
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    size = max(1, min(ROWS_AT_ONCE, _BYTES_AT_ONCE // max(row_bytes, 1)))
    names = table.schema_arrow.names
    columns = list(dict.fromkeys(names[place] for place in _places(table.schema_arrow, wanted)))
    return table.schema_arrow, table.iter_batches(size, columns=columns, use_threads=False)


def _footer_without_arrows_types(file: IO[bytes]) -> BytesIO:
    """Hides the types that a writer notes beside Parquet's own. One, such as Polars' Int128, can fail every column."""
    file.seek(-8, SEEK_END)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), SEEK_END)
    return BytesIO(file.read().replace(b"ARROW:schema", b"ARROW:hidden"))


def _orc(file: IO[bytes], wanted: _Wanted) -> _Opened:
    from pyarrow import orc

    table = orc.ORCFile(file)
    places = _places(table.schema, wanted)
    return table.schema, (table.read_stripe(n, places) for n in range(table.nstripes))


def _arrow_file(file: IO[bytes], wanted: _Wanted) -> _Opened:
    schema = pa.ipc.open_file(file).schema
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=_places(schema, wanted))
    table = pa.ipc.open_file(file, options=options)
    return schema, map(table.get_batch, range(table.num_record_batches))


def _places(schema: Any, wanted: _Wanted) -> list[int]:
    """Returns at least one column. With none, ORC's reader would give no rows, and Arrow's every column."""
    names = wanted(schema.names)
    return [place for place, name in enumerate(schema.names) if name in names] or [0]


def _streams(file: BufferedReader) -> Iterator[Any]:
    """Yields the batches of one stream after another. Arrow itself takes a cut between two batches for the end."""
    while file.peek(1):
        watched = _Watched(file)
        yield from pa.ipc.open_stream(watched, options=pa.ipc.IpcReadOptions(use_threads=False))
        if watched.ran_out or watched.tail != _END_OF_STREAM:
            raise EOFError("it has no end mark, so it is cut off, or its writer was never closed")


class _Watched(RawIOBase):
    """This notes how a file's reading has ended."""

    def __init__(self, file: BufferedReader) -> None:
        self._file, self.tail, self.ran_out = file, b"", False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.tail, self.ran_out = (self.tail + data[-8:])[-8:], len(data) < size
        return data
