"""A state column is one named piece of each key's state.

This module has their base class, and the sparse columns, which hold Python values for the few keys that have any. State
that most keys have, or that kernels work on, belongs in one of `typed_columns.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec

from tocsin.engine.state.slots import KeySlots

_MOST_NEWS = 4096


class StateColumn(ABC):
    """A state column's name says what it means, and finds its saved values again after the plan has been edited.

    If it `pins_key`, a key that has a value in it is forgotten only by a FORGET AFTER that the plan spells out.
    """

    is_saved = True

    def __init__(self, name: str, pins_key: bool = False) -> None:
        self.name, self.pins_key = name, pins_key

    def join(self, table: KeySlots) -> None:
        """Attaches the column to its table, which calls this as the column is added."""
        self._table = table

    @abstractmethod
    def reset(self, slot: int) -> None:
        """Gives the key the value that a new key has."""

    @abstractmethod
    def is_used(self, slot: int) -> bool:
        """Says whether the key's value differs from a new key's."""

    def holds(self, slot: int) -> bool:
        """Says whether this keeps a key from being forgotten without a FORGET AFTER."""
        return self.pins_key and self.is_used(slot)

    @abstractmethod
    def saved_values(self, slots: Sequence[int]) -> list[Any]:
        """Returns each key's state as plain values, or None where there is none."""

    @abstractmethod
    def load_values(self, slots: Sequence[int], values: Sequence[Any]) -> None:
        """Takes what `saved_values` returned, in place of the keys' own state."""

    def graft(self, slot: int, value: Any) -> None:
        """Takes the value that another engine has for a key of this running one."""
        self.load_values([slot], [value])

    @abstractmethod
    def take_over(self, old: Self) -> None:
        """Takes the state of the column of the same name in the table that this one's replaces."""


class Sparse(dict[int, Any]):
    """This dict by slot reads like a list in which most items are None."""

    if not TYPE_CHECKING:
        __getitem__ = dict.get

    def __setitem__(self, slot: int, value: Any) -> None:
        if value is None:
            self.pop(slot, None)
        else:
            dict.__setitem__(self, slot, value)


class SparseColumn(StateColumn):
    """This column holds a Python value for each key that has one. Override `save` and `load` if it isn't plain data."""

    _container = Sparse

    def __init__(self, name: str, *, pins_key: bool = False, type: Any = Any) -> None:
        super().__init__(name, pins_key)
        self.values = self._container()
        self._type = type

    def reset(self, slot: int) -> None:
        if slot in self.values:  # Most keys have none, and `__setitem__` is slow.
            self.values[slot] = None

    def is_used(self, slot: int) -> bool:
        return slot in self.values

    def save(self, value: Any) -> Any:
        """Turns one key's value into what MessagePack can hold."""
        return value

    def load(self, saved: Any) -> Any:
        """Turns what `save` returned back into a value."""
        return saved if self._type is Any else msgspec.convert(saved, self._type)

    def saved_values(self, slots: Sequence[int]) -> list[Any]:
        return [None if value is None else self.save(value) for value in map(self.values.get, slots)]

    def load_values(self, slots: Sequence[int], values: Sequence[Any]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.values[slot] = self.load(value)

    def take_over(self, old: Self) -> None:
        for slot, value in old.values.items():
            self.values[slot] = value


class ScratchColumn(SparseColumn):
    """This column is only a cache, and so is never saved."""

    is_saved = False

    def take_over(self, old: Self) -> None:
        """Takes nothing, since the column's name doesn't say what it caches."""


class _Marked(Sparse):
    table: KeySlots
    mark: tuple[int, int]

    def __setitem__(self, slot: int, value: Any) -> None:
        if (value is None) == (slot in self):
            self.table.words[slot * self.table.width + self.mark[0]] ^= self.mark[1]
        super().__setitem__(slot, value)


class MarkedColumn(SparseColumn):
    """This sparse column has a bit in each key's record, so that a program can pass over the keys with no value."""

    values: _Marked
    _container = _Marked

    def join(self, table: KeySlots) -> None:
        super().join(table)
        self.mark = self.values.mark = table.new_mark()
        """This is the offset of the bit's word, and the bit."""
        self.values.table = table


class Incremental:
    """This is the base of large values that are saved as a list of items, of which a checkpoint writes just the new."""

    news: list[Any] | None = None
    """These are the items since the last checkpoint. It is None if the next one has to write them all."""
    weight = 0
    """This is how many words the value took when it was last written whole."""

    def note(self, item: Any) -> None:
        """Notes a new item for the next checkpoint, unless writing the whole value has become cheaper."""
        if self.news is not None:
            self.news.append(item)
            if len(self.news) > max(_MOST_NEWS, self.weight):
                self.news = None
