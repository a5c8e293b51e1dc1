"""Short sums and averages of floats, the commonest windows, in one flat array for all keys."""

import math
from typing import Any, Self, cast

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.records import Chunks, SavedSpace
from tocsin.engine.version1 import upgraded_ring
from tocsin.language.expressions import Window
from tocsin.plugin import Fold

MAX_WIDTH = 48
"""A ring is saved whole, and its flags share 64 bits with the next cell's number."""

_MOST_SPARE = 8192
_CELL_BITS = 8
_CELL_MASK = (1 << _CELL_BITS) - 1
_FILLING = 1 << _CELL_BITS


def sums_floats(window: Window) -> bool:
    return isinstance(window.aggregate, Fold) and window.aggregate.adds_floats


def fits_ring(window: Window) -> bool:
    return sums_floats(window) and not window.timed and window.width <= MAX_WIDTH


class RingCell(Cell):
    """Each key's last values, which are summed afresh for each record, with no rounding on the way.

    A key has the cells 1 to `width`, and writes them in turn. Its entry in `values` is its next cell,
    with flags above it: one until the first lap is over, and one for each cell that stands for a NULL.
    """

    def __init__(self, name: str, window: Window) -> None:
        super().__init__(name, 1 | _FILLING, precious=True)
        assert isinstance(window.aggregate, Fold) and window.aggregate.finish
        self._window, self._empty, self._finish = window, window.aggregate.empty, window.aggregate.finish
        self._width = window.width
        self._blank = _floats(window.width)
        self.cells = _floats(0)

    def push(self, number: int, value: float | None) -> Any:
        """Adds the value, and gives the aggregate."""
        width, cells, state = self._width, self.cells, self.values[number]
        base = number * width
        if state < width and value is not None:  # The usual case: no flags, and not the end of a lap.
            cells[base + state - 1] = value
            self.values[number] = state + 1
            if value != cells[base + state]:
                try:
                    return self._finish((math.fsum(cells[base : base + width]), 0.0, math.nan), width)
                except (OverflowError, ValueError):
                    pass
            return self.result(number)
        cell = state & _CELL_MASK
        flags = state & ~(_CELL_MASK | _FILLING << cell) | (_FILLING << cell if value is None else 0)
        cells[base + cell - 1] = value or 0.0
        self.values[number] = cell + 1 | flags if cell < width else 1 | flags & ~_FILLING
        return self.result(number)

    def result(self, number: int) -> Any:
        state = self.values[number]
        if state & _FILLING:
            return None
        values: list[Any] = self.cells[self._slice(number)].tolist()
        if state > _CELL_MASK:
            values = [value for cell, value in enumerate(values, start=1) if not state & _FILLING << cell]
        if not values:
            return self._empty
        try:
            total = math.fsum(values)
        except (OverflowError, ValueError):
            total = math.inf
        common = values[0] if values.count(values[0]) == len(values) else math.nan
        return self._finish((total, 0.0, common), len(values))

    def copy(self, number: int) -> Self:
        """A ring that has just this key, as number 0."""
        twin = type(self)(self.name, self._window)
        twin.add()
        twin.values[0], twin.cells[twin._slice(0)] = self.values[number], self.cells[self._slice(number)]
        return twin

    def first_lap(self, number: int) -> list[float | None] | None:
        """The values so far, until there are enough to fill it."""
        state, base = self.values[number], number * self._width - 1
        values = [None if state & _FILLING << n else self.cells[base + n] for n in range(1, state & _CELL_MASK)]
        return values if state & _FILLING else None

    def add(self) -> None:
        place = self._grow(1)
        self.cells[place] = self._blank
        super().add()

    def remove(self, number: int) -> None:
        super().remove(number)
        self.cells[self._slice(number)] = self.cells[self._slice(len(self.values))]
        if (used := len(self.values) * len(self._blank)) * 4 < len(self.cells):
            self._resize(2 * used)

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        self.cells = old.cells

    def reset(self, number: int, key: Key) -> None:
        super().reset(number, key)
        self.cells[self._slice(number)] = self._blank

    def save(self, number: int, key: Key) -> Any:
        return self.values[number], self.cells[self._slice(number)].tobytes()

    def save_all(self, numbers: list[int], keys: list[Key]) -> list[Any]:
        values, data, size = self.values, cast(bytearray, self.cells.obj), 8 * self._width
        return [(values[number], data[number * size : number * size + size]) for number in numbers]

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = saved[0]
        self.cells[self._slice(number)] = memoryview(self._saved_cells(*saved)).cast("d")

    def load_all(self, keys: list[Key], column: list[Any], saved: SavedSpace) -> None:
        blank = self._initial, self._blank
        states, cells = zip(*[blank if value is None else value for value in column], strict=True)
        data = b"".join(cells)
        if len(data) > len(keys) * self._blank.nbytes:
            data = b"".join(map(self._saved_cells, states, map(bytes, cells)))
        place = self._grow(len(keys))
        self.cells[place] = memoryview(data).cast("d")
        self.values += states

    def _saved_cells(self, state: int, data: bytes) -> bytes:
        return data if len(data) == self._blank.nbytes else upgraded_ring(state & _CELL_MASK, data)

    def _grow(self, count: int) -> slice:
        """Gives the cells of that many more keys."""
        used, more = len(self.values) * len(self._blank), count * len(self._blank)
        if used + more > len(self.cells):
            self._resize(used + more + min(used, _MOST_SPARE))
        return slice(used, used + more)

    def _slice(self, number: int) -> slice:
        return slice(number * self._width, (number + 1) * self._width)

    def _resize(self, count: int) -> None:
        """In place, which spares a copy. No view of the bytes may be open meanwhile."""
        data = cast(bytearray, self.cells.obj)
        self.cells.release()
        data[8 * count :] = bytes(max(8 * count - len(data), 0))
        self.cells = memoryview(data).cast("d")


def _floats(count: int) -> "memoryview[float]":
    # A view stores a float much faster than an array does.
    return memoryview(bytearray(8 * count)).cast("d")
