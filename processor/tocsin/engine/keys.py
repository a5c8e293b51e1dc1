"""The keys of one flow in one partition, and which of them have changed."""

from itertools import compress, repeat
from operator import is_not
from typing import Any, TypeVar

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell, WholeCell
from tocsin.engine.records import STEP, SavedSpace, StateWriter

C = TypeVar("C", bound=Cell)

_STALE_KEYS_A_COMMIT = 20_000


class KeyTable:
    def __init__(self, writer: StateWriter) -> None:
        self.writer = writer
        self.numbers: dict[Key, int] = {}
        self.keys: list[Key] = []
        self.changed: dict[Key, int] = {}
        self.stale: set[Key] = set()
        """Keys whose records hold cells of an earlier plan. Rewriting them can wait."""
        self.cells: dict[str, Cell] = {}
        self.latest = self.add_cell(WholeCell("latest")).values
        self._is_saved = bytearray()
        self._peak = 0

    def add_cell(self, cell: C) -> C:
        self.cells[cell.name] = cell
        return cell

    def values_of(self, number: int) -> list[Any]:
        key = self.keys[number]
        return list(key) if isinstance(key, tuple) else [key]

    def touch(self, key: Key, time: int = 0) -> int:
        """Marks a key as changed. `time` is the first record's, if it is new."""
        number = self.numbers.get(key)
        if number is None:
            number = self._add(key)
            self.latest[number] = time
        self.changed[self.keys[number]] = number
        return number

    def remove(self, number: int) -> None:
        """The key's cells have been reset. Another key takes its number."""
        key, last = self.keys[number], self.keys[-1]
        self._peak = max(self._peak, len(self.keys))
        self.keys[number], self.numbers[last] = last, number
        self.keys.pop()
        del self.numbers[key]
        for cell in self.cells.values():
            cell.remove(number)
        if last in self.changed:
            self.changed[last] = number
        self.changed.pop(key, None)
        self.stale.discard(key)
        if self._is_saved[number]:
            self.writer.delete_key(key)
        self._is_saved[number] = self._is_saved[-1]
        self._is_saved.pop()
        if len(self.keys) * 8 < self._peak:
            self._shrink()

    def save(self) -> None:
        for _ in range(min(len(self.stale), _STALE_KEYS_A_COMMIT)):
            self.touch(self.stale.pop())
        keys, numbers = list(self.changed), list(self.changed.values())
        many = len(self.keys) < 8 * len(keys)  # Or the look at whole columns would cost more than it saves.
        cells = [cell for cell in self.cells.values() if not (many and cell.is_blank())]
        for start in range(0, len(keys), STEP):
            self._save(cells, keys[start : start + STEP], numbers[start : start + STEP])
        self.changed.clear()

    def _save(self, cells: list[Cell], keys: list[Key], numbers: list[int]) -> None:
        rows: list[dict[str, Any]] = [{} for _ in keys]
        for cell in cells:
            name, column = cell.name, cell.save_all(numbers, keys)
            for row, value in compress(zip(rows, column, strict=True), map(is_not, column, repeat(None))):
                row[name] = value
        self.writer.keys(keys, rows)
        for number in numbers:
            self._is_saved[number] = True

    def load(self, keys: list[Key], rows: list[dict[str, Any]], saved: SavedSpace) -> set[str]:
        """Adds saved keys, with the cells of each. Gives the names of those cells that the plan has not."""
        self.numbers.update(zip(keys, range(len(self.keys), len(self.keys) + len(keys)), strict=True))
        self.keys += keys
        self._is_saved += b"\1" * len(keys)
        names = set[str]().union(*rows)
        for name, cell in self.cells.items():
            if name in names:
                cell.load_all(keys, list(map(dict.get, rows, repeat(name))), saved)
            else:
                cell.add_many(len(keys))
        return names - self.cells.keys()

    def take_over(self, old: "KeyTable") -> None:
        """This one is empty. Its cells are filled in place, since compiled code holds them."""
        self.numbers |= old.numbers
        self.keys += old.keys
        self.changed |= old.changed
        self.stale, self._is_saved = old.stale, old._is_saved
        for name, cell in self.cells.items():
            if name in old.cells:
                cell.take_over(old.cells[name])
            else:
                cell.add_many(len(self.keys))

    def _add(self, key: Key) -> int:
        number = self.numbers[key] = len(self.keys)
        self.keys.append(key)
        self._is_saved.append(False)
        for cell in self.cells.values():
            cell.add()
        return number

    def _shrink(self) -> None:
        # Dicts keep their largest size until they are cleared.
        self._peak = len(self.keys)
        for numbers in (self.numbers, self.changed):
            entries = list(numbers.items())
            numbers.clear()
            numbers.update(entries)
        for cell in self.cells.values():
            cell.shrink()
