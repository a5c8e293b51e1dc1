"""This module has REORDER's heap, which orders records by their time and then by their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tocsin.columns import Column
from tocsin.columns.flat import Array
from tocsin.kernels import Ints, Struct, kernel

_NO_RECORD = -1


class _Heap(Struct):
    size: int
    latest: int
    """The time of the record that is to leave last."""
    entries: Ints
    """The first `size` of these form a binary heap. The others are free."""
    times: Ints
    numbers: Ints


class TimeHeap:
    """Each record is a column of two arrays: `wholes` has its whole numbers, and `objects` its other values."""

    def __init__(self, wholes: int, objects: int) -> None:
        """A record's first two whole numbers are its time and its number."""
        self._heap = _Heap(entries=np.empty(0, np.int64))
        self.wholes, self.objects = np.empty((wholes, 0), np.int64), np.empty((objects, 0), object)

    def __len__(self) -> int:
        return self._heap.size

    @property
    def latest(self) -> int:
        return self._heap.latest

    @property
    def entries(self) -> Array:
        """The entries of the records that it holds, in no order. An entry is a record's place in the arrays."""
        return np.asarray(self._heap.entries[: len(self)])

    def push(self, wholes: Sequence[Any], objects: Sequence[Column], bounds: Array, most: int) -> tuple[Array, Array]:
        """Adds records, and after each one does as `pop` with its bound. Returns the columns of all that have left."""
        count = len(bounds)
        self._reserve(len(self) + count)
        entries = self._heap.entries[len(self) : len(self) + count].copy()
        for row, column in zip(self.wholes, wholes, strict=True):
            row[entries] = column
        for row, column in zip(self.objects, objects, strict=True):
            row[entries] = np.fromiter(column, object, count)
        return self._turn(entries, bounds, most)

    def pop(self, before: int, most: int) -> tuple[Array, Array]:
        """Removes the records from before that time, and more until `most` are left. Returns their columns."""
        return self._turn(np.array([_NO_RECORD]), np.array([before]), most)

    def _turn(self, entries: Array, bounds: Array, most: int) -> tuple[Array, Array]:
        left = np.empty(len(self) + len(entries), np.int64)
        left = left[: _push_and_pop(self._heap, entries, bounds, len(entries), most, left)]
        self._heap.entries[len(self) : len(self) + len(left)] = left
        columns = self.wholes.take(left, axis=1), self.objects.take(left, axis=1)
        self.objects[:, left] = None
        return columns

    def _reserve(self, size: int) -> None:
        heap = self._heap
        if size > (room := len(heap.entries)):
            more = max(size, 2 * room) - room
            heap.entries = np.concatenate([heap.entries, np.arange(room, room + more)])
            self.wholes, self.objects = (np.pad(rows, [(0, 0), (0, more)]) for rows in (self.wholes, self.objects))
            heap.times, heap.numbers = self.wholes[:2]


@kernel
def _push_and_pop(heap: _Heap, entries: Ints, bounds: Ints, count: int, most: int, left: Ints) -> int:
    gone = 0
    for n in range(count):
        if entries[n] != _NO_RECORD:
            heap.latest = max(heap.latest, heap.times[entries[n]]) if heap.size else heap.times[entries[n]]
            heap.size += 1
            _rise(heap, heap.size - 1, entries[n])
        while heap.size > most or (heap.size > 0 and heap.times[heap.entries[0]] < bounds[n]):
            left[gone] = heap.entries[0]
            gone += 1
            heap.size -= 1
            _rise(heap, _sink_gap(heap), heap.entries[heap.size])
    return gone


def _rise(heap: _Heap, place: int, entry: int) -> None:
    """Puts the entry in an empty place, or as far above it as it belongs."""
    while place and _is_before(heap, entry, heap.entries[(place - 1) // 2]):
        heap.entries[place] = heap.entries[(place - 1) // 2]
        place = (place - 1) // 2
    heap.entries[place] = entry


def _sink_gap(heap: _Heap) -> int:
    """Moves the empty place from the top to the bottom, and returns it."""
    place = 0
    while 2 * place + 1 < heap.size:
        child = 2 * place + 1
        if child + 1 < heap.size and _is_before(heap, heap.entries[child + 1], heap.entries[child]):
            child += 1
        heap.entries[place] = heap.entries[child]
        place = child
    return place


def _is_before(heap: _Heap, a: int, b: int) -> bool:
    return bool(heap.numbers[a] < heap.numbers[b] if heap.times[a] == heap.times[b] else heap.times[a] < heap.times[b])
