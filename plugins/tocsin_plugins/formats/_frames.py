"""This module reads a Schema Registry's framing, which is the same for Avro, JSON and Protobuf.

A *frame* is the start of a payload, and names its schema: the byte 0 and an id of four bytes, or the byte 1 and a GUID
of sixteen. Where a producer has put the frame in a header, Tocsin has already moved it before the payload.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any
from uuid import UUID

import numpy as np

from tocsin.columns import Blobs
from tocsin.kernels import Bytes, Ints, kernel
from tocsin.plugin import Decoded
from tocsin_plugins.formats._json_parsing import GUID_FRAME as GUID_FRAME
from tocsin_plugins.formats._json_parsing import ID_FRAME as ID_FRAME

SchemaId = int | UUID


def frame_of(payload: bytes) -> bytes:
    """Returns the bytes that are the payload's frame, if it has one. `schema_id` tells whether it has."""
    return payload[: GUID_FRAME if payload[:1] == b"\1" else ID_FRAME]


def frame_for(id: int) -> bytes:
    return id.to_bytes(ID_FRAME)


def schema_id(frame: bytes) -> SchemaId | None:
    """Returns what a frame names, or None. Ids are signed, and a registry would not understand a larger one."""
    if len(frame) == GUID_FRAME:
        return UUID(bytes=frame[1:])
    return int.from_bytes(frame) if len(frame) == ID_FRAME and frame < b"\0\x80" else None


def by_frame(payloads: Blobs) -> dict[bytes, Any]:
    """Returns the positions of the payloads, by `frame_of` each."""
    if not (count := len(payloads)):
        return {}
    if _are_alike(payloads.offsets, payloads.data, count, len(first := frame_of(payloads[0]))) and schema_id(first):
        return {first: range(count)}
    frames = np.zeros((count, 3), np.int64)
    _read_frames(payloads.offsets, payloads.data, count, frames.reshape(-1))
    order = np.lexsort(frames.T)
    groups = np.split(order, np.flatnonzero(np.diff(frames[order], axis=0).any(axis=1)) + 1)
    return {frame_of(payloads[group.item(0)]): group for group in groups}


def decode_groups(payloads: Blobs, groups: dict[bytes, Any], decode: Callable[[bytes, Blobs], Decoded]) -> Decoded:
    """Decodes each group with its frame, and puts the records back in order. Each payload must make one record."""
    if len(groups) <= 1:
        return decode(next(iter(groups), b""), payloads)
    parts = [decode(frame, payloads.take(positions)) for frame, positions in groups.items()]
    whole = Decoded.joined(dict(zip(accumulate(map(len, groups.values()), initial=0), parts, strict=False)))
    return whole.taken(np.concatenate(list(groups.values())).argsort().tolist())


@kernel
def _are_alike(offsets: Ints, data: Bytes, count: int, size: int) -> int:
    """Returns 1 if all payloads start with the first one's `size` bytes."""
    for n in range(1, count):
        if offsets[n + 1] - offsets[n] < size:
            return 0
        for at in range(size):
            if data[offsets[n] + at] != data[offsets[0] + at]:
                return 0
    return 1


@kernel
def _read_frames(offsets: Ints, data: Bytes, count: int, frames: Ints) -> None:
    """Fills three words, which must be 0, with each payload's frame and that frame's length."""
    for n in range(count):
        start, length = offsets[n], offsets[n + 1] - offsets[n]
        size = min(length, GUID_FRAME if length and data[start] == 1 else ID_FRAME)
        frames[3 * n + 2] = size
        for at in range(size):
            word = 3 * n + at // 7
            frames[word] = frames[word] << 8 | data[start + at]
