"""This module unpacks compressed files and Avro's blocks, a piece at a time, so that no bomb can fill the memory."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader, BytesIO

from tocsin.files.limits import MAX_WHOLE_BYTES, TooLarge

PIECE_BYTES = 2**20
_XZ_MEMORY = 512 * 2**20
"""xz's highest level needs 65 MiB."""


def unpack(file: BufferedReader, codec: str) -> Iterator[bytes]:
    """Yields the content of all the file's frames or members. Raises if any of them is cut off or damaged."""
    if codec == "xz":
        return _streams(file, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY))
    if codec == "bzip2":
        return _streams(file, bz2.BZ2Decompressor)
    if codec == "gzip":
        return iter(partial(gzip.GzipFile(fileobj=file).read1, PIECE_BYTES), b"")
    import pyarrow as pa  # Arrow is slow to import, and takes much memory.

    return iter(partial(pa.CompressedInputStream(file, codec).read, PIECE_BYTES), b"")


def _streams(file: BufferedReader, new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]) -> Iterator[bytes]:
    """Unpacks one stream after another. `BZ2File` and `LZMAFile` would end at a damaged one without a word."""
    stream = new()
    while data := file.read1(PIECE_BYTES):
        while data or not (stream.eof or stream.needs_input):
            if stream.eof:
                if not (data := data.lstrip(b"\0")):  # Zeros may pad the streams.
                    break
                stream = new()
            yield stream.decompress(data, PIECE_BYTES)
            data = stream.unused_data
    if not stream.eof:
        raise EOFError("it ends in the middle of a stream")


def avro_block(data: bytes, codec: str) -> bytes:
    """Unpacks a block of an Avro container. fastavro would do it with no limit, and needs a package for some codecs."""
    block = bytearray()
    for piece in _avro_pieces(data, codec):
        block += piece
        _require_small(len(block))
    return bytes(block)


def _avro_pieces(data: bytes, codec: str) -> Iterator[bytes]:
    match codec:
        case "null":
            yield data
        case "deflate":
            yield zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_WHOLE_BYTES + 1)
        case "bzip2" | "xz" | "zstandard":
            yield from unpack(BufferedReader(BytesIO(data)), "zstd" if codec == "zstandard" else codec)
        case "snappy":  # It starts with its size in groups of seven bits, and Avro adds a checksum.
            last = next((n for n, byte in enumerate(data[:5]) if byte < 128), 0)
            size = sum((byte & 127) << 7 * n for n, byte in enumerate(data[: last + 1]))
            yield (block := _of_size(data[:-4], size, "snappy"))
            if zlib.crc32(block).to_bytes(4) != data[-4:]:
                raise ValueError("a block's checksum is wrong")
        case "lz4":  # This one is fastavro's own.
            yield _of_size(data[4:], int.from_bytes(data[:4], "little"), "lz4_raw")
        case _:
            raise NotImplementedError(f"the Avro codec {codec[:40]!r}")


def _of_size(data: bytes, size: int, codec: str) -> bytes:
    import pyarrow as pa

    _require_small(size)
    return bytes(pa.decompress(data, size, codec, asbytes=True))


def _require_small(size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise TooLarge("a block")
