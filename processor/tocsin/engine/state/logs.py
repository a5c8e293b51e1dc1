"""A log is a sequence of typed rows that grows at its end and is trimmed at its start."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from tocsin.columns import Column
from tocsin.columns.flat import Array
from tocsin.engine.program.values import made
from tocsin.engine.state.layout import Layout, StateField, release, retain
from tocsin.kernels import Ints, Struct, kernel
from tocsin.kernels.cpython import PyMem_Free, PyMem_Realloc
from tocsin.kernels.primitives import clear_bytes, copy_bytes, view, word_of


class Log(Struct):
    """This is a log's header, which is empty if it is all zeros. A position counts all entries that it has ever had."""

    data: Ints
    capacity: int
    base: int
    """This is the position of the entry at the start of `data`."""
    first: int
    end: int
    saved: int
    """The entries before this position are as the last checkpoint has them."""

    def place(self, entries: Layout, position: int) -> int:
        return int(self.data_address + (position - self.base) * entries.width * 8)

    def word(self, entries: Layout, position: int, offset: int) -> int:
        return ctypes.c_int64.from_address(self.place(entries, position) + offset * 8).value

    def places(self, entries: Layout, start: int, stop: int) -> Array:
        return np.arange(self.place(entries, start), self.place(entries, stop), entries.width * 8, dtype=np.int64)


LOG_WIDTH = len(Log.layout)


def entry(log: Log, entries: Layout, position: int) -> Ints:
    return log.data + (position - log.base) * entries.width


def make_room(log: Log, entries: Layout, more: int) -> None:
    """Makes room for more entries at the end. A third is kept spare, so that an entry is moved a few times at most."""
    size, live = entries.width * 8, log.end - log.first
    if log.end + more - log.base <= log.capacity:
        return
    copy_bytes(log.data, entry(log, entries, log.first), live * size)
    log.base, wanted = log.first, live + more + live // 2 + 1
    if (live + more) * 5 > log.capacity * 4 or wanted * 2 < log.capacity:
        log.data, log.capacity = view(Ints, made(PyMem_Realloc(log.data, wanted * size))), wanted


@kernel
def append(log: Log, entries: Layout) -> Ints:
    """Adds a cleared entry at the end, and returns it."""
    if log.end - log.base == log.capacity:
        make_room(log, entries, 1)
    words = entry(log, entries, log.end)
    log.end += 1
    for n in range(entries.width):
        words[n] = 0
    return words


def insert(log: Log, entries: Layout, position: int) -> Ints:
    """Adds a cleared entry at this position, and returns it. Those from there on move back by one."""
    words = append(log, entries)
    if position < log.end - 1:
        words, size = entry(log, entries, position), entries.width * 8
        copy_bytes(words + entries.width, words, (log.end - 1 - position) * size)
        clear_bytes(words, size)
        log.saved = min(log.saved, position)
    return words


@kernel
def drop_before(log: Log, entries: Layout, position: int) -> None:
    position = min(position, log.end)
    if position > log.first:
        release(entry(log, entries, log.first), entries, position - log.first)
        log.first = position


def drop_from(log: Log, entries: Layout, position: int) -> None:
    position = max(position, log.first)
    if position < log.end:
        release(entry(log, entries, position), entries, log.end - position)
        log.end, log.saved = position, min(log.saved, position)


@kernel
def start_over(log: Log, entries: Layout, position: int) -> None:
    """Empties the log and frees its memory. Its next entry will have this position."""
    drop_from(log, entries, log.first)
    PyMem_Free(log.data)
    clear_bytes(log, LOG_WIDTH * 8)
    log.base = log.first = log.end = position


def copy_log(log: Log, entries: Layout, copy: Log) -> None:
    start_over(copy, entries, log.first)
    make_room(copy, entries, log.end - log.first)
    copy_bytes(copy.data, entry(log, entries, log.first), (log.end - log.first) * entries.width * 8)
    retain(copy.data, entries, log.end - log.first)
    copy.end = log.end


@kernel
def position_after(log: Log, entries: Layout, offset: int, value: int) -> int:
    """Returns the position of the first entry whose word at the offset is above the value. Those words never fall."""
    low, high = log.first, log.end
    if low == high or entry(log, entries, high - 1)[offset] <= value:
        return high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if entry(log, entries, middle)[offset] > value else (middle + 1, high)
    return low


@kernel
def _extend(logs: Ints, count: int, entries: Layout, firsts: Ints, starts: Ints, sizes: Ints, places: Ints) -> None:
    """Puts cleared entries in each log from its start on, in place of those that it had there."""
    for n in range(count):
        log = view(Log, logs[n])
        if starts[n] <= firsts[n] or not log.first <= starts[n] <= log.end:
            start_over(log, entries, starts[n])
        drop_from(log, entries, starts[n])
        drop_before(log, entries, firsts[n])
        if sizes[n]:
            make_room(log, entries, sizes[n])
            clear_bytes(entry(log, entries, log.end), sizes[n] * entries.width * 8)
        for k in range(sizes[n]):
            places[k] = word_of(entry(log, entries, log.end + k))
        log.end, places = log.end + sizes[n], places + sizes[n]
        log.saved = log.end


def extended(logs: Array, entries: Layout, firsts: Array, starts: Array, sizes: Array) -> Array:
    """Makes room for saved entries in the logs at these addresses, and returns their places."""
    places = np.empty(sizes.sum(), np.int64)
    _extend(logs, len(logs), entries, firsts, starts, sizes, places)
    return places


class Buffer:
    """A buffer is a log outside any key's state, in which a program collects rows for Python to take as columns."""

    def __init__(self, fields: Sequence[StateField]) -> None:
        self.log, self.entries = Log(), Layout(fields)
        start_over.load()

    def __len__(self) -> int:
        return self.log.end - self.log.first

    def append(self, row: Sequence[Any]) -> None:
        self.entries.set_row(append(self.log, self.entries), row)

    def take(self) -> list[Column]:
        """Returns the rows as a column for each field, and empties the buffer."""
        columns = self.entries.columns(self.log.places(self.entries, self.log.first, self.log.end))
        drop_before(self.log, self.entries, self.log.end)
        return list(columns.values())

    def __del__(self) -> None:
        if self.log.capacity:
            start_over(self.log, self.entries, 0)
