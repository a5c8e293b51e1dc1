"""This module has the column for bytes, such as the keys and values of messages."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tocsin.columns.flat import with_nulls
from tocsin.columns.packed import Packed, offsets_of
from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import Py_DecRef, PyBytes_FromStringAndSize, PyList_New, PyList_SetItem


class Blobs(Packed):
    """This column's items are `bytes`. A NULL takes up no bytes."""

    __slots__ = ()

    @classmethod
    def of(cls, values: Sequence[bytes | None]) -> Self:
        if isinstance(values, cls):
            return values
        nulls = np.array([value is None for value in values]) if None in values else None
        parts: Any = values if nulls is None else [value or b"" for value in values]
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        return cls(offsets_of(sizes), np.frombuffer(b"".join(parts), np.uint8), nulls)

    def present(self) -> Self:
        """Leaves out the values that are NULL or empty."""
        places = self.sizes.nonzero()[0]
        return self if len(places) == len(self) else self.take(places)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return super().__getitem__(place)
        if self.nulls is not None and self.nulls[place]:
            return None
        place = range(len(self))[place]
        return self.data[self.offsets.item(place) : self.offsets.item(place + 1)].tobytes()

    def tolist(self) -> list[Any]:
        return with_nulls(_split(self.offsets, self.data, len(self)), self.nulls)


@kernel
def _split(offsets: Ints, data: Bytes, count: int) -> Object:
    values = PyList_New(count)
    if not values:
        return 0
    for n in range(count):
        value = PyBytes_FromStringAndSize(data + offsets[n], offsets[n + 1] - offsets[n])
        if not value:
            Py_DecRef(values)
            return 0
        PyList_SetItem(values, n, value)
    return values
