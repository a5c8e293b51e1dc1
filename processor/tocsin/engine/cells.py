"""Cells: the named columns of per-key state."""

from array import array
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, cast

import msgspec

from tocsin.compiler.runtime import Column, Key
from tocsin.engine.log import Log
from tocsin.engine.records import Chunks, SavedSpace, StateWriter

L = TypeVar("L", bound=Log)


class Cell:
    """One value for each key. The name says what it means, and finds it again after a plan is edited."""

    def __init__(self, name: str, initial: Any = None, *, precious: bool = False, type: Any = Any) -> None:
        self.name = name
        self.values: Column = []
        self._initial = initial
        self._precious = precious
        self._type = type

    def add(self) -> None:
        self.values.append(self._initial)

    def add_many(self, count: int) -> None:
        if type(self).add is Cell.add:
            self.values.extend([self._initial] * count)
        else:
            for _ in range(count):
                self.add()

    def remove(self, number: int) -> None:
        """The last key takes the number, so that columns stay dense."""
        self.values[number] = self.values[-1]
        self.values.pop()

    def shrink(self) -> None:
        """In place. A column that is an array keeps its size through any number of pops."""
        kept = self.values[:]
        del self.values[:]
        self.values += kept

    def reset(self, number: int, key: Key) -> None:
        self.values[number] = self._initial

    def take_over(self, old: Self) -> None:
        self.values[:] = old.values

    def is_used(self, number: int) -> bool:
        return bool(self.values[number] != self._initial)

    def holds(self, number: int) -> bool:
        """Whether this keeps a key from being forgotten without a FORGET AFTER."""
        return self._precious and self.is_used(number)

    def save(self, number: int, key: Key) -> Any:
        """None for nothing to save."""
        return self.values[number]

    def is_blank(self) -> bool:
        """Whether no key has anything to save, as for most cells of a plan with many rules."""
        values = self.values
        return type(self).save is Cell.save and values[0] is None and values.count(None) == len(values)

    def save_all(self, numbers: list[int], keys: list[Key]) -> list[Any]:
        if type(self).save is not Cell.save:
            return list(map(self.save, numbers, keys))
        values = self.values
        return [values[number] for number in numbers]

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = saved if self._type is Any else msgspec.convert(saved, self._type)

    def graft(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        """Loads what another engine has saved, in place of the key's own value. The caller writes the chunks."""
        self.reset(number, key)
        self.load(number, key, saved, chunks)

    def load_all(self, keys: list[Key], column: list[Any], saved: SavedSpace) -> None:
        """Adds the keys. The column has None where one has nothing saved."""
        if type(self).load is Cell.load and self._type is Any:
            self.values.extend([self._initial if value is None else value for value in column])
            return
        first = len(self.values)
        self.add_many(len(keys))
        for number, (key, value) in enumerate(zip(keys, column, strict=True), start=first):
            if value is not None:
                self.load(number, key, value, saved.chunks_of(key, self.name))


class WholeCell(Cell):
    """For a number that each record replaces. As objects, these would lie scattered all over the heap."""

    def __init__(self, name: str, initial: int = 0) -> None:
        super().__init__(name, initial)
        self.values = cast(Column, array("q"))


class NullableCell(Cell):
    """Saves None too, to tell it from a cell that the plan has only just gained."""

    def save(self, number: int, key: Key) -> Any:
        return [self.values[number]]

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = tuple(saved[0]) if isinstance(saved[0], list) else saved[0]


class ScratchCell(Cell):
    """An object for each key that only caches, and so is never saved."""

    def __init__(self, name: str, new: Callable[[], Any]) -> None:
        super().__init__(name)
        self._new = new

    def add(self) -> None:
        self.values.append(self._new())

    def reset(self, number: int, key: Key) -> None:
        self.values[number] = self._new()

    def save(self, number: int, key: Key) -> None:
        return None


class LogCell(Cell, Generic[L]):
    def __init__(self, name: str, new_log: Callable[[], L], writer: StateWriter, precious: bool = False) -> None:
        super().__init__(name, precious=precious)
        self._new_log = new_log
        self._writer = writer

    def add(self) -> None:
        self.values.append(self._new_log())

    def reset(self, number: int, key: Key) -> None:
        self.values[number].unseal()
        for start in self.values[number].unsealed:
            self._writer.chunk(key, self.name, start, None)
        self.values[number] = self._new_log()

    def is_used(self, number: int) -> bool:
        return bool(self.values[number].end)

    def save(self, number: int, key: Key) -> Any:
        return self.values[number].save(lambda start, entries: self._writer.chunk(key, self.name, start, entries))

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number].load(saved, chunks)
