"""The keys of one flow in one partition, and which of them have changed."""

from typing import Any, TypeVar

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.records import Chunks, StateWriter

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
        self.latest = self.add_cell(Cell("latest")).values
        self._saved: set[Key] = set()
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
        if key in self._saved:
            self._saved.remove(key)
            self.writer.key(key, None)
        if len(self.keys) * 8 < self._peak:
            self._shrink()

    def save(self) -> None:
        for _ in range(min(len(self.stale), _STALE_KEYS_A_COMMIT)):
            self.touch(self.stale.pop())
        keys, numbers = list(self.changed), list(self.changed.values())
        columns = {name: cell.save_all(numbers, keys) for name, cell in self.cells.items()}
        # With many rules, most cells are empty for all keys.
        columns = {name: saved for name, saved in columns.items() if saved.count(None) < len(saved)}
        for key, row in zip(keys, zip(*columns.values(), strict=True), strict=True):
            self.writer.key(key, {name: value for name, value in zip(columns, row) if value is not None})  # noqa: B905
        self._saved.update(self.changed)
        self.changed.clear()

    def load(self, key: Key, cells: dict[str, Any], chunks: dict[str, Chunks]) -> int:
        """Takes the cells that the plan has out of `cells` and `chunks`, and leaves the rest."""
        number = self._add(key)
        self._saved.add(key)
        for name in [name for name in cells if name in self.cells]:
            self.cells[name].load(number, key, cells.pop(name), chunks.pop(name, {}))
        return number

    def take_over(self, old: "KeyTable") -> None:
        """This one is empty. Its cells are filled in place, since compiled code holds them."""
        self.numbers |= old.numbers
        self.keys += old.keys
        self.changed |= old.changed
        self.stale, self._saved = old.stale, old._saved
        for name, cell in self.cells.items():
            if name in old.cells:
                cell.take_over(old.cells[name])
            else:
                for _ in self.keys:
                    cell.add()

    def _add(self, key: Key) -> int:
        number = self.numbers[key] = len(self.keys)
        self.keys.append(key)
        for cell in self.cells.values():
            cell.add()
        return number

    def _shrink(self) -> None:
        # Dicts and sets keep their largest size until they are cleared.
        self._peak = len(self.keys)
        for numbers in (self.numbers, self.changed):
            entries = list(numbers.items())
            numbers.clear()
            numbers.update(entries)
        self._saved = set(self._saved)
