"""A history is a key's recent records, which captures are cut from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tocsin.columns import Key, as_list
from tocsin.engine.expressions.planner import spread
from tocsin.engine.program.values import TIME, kind_of
from tocsin.engine.state import version1
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import position_after
from tocsin.engine.state.typed_columns import LogColumn
from tocsin.plugin import Field, Offset, Type

Bound = tuple[int, bool]
"""A position in a history or, if the flag is set, a time."""
STAMP, INDEX = 0, 2
"""These are the places of an entry's stamp and index."""
_COORDINATES = ("partition", "offset")

Cut = tuple[Sequence[Any], Sequence[Any]]
"""Some records, and the partition and offset of each."""


class Described(NamedTuple):
    """A column, as a history saves it. That is enough to write a dump of a stream that an edit has removed."""

    id: str
    name: str
    type: str
    length: int | None
    size: int | None
    first: int | None

    @property
    def fields(self) -> list[Field]:
        if self.first is None:
            return [Field(self.name, Type(self.type), self.length, self.size)]
        numbers = range(self.first, self.first + (self.length or 1))
        return [Field(f"{self.name}_{n}", Type(self.type), None, self.size) for n in numbers]


def history_name(stream: str) -> str:
    return f"history:{stream}"


class HistoryColumn(LogColumn):
    """An entry has the key's latest time as its stamp, then the record's time, index, partition, offset and columns."""

    def __init__(
        self, stream: str, columns: Sequence[Sequence[Any]], from_key: Mapping[str, int] | None = None
    ) -> None:
        self.about = self._columns = [Described(*column) for column in columns]
        fields = [StateField("stamp"), StateField("time"), StateField("index")]
        fields += [StateField(id, TIME) for id in _COORDINATES]  # That kind holds a number or NULL in one word.
        fields += [
            StateField(c.id, kind_of(Type(c.type), c.length), c.length and [None] * c.length)
            for c in self._columns
            if c.id not in (from_key or ())
        ]
        super().__init__(history_name(stream), fields, pins_key=True, from_key=from_key)
        self._cuts = WeakValueDictionary[Key, _Cut]()

    def reset(self, slot: int) -> None:
        super().reset(slot)
        if self._cuts:
            self._cuts.pop(self._table.keys[slot], None)  # Its positions start again.

    @cached_property
    def record_fields(self) -> list[Field]:
        return [field for column in self._columns for field in column.fields]

    def of(self, slot: int) -> "History":
        return History(self, slot)

    def upgraded(self, old: version1.OldKey) -> KeyState:
        wanted = [(column.id, column.fields, column.first is not None) for column in self._columns]
        return {self.name: version1.history(old, self.name, wanted)} if self.name in old.key_state else {}

    def cut(self, slot: int, start: int, stop: int, show: Callable[[Any], Any] | None) -> Cut:
        """Returns a range of records. Cuts share them, or a condition that stays true would take quadratic time."""
        key = self._table.keys[slot]
        cut = self._cuts.get(key)
        if cut is None or cut.show != show or not 0 <= start - cut.first <= min(len(cut), stop - start + 64):
            cut = self._cuts[key] = _Cut()
            cut.first, cut.show, cut.coordinates = start, show, []
        if cut.first + len(cut) < stop:
            records, coordinates = self._records(slot, cut.first + len(cut), stop)
            cut.coordinates += coordinates
            cut += map(show, records) if show else records
        places = range(start - cut.first, stop - cut.first)
        return _Records(cut, places), _Records(cut.coordinates, places)

    def _records(self, slot: int, start: int, stop: int) -> tuple[Iterator[Any], Iterator[Any]]:
        found = self.entries.columns(self.log(slot).places(self.entries, start, stop))
        if self._from_key:
            parts = self._table.values_of(slot)
            found |= {id: [parts[part]] * (stop - start) for id, part in self._from_key.items()}
        records = zip(*(as_list(found[id]) for id in ("time", "index", *(c.id for c in self._columns))), strict=True)
        runs = [False, False, *(column.first is not None for column in self._columns)]
        coordinates = zip(*(as_list(found[id]) for id in _COORDINATES), strict=True)
        return (spread(runs, record) for record in records) if any(runs) else records, coordinates


class _Cut(list[Any]):
    """Records from the position `first` on. It only ever grows."""

    first: int
    show: object
    coordinates: list[Any]


class _Records(Sequence[Any]):
    """A stretch of a cut."""

    def __init__(self, cut: list[Any], places: range) -> None:
        self._cut, self._places = cut, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: Any) -> Any:
        return list(self)[place] if isinstance(place, slice) else self._cut[self._places[place]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cut[self._places.start : self._places.stop])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class History:
    """One key's history. It is valid only until a key is added or removed."""

    def __init__(self, column: HistoryColumn, slot: int) -> None:
        self.column, self._slot, self._log = column, slot, column.log(slot)
        self.first, self.end = self._log.first, self._log.end

    def bound(self, offset: Offset, latest: int, ahead: int = 0) -> Bound:
        """Returns an offset's bound, from the key's latest time or from the record `ahead` after the newest."""
        return (latest if offset.timed else self.end - 1 + ahead) + offset.amount, offset.timed

    def position(self, bound: Bound) -> int:
        value, timed = bound
        if timed:
            return int(position_after.raw(self._log.address, self.column.entries.address, STAMP, value - 1))
        return max(value, self.first)

    def has_all_from(self, bound: Bound, first_index: int) -> bool:
        value, timed = bound
        if self.first == self.end or self._log.word(self.column.entries, self.first, INDEX) == first_index:
            return True
        return self._log.word(self.column.entries, self.first, STAMP) < value if timed else self.first <= value

    def has_all_before(self, bound: Bound) -> bool:
        value, timed = bound
        if timed:
            return self.first < self.end and self._log.word(self.column.entries, self.end - 1, STAMP) >= value
        return self.end >= value

    def missing(self, start: Bound, end: Bound) -> int:
        last = self.first if end[1] else min(self.first, end[0])
        return 0 if start[1] else max(0, last - start[0])

    def cut(self, start: Bound, end: Bound, show: Callable[[Any], Any] | None = None) -> Cut:
        """Returns the records between two bounds, each passed through `show` if that is given."""
        first, stop = self.position(start), min(self.position(end), self.end)
        return self.column.cut(self._slot, first, stop, show) if first < stop else ([], [])
