"""A cell is one named piece of each key's state. Those here hold Python values, for the few keys that have any."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec

if TYPE_CHECKING:
    from tocsin.engine.state.table import KeyTable

_MOST_NEWS = 4096


class StateColumn(ABC):
    """Its name says what it means, and finds its saved values again after the plan has been edited."""

    is_saved = True

    def __init__(self, name: str, pins_key: bool = False) -> None:
        self.name, self.pins_key = name, pins_key

    def join(self, table: "KeyTable") -> None:
        """The table calls this as the cell is added."""
        self._table = table

    @abstractmethod
    def reset(self, slot: int) -> None: ...

    @abstractmethod
    def is_used(self, slot: int) -> bool: ...

    def holds(self, slot: int) -> bool:
        """Says whether this keeps a key from being forgotten without a FORGET AFTER."""
        return self.pins_key and self.is_used(slot)

    @abstractmethod
    def saved_values(self, slots: Sequence[int]) -> list[Any]:
        """Gives each key's state as plain values, or None where there is none."""

    @abstractmethod
    def load_values(self, slots: Sequence[int], values: Sequence[Any]) -> None:
        """Takes what `saved_values` gave, in place of the keys' own state."""

    def graft(self, slot: int, value: Any) -> None:
        """Takes the value that another engine has for a key of this running one."""
        self.load_values([slot], [value])

    @abstractmethod
    def take_over(self, old: Self) -> None:
        """Takes the state of the same cell in the table that this one's replaces."""


class Sparse(dict[int, Any]):
    """It reads as a list by slot, in which most items are None."""

    if not TYPE_CHECKING:
        __getitem__ = dict.get

    def __setitem__(self, slot: int, value: Any) -> None:
        if value is None:
            self.pop(slot, None)
        else:
            dict.__setitem__(self, slot, value)


class SparseColumn(StateColumn):
    def __init__(self, name: str, *, pins_key: bool = False, type: Any = Any) -> None:
        super().__init__(name, pins_key)
        self.values = Sparse()
        self._type = type

    def reset(self, slot: int) -> None:
        if slot in self.values:
            self.values[slot] = None

    def is_used(self, slot: int) -> bool:
        return slot in self.values

    def save(self, value: Any) -> Any:
        """Turns one key's value into what MessagePack can hold."""
        return value

    def load(self, saved: Any) -> Any:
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
    """It only caches, and so is never saved."""

    is_saved = False

    def take_over(self, old: Self) -> None:
        """It starts afresh, since its name doesn't say what it caches."""


class _Marked(Sparse):
    table: "KeyTable"
    mark: tuple[int, int]

    def __setitem__(self, slot: int, value: Any) -> None:
        if (value is None) == (slot in self):
            self.table.words[slot * self.table.width + self.mark[0]] ^= self.mark[1]
        super().__setitem__(slot, value)


class MarkedColumn(SparseColumn):
    """A bit in each key's record says whether it has a value here, so that a program can pass over those that don't."""

    values: _Marked

    def __init__(self, name: str, *, pins_key: bool = False, type: Any = Any) -> None:
        super().__init__(name, pins_key=pins_key, type=type)
        self.values = _Marked()

    def join(self, table: "KeyTable") -> None:
        super().join(table)
        self.mark = self.values.mark = table.new_mark()
        """The offset of the bit's word, and the bit."""
        self.values.table = table


class Journal:
    """A large value that is saved as a list of items. A checkpoint can then write just the new items."""

    news: list[Any] | None = None
    """The items since the last checkpoint. It is None if the next has to write all."""
    weight = 0
    """How many words it took when it was last written whole."""

    def note(self, item: Any) -> None:
        if self.news is not None:
            self.news.append(item)
            if len(self.news) > max(_MOST_NEWS, self.weight):
                self.news = None
