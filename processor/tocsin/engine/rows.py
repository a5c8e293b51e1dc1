"""Records on their way from one flow to another, in columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from tocsin.columns import Column, Keys
from tocsin.columns.flat import Array

TOMBSTONE = -(2**63)
"""The time of a row that only says that its key is retired."""


@dataclass(frozen=True, slots=True)
class Rows:
    clocks: Array
    """The sender's clock at each row."""
    times: Array
    keys: Keys
    columns: Sequence[Column]
    """Those that are carried. For a flow with several roots: all of each root's in turn, and NULL in others' rows."""
    roots: Array | None = None
    """For a flow with several roots: the number of each row's own."""

    def __len__(self) -> int:
        return len(self.clocks)

    def __getitem__(self, part: slice) -> "Rows":
        columns, roots = [column[part] for column in self.columns], None if self.roots is None else self.roots[part]
        return Rows(self.clocks[part], self.times[part], self.keys[part], columns, roots)
