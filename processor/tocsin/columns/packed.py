"""This module has the base class of the columns whose values are slices of one array of bytes."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from tocsin.columns.flat import Array, Flat, joined_nulls
from tocsin.kernels import Bytes, Ints, kernel
from tocsin.kernels.primitives import copy_bytes


class Packed(Flat):
    """Value n is `data[offsets[n] : offsets[n + 1]]`, as in Arrow. The offsets are int64, and need not start at 0."""

    __slots__ = ("data", "nulls", "offsets")

    def __init__(self, offsets: Array, data: Array, nulls: Array | None = None) -> None:
        self.offsets, self.data, self.nulls = offsets, data, nulls

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Array:
        """Returns the number of bytes in each value."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def used(self) -> Array:
        """Returns the bytes of all the values, end to end."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    def take(self, positions: Array) -> Self:
        starts = self.offsets[:-1][positions]
        nulls = None if self.nulls is None else self.nulls[positions]
        return type(self)(*gathered(self.data, starts, self.offsets[1:][positions] - starts), nulls)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
        return cls(offsets, np.concatenate([part.used for part in parts]), joined_nulls(parts))

    def _between(self, start: int, stop: int) -> Self:
        nulls = None if self.nulls is None else self.nulls[start:stop]
        return type(self)(self.offsets[start : stop + 1], self.data, nulls)


def offsets_of(sizes: Array) -> Array:
    """Returns where each value starts if values of these sizes lie end to end, and then where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:])
    return offsets


def gathered(data: Array, starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Copies these stretches of the data side by side. Returns their offsets and the copy."""
    offsets = offsets_of(sizes)
    copy = np.empty(offsets[-1], np.uint8)
    _gather(data, starts, len(starts), offsets, copy)
    return offsets, copy


@kernel
def _gather(data: Bytes, starts: Ints, count: int, offsets: Ints, copy: Bytes) -> None:
    for n in range(count):
        copy_bytes(copy + offsets[n], data + starts[n], offsets[n + 1] - offsets[n])
