"""This module has what the fast readers of Avro and Protobuf share.

A fast reader is made for one schema, and only has to be right about ordinary payloads. It lists the others, the
*misfits*, which go to the format's general reader.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol

from tocsin.columns import Blobs, Column, shortened
from tocsin.kernels import Bytes
from tocsin.kernels.primitives import view
from tocsin.plugin import Decoded, Step
from tocsin_plugins.formats._frames import decode_groups

Decode = Callable[[Sequence[bytes]], Decoded]
Wanted = list[tuple[int, tuple[Step, ...]]]
"""Each wanted field is its position, and the steps that are left of its path."""

_MOST_READERS = 1024


class Unsupported(Exception):
    """Only the general reader can read these fields of this schema."""


class FastReader(Protocol):
    def read(self, payloads: Blobs) -> tuple[list[Column], list[int]]:
        """Returns a column for each field, and the positions of the misfits."""


def fast_decoder(
    make_reader: Callable[[bytes], FastReader], grouped: Callable[[Blobs], dict[bytes, Any]], decode_any: Decode
) -> Decode:
    """Returns a decoder that groups a batch by frame, and has each group read by its fast reader if it can be.

    `make_reader` takes a frame, and raises Unsupported or ValueError. Bare payloads have no groups, and an empty frame.
    """

    @lru_cache(_MOST_READERS)
    def reader_for(frame: bytes) -> FastReader | None:
        try:
            return make_reader(frame)
        except Unsupported:
            return None

    def decode_alike(frame: bytes, payloads: Blobs) -> Decoded:
        reader = None
        with suppress(Exception):  # `decode_any` tells what is wrong with the schema.
            reader = reader_for(frame)
        if reader is None:
            return decode_any(payloads)
        columns, misfits = reader.read(payloads)
        decoded = Decoded(columns)
        if misfits:
            decoded.replace(misfits, decode_any([payloads[n] for n in misfits]))
        return decoded

    def decode(payloads: Sequence[bytes]) -> Decoded:
        blobs = Blobs.of(payloads)
        return decode_groups(blobs, grouped(blobs), decode_alike)

    return decode


def little_endian(data: Bytes, size: int) -> int:
    bits = 0
    for n in range(size):
        bits |= (data[n] & 0xFF) << 8 * n
    return bits


def float_of(bits: int) -> float:
    """Returns a 32-bit float as its shortest decimal. Its exponent's bias is 896 less than a double's."""
    moved = bits >> 31 << 63 | (bits & 0x7FFF_FFFF) << 29
    is_special = bits >> 23 & 0xFF == 0xFF
    return shortened(view(float, moved | 0x7FF << 52) if is_special else view(float, moved) * 2.0**896)
