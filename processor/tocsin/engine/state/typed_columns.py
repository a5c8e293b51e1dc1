"""These state columns lie in each key's record of words, where kernels work on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tocsin.columns import Keys, Numbers, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.program.values import BARE, NULL_WORD, TIME
from tocsin.engine.state import key_index
from tocsin.engine.state.blocks import FIRST, SIZE, START, SavedColumns
from tocsin.engine.state.columns import StateColumn
from tocsin.engine.state.key_index import Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.logs import LOG_WIDTH, Log, extended
from tocsin.engine.state.slots import KeySlots
from tocsin.kernels import Ints, Many, kernel

_Fields = Sequence[StateField]
_KeyParts = Mapping[str, int]
"""This has the fields that aren't stored, each with the part of the key that it always equals."""
_DATA, _BASE, _FIRST, _END, _SAVED = map(list(Log.layout).index, ("data", "base", "first", "end", "saved"))


class WordColumn(StateColumn):
    """This column has a fixed set of fields for each key, which lie from `offset` on in the key's record."""

    about: Any = None
    """This is saved along with the values, for whoever reads them without the plan."""

    def __init__(self, name: str, fields: _Fields, pins_key: bool = False, from_key: _KeyParts | None = None) -> None:
        super().__init__(name, pins_key)
        self.fields, self._from_key = Layout(fields), dict(from_key or {})
        self._blank = tuple(field.initial for field in self.fields.fields)
        self.width = self.fields.width

    def join(self, table: KeySlots) -> None:
        super().join(table)
        self.offset = table.reserve(self.width)
        self.parts = Many(self._parts())

    def _parts(self) -> list[Part]:
        return [Part(offset=self.offset, shape=self.fields)]

    def place(self, slot: int) -> int:
        return self._table.start + (slot * self._table.width + self.offset) * 8

    def places(self, slots: Array) -> Array:
        return slots * (self._table.width * 8) + self.place(0)  # type: ignore[no-any-return]

    def row(self, slot: int) -> tuple[Any, ...]:
        return self.fields.row(self.place(slot))

    def reset(self, slot: int) -> None:
        key_index.reset.raw(self._table.index.address, slot, self.parts.address)

    def is_used(self, slot: int) -> bool:
        return self.row(slot) != self._blank

    def export(self, slots: Array, whole: bool) -> SavedColumns:
        """Returns these keys' values to save. Unless `whole`, entries that the last checkpoint has are left out."""
        return SavedColumns(len(slots), self.fields.columns(self.places(slots)), None, self._from_key, self.about)

    def restore(self, slots: Array, saved: SavedColumns, keys: Callable[[], Keys]) -> None:
        """Loads what `export` returned into these slots."""
        self.fields.fill(self.places(slots), saved.with_key_parts(keys, self.fields).columns)

    def restore_missing(self, slots: Array) -> None:
        """Sets up the keys whose saved state lacks this column. By default they get the initial values."""
        key_index.reset_all(self._table.index, slots, len(slots), self.parts)

    def saved_values(self, slots: Sequence[int]) -> list[Any]:
        some = np.array(slots, np.int64)
        return self.export(some, whole=True).values(lambda: self._table.keys_at(some))

    def load_values(self, slots: Sequence[int], values: Sequence[Any]) -> None:
        some = np.array(slots, np.int64)
        self.restore(some, SavedColumns.of(values), lambda: self._table.keys_at(some))
        self.set_saved(some, False)

    def set_saved(self, slots: Array, saved: bool) -> None:
        """Notes that the checkpoints have all of these keys' entries, or none. Only a `SequenceColumn` has entries."""

    def take_over(self, old: Self) -> None:
        if self._signature == old._signature:
            words = old._table.matrix[:, old.offset : old.offset + old.width]
            mine = self._table.matrix[:, self.offset : self.offset + self.width]
            mine[:], words[:] = words, mine.copy()  # Each table gives up the references that it then has.
        else:
            self.load_values(self._table.slots.tolist(), old.saved_values(self._table.slots.tolist()))

    @property
    def _signature(self) -> Any:
        return [(part.shape.fields, part.is_log) for part in self.parts], self.width, self._from_key


class WholeColumn(WordColumn):
    """This column has one whole number or time for each key, and reads like a list by slot."""

    def __init__(self, name: str, initial: int | None = 0, pins_key: bool = False) -> None:
        super().__init__(name, [StateField("value", TIME if initial is None else BARE, initial)], pins_key)

    def __getitem__(self, slot: int) -> Any:
        word = self._table.words[slot * self._table.width + self.offset]
        return None if word == NULL_WORD else word

    def __setitem__(self, slot: int, value: int | None) -> None:
        self._table.words[slot * self._table.width + self.offset] = NULL_WORD if value is None else value

    def is_used(self, slot: int) -> bool:
        return bool(self[slot] != self._blank[0])


class SequenceColumn(WordColumn):
    """This column has a sequence of entries for each key besides its fields. A checkpoint writes only the new ones.

    A subclass says where the entries lie, and overrides `set_saved`.
    """

    entries: Layout

    def extra_words(self, slots: Array) -> Array | int:
        """Returns how many words each key's large objects take, so that a checkpoint can keep its blocks small."""
        return 0

    def spans(self, slots: Array) -> tuple[Array, Array, Array]:
        """Returns the positions of each key's first entry, of its first unsaved one, and of its end."""
        raise NotImplementedError

    def _entry_places(self, slots: Array, starts: Array, sizes: Array) -> Array:
        raise NotImplementedError

    def _make_room(self, slots: Array, firsts: Array, starts: Array, sizes: Array) -> Array:
        """Returns the places for saved entries."""
        raise NotImplementedError

    def export(self, slots: Array, whole: bool) -> SavedColumns:
        saved = super().export(slots, whole)
        firsts, starts, ends = self.spans(slots)
        starts = firsts if whole else starts
        saved.columns |= {FIRST: Numbers(firsts), START: Numbers(starts - firsts), SIZE: Numbers(ends - starts)}
        saved.entries = self.entries.columns(self._entry_places(slots, starts, ends - starts))
        return saved

    def restore(self, slots: Array, saved: SavedColumns, keys: Callable[[], Keys]) -> None:
        self.fields.fill(self.places(slots), saved.columns)
        firsts, skipped, sizes = (whole_array(saved.columns[name]) for name in (FIRST, START, SIZE))
        places = self._make_room(slots, firsts, firsts + skipped, sizes)
        self.entries.fill(places, saved.with_key_parts(keys, self.entries).entries or {})


class LogColumn(SequenceColumn):
    """This column's words are a log's header, then its fields, and last any `scratch` part, which is not saved."""

    def __init__(
        self,
        name: str,
        entries: _Fields,
        fields: _Fields = (),
        pins_key: bool = False,
        from_key: _KeyParts | None = None,
        scratch: Part | None = None,
    ) -> None:
        super().__init__(name, fields, pins_key, from_key)
        self.entries, self._scratch = Layout(entries), scratch
        self.width += LOG_WIDTH
        if scratch is not None:
            self.width += LOG_WIDTH if scratch.is_log else scratch.shape.width

    def _parts(self) -> list[Part]:
        parts = [Part(offset=self.offset, shape=self.entries, is_log=True)]
        parts.append(Part(offset=self.offset + LOG_WIDTH, shape=self.fields))
        if self._scratch:
            self._scratch.offset, self._scratch.is_scratch = self.offset + LOG_WIDTH + self.fields.width, True
            parts.append(self._scratch)
        return parts

    def log(self, slot: int) -> Log:
        """Returns a view of the key's log, which is valid only until a key is added or removed."""
        return Log.at(self.place(slot))

    def places(self, slots: Array) -> Array:
        return super().places(slots) + LOG_WIDTH * 8

    def is_used(self, slot: int) -> bool:
        return bool(self.log(slot).end)

    def spans(self, slots: Array) -> tuple[Array, Array, Array]:
        firsts, ends, saved = (self._word(slots, word) for word in (_FIRST, _END, _SAVED))
        return firsts, np.maximum(firsts, saved), ends

    def set_saved(self, slots: Array, saved: bool) -> None:
        self._table.matrix[slots, self.offset + _SAVED] = self._word(slots, _END) if saved else 0

    def graft(self, slot: int, value: Any) -> None:
        self.reset(slot)  # Its scratch is of the entries that it had.
        super().graft(slot, value)

    def _entry_places(self, slots: Array, starts: Array, sizes: Array) -> Array:
        return places_in(self._word(slots, _DATA), starts - self._word(slots, _BASE), sizes, self.entries.width)

    def _make_room(self, slots: Array, firsts: Array, starts: Array, sizes: Array) -> Array:
        return extended(super().places(slots), self.entries, firsts, starts, sizes)

    def _word(self, slots: Array, word: int) -> Array:
        return self._table.matrix[:, self.offset + word][slots]


def places_in(arrays: Array, starts: Array, sizes: Array, width: int, length: int = 2**62) -> Array:
    """Returns the places of some rows of each array, which wrap around after `length` rows."""
    places = np.empty(sizes.sum(), np.int64)
    _places_in(arrays, starts, sizes, len(arrays), width * 8, length, places)
    return places


@kernel
def _places_in(arrays: Ints, starts: Ints, sizes: Ints, count: int, size: int, length: int, places: Ints) -> None:
    for n in range(count):
        row = starts[n] % length
        for k in range(sizes[n]):
            places[k], row = arrays[n] + row * size, row + 1 if row + 1 < length else 0
        places = places + sizes[n]
