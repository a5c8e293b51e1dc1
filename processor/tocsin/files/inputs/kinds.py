"""This module unpacks an input file, and tells its kind by its first bytes."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import chain
from typing import Any, NamedTuple

from tocsin.common.errors import UsageError
from tocsin.files.compression import PIECE_BYTES, unpack
from tocsin.files.limits import damage_reported

TEXT, AVRO, PARQUET, ORC, ARROW_FILE, ARROW_STREAM = "text", "Avro", "Parquet", "ORC", "Arrow", "an Arrow stream"

_HEAD_BYTES = 512
_BINARY = rb"(?=.*[\x00-\x08\x0e-\x1f])"
"""This follows a mark that a CSV header could start with too."""

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",  # pzstd starts with a frame that is to be skipped.
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": "bzip2",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x04\x22\x4d\x18": "lz4",
}
_ENCODINGS = {
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "UTF-32",
    rb"\xff\xfe|\xfe\xff": "UTF-16",
    rb"([\t\n\r -~]\x00){4}": "UTF-16LE",
    rb"(\x00[\t\n\r -~]){4}": "UTF-16BE",
}
_KINDS = {
    rb"Obj\x01": AVRO,
    rb"PAR1" + _BINARY: PARQUET,
    rb"ORC" + _BINARY: ORC,
    rb"ARROW1\x00\x00": ARROW_FILE,
    rb"\xff\xff\xff\xff": ARROW_STREAM,
}
_EXPORT, _EXTRACT = "export the records as Parquet, CSV or JSON", "extract it, and give its files or their folder"
_NOT_READ = {
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)": "an Office workbook: save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office workbook: save the sheet as CSV",
    rb"PK(\x03\x04|\x05\x06)": f"a zip archive: {_EXTRACT}",
    rb".{257}ustar(\x0000|  \x00)": f"a tar archive: {_EXTRACT}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive: {_EXTRACT}",
    rb"Rar!\x1a\x07": f"a RAR archive: {_EXTRACT}",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": "compressed with Snappy: unpack it first",
    rb"\x1f\x9d": "compressed with compress: unpack it with gzip -d",
    rb"SQLite format 3\x00": f"an SQLite database: {_EXPORT}",
    rb".{8}DUCK.\x00\x00\x00": f"a DuckDB database: {_EXPORT}",
    rb"\x89HDF\r\n": f"an HDF5 file: {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array: {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle: {_EXPORT}",
    rb"SEQ[\x04-\x06]": f"a Hadoop sequence file: {_EXPORT}",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n.{4}(M<\+\x1a|\x1a\+<M)": f"a packet capture: {_EXPORT}",
    rb"%PDF-": f"a PDF document: {_EXPORT}",
    rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)\b)": f"XML or a web page: {_EXPORT}",
    rb"FEA1" + _BINARY: "Feather of version 1: write it as version 2",
    rb"PARE" + _BINARY: "encrypted Parquet: write it without encryption",
}


class Content(NamedTuple):
    """This is what a file holds, from its start. Text is in UTF-8."""

    file: BufferedReader
    kind: str


@contextmanager
def unpacked(file: BufferedReader, name: str) -> Iterator[Content]:
    """Provides the file's content, and closes the file afterwards. Raises UsageError for a kind that isn't read."""
    with file:
        head, inner = _looked_at(file)
        if codec := _match(_CODECS, head):
            head, inner = _looked_at(_as_file(unpack(inner, codec), name, f"can't be unpacked as {codec}"))
            if second := _match(_CODECS, head):
                raise UsageError(f"{name} is compressed twice, with {second} and then {codec}: unpack it once")
        if encoding := _match(_ENCODINGS, head):
            texts = codecs.iterdecode(pieces_of(inner), encoding)
            head, inner = _looked_at(_as_file(map(str.encode, texts), name, f"can't be read as {encoding}"))
        if other := _match(_NOT_READ, head):
            raise UsageError(f"{name} is {other}")
        yield Content(inner, _match(_KINDS, head) or TEXT)


def require_text(first_line: bytes, name: str) -> None:
    """Raises UsageError for binary data, whose owner should not be told to save it as UTF-8."""
    if b"\0" in first_line and "\ufffd" in first_line.decode(errors="replace"):
        raise UsageError(f"{name} is binary data of a kind that Tocsin doesn't read: {_EXPORT}, or save with kcat -J")


def _match(marks: dict[bytes, str], head: bytes) -> str | None:
    return next((found for mark, found in marks.items() if re.match(mark, head, re.DOTALL)), None)


def _looked_at(file: BufferedReader) -> tuple[bytes, BufferedReader]:
    """Returns the first bytes, and a file that still has them. It waits for no more of a pipe than a whole line."""
    head = file.peek(_HEAD_BYTES)
    if len(head) >= _HEAD_BYTES or head.endswith(b"\n"):
        return head[:_HEAD_BYTES], file
    if file.seekable():
        head = file.read(_HEAD_BYTES)
        file.seek(-len(head), 1)
        return head, file
    head = b""
    while len(head) < _HEAD_BYTES and not head.endswith(b"\n") and (more := file.read1(_HEAD_BYTES)):
        head += more
    return head, BufferedReader(_Pieces(chain([head], pieces_of(file))))


def pieces_of(file: BufferedReader) -> Iterator[bytes]:
    return iter(partial(file.read1, PIECE_BYTES), b"")


def _as_file(pieces: Iterator[bytes], name: str, problem: str) -> BufferedReader:
    def reported() -> Iterator[bytes]:
        with damage_reported(name, problem):
            yield from pieces

    return BufferedReader(_Pieces(reported()))


class _Pieces(RawIOBase):
    """This is a stream of the bytes that an iterator yields."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
