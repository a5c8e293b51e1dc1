"""Short sums and averages of floats, the commonest windows, in one flat array for all keys."""

import operator
import struct
from itertools import accumulate
from typing import Any, Self, cast

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.records import Chunks, SavedSpace
from tocsin.language.expressions import Window
from tocsin.plugin import Fold

MAX_WIDTH = 48
"""A ring is saved whole, and its flags share 64 bits with the next cell's number."""

_MOST_SPARE = 8192
_CELL_BITS = 8
_CELL_MASK = (1 << _CELL_BITS) - 1
_FILLING = 1 << _CELL_BITS


def sums_floats(window: Window) -> bool:
    fold = window.aggregate
    plain = isinstance(fold, Fold) and not (fold.lift or fold.timed or fold.looks_back)
    return plain and getattr(fold, "combine", None) is operator.add and window.operands[0].type.is_float


def fits_ring(window: Window) -> bool:
    return sums_floats(window) and not window.timed and window.width <= MAX_WIDTH


class RingCell(Cell):
    """The two-stack fold, in place, a lap of `width` records at a time.

    A key has the cells 0 to `width`. Cell 0 is the sum of this lap, and the cells up to the last one
    written are this lap's values. Each later cell is the sum of the previous lap from there on, so
    the window's sum is cell 0 plus the next cell. A key's entry in `values` is its next cell, with
    flags above it: one until the first lap is over, and one for each cell that stands for a NULL.
    """

    def __init__(self, name: str, window: Window) -> None:
        super().__init__(name, 1 | _FILLING, precious=True)
        assert isinstance(window.aggregate, Fold)
        self._fold = window.aggregate
        self._width = window.width
        self._blank = _floats(window.width + 1)
        self._layout = struct.Struct(f"{window.width + 1}d")
        self.cells = _floats(0)

    def push(self, number: int, value: float | None) -> Any:
        width, cells, state = self._width, self.cells, self.values[number]
        base = number * (width + 1)
        cell = state & _CELL_MASK
        flags = state & ~(_CELL_MASK | _FILLING << cell)
        if value is None:
            value = 0.0
            flags |= _FILLING << cell
        total = cells[base] + value
        if cell < width:
            cells[base], cells[base + cell] = total, value
            self.values[number] = cell + 1 | flags
            if flags & _FILLING:
                return None
            total += cells[base + cell + 1]
        else:
            sums = [*accumulate(self._layout.unpack_from(cells, 8 * base)[-2:0:-1], initial=value), 0.0]
            sums.reverse()
            self._layout.pack_into(cells, 8 * base, *sums)
            flags &= ~_FILLING
            self.values[number] = 1 | flags
        count = width - flags.bit_count()
        if not count:
            return self._fold.empty
        return self._fold.finish(total, count) if self._fold.finish else total

    def first_lap(self, number: int) -> list[float | None] | None:
        """The values so far, until there are enough to fill it."""
        state, base = self.values[number], number * (self._width + 1)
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
        values, data, size = self.values, cast(bytearray, self.cells.obj), self._layout.size
        return [(values[number], data[number * size : number * size + size]) for number in numbers]

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = saved[0]
        self.cells[self._slice(number)] = memoryview(saved[1]).cast("d")

    def load_all(self, keys: list[Key], column: list[Any], saved: SavedSpace) -> None:
        blank = self._initial, self._blank
        states, cells = zip(*[blank if value is None else value for value in column], strict=True)
        place = self._grow(len(keys))
        self.cells[place] = memoryview(b"".join(cells)).cast("d")
        self.values += states

    def _grow(self, count: int) -> slice:
        """Gives the cells of that many more keys."""
        used, more = len(self.values) * len(self._blank), count * len(self._blank)
        if used + more > len(self.cells):
            self._resize(used + more + min(used, _MOST_SPARE))
        return slice(used, used + more)

    def _slice(self, number: int) -> slice:
        return slice(number * (self._width + 1), (number + 1) * (self._width + 1))

    def _resize(self, count: int) -> None:
        """In place, which spares a copy. No view of the bytes may be open meanwhile."""
        data = cast(bytearray, self.cells.obj)
        self.cells.release()
        data[8 * count :] = bytes(max(8 * count - len(data), 0))
        self.cells = memoryview(data).cast("d")


def _floats(count: int) -> "memoryview[float]":
    # A view stores a float much faster than an array does.
    return memoryview(bytearray(8 * count)).cast("d")
