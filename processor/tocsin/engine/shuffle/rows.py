"""This module holds records on their way from one stage to another, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tocsin.columns import Column, Keys, Numbers, Texts, as_list, joined, taken
from tocsin.columns.flat import Array

TOMBSTONE = -(2**63)
"""The time of a row that only says that its key is retired."""
BEGINNING = TOMBSTONE + 1
"""The time of a row that only says where its sender's input begins. It has that watermark for a key."""
DELETE = -(2**62)
"""This is added to the time of a row that comes of a delete."""


@dataclass(frozen=True, slots=True)
class Rows:
    watermarks: Array
    """The sender's watermark at each row."""
    times: Array
    keys: Keys
    columns: Sequence[Column]
    """The carried columns. For a stage with several roots, it has each root's in turn, with NULL in others' rows."""
    roots: Array | None = None
    """For a stage with several roots, this has the number of each row's root."""

    @staticmethod
    def of(rows: Sequence[Sequence[Any]]) -> "Rows":
        """Makes columns of rows, each of which is a watermark, a time (None for a tombstone), a key, and its values."""
        if not rows:
            return NO_ROWS
        watermarks, times, keys, *columns = map(list, zip(*rows, strict=True))
        times = [TOMBSTONE if time is None else time for time in times]
        return Rows(np.array(watermarks, np.int64), np.array(times, np.int64), Keys.of(keys), columns)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """Puts rows of one root end to end."""
        if len(parts) < 2:
            return parts[0] if parts else NO_ROWS
        watermarks = np.concatenate([part.watermarks for part in parts])
        times = np.concatenate([part.times for part in parts])
        columns = list(map(joined, zip(*(part.columns for part in parts), strict=True)))
        return Rows(watermarks, times, Keys.joined([part.keys for part in parts]), columns)

    def take(self, positions: Array) -> "Rows":
        columns = [taken(column, positions) for column in self.columns]
        roots = None if self.roots is None else self.roots[positions]
        return Rows(self.watermarks[positions], self.times[positions], self.keys.take(positions), columns, roots)

    @property
    def marked(self) -> list[int]:
        """The positions of the tombstones, the beginnings and the deletes."""
        return (self.times < DELETE // 2).nonzero()[0].tolist()

    def __len__(self) -> int:
        return len(self.watermarks)

    def __getitem__(self, part: slice) -> "Rows":
        columns, roots = [column[part] for column in self.columns], None if self.roots is None else self.roots[part]
        return Rows(self.watermarks[part], self.times[part], self.keys[part], columns, roots)


NO_ROWS = Rows(np.empty(0, np.int64), np.empty(0, np.int64), Keys(np.zeros(1, np.int64), np.empty(0, np.uint8)), ())


def side_by_side(parts: Sequence[Rows], blanks: Sequence[Sequence[Any]]) -> Rows:
    """Joins the rows of each of a stage's roots. `blanks` has, for each root, the NULL of each of its columns."""
    present = [part for part in parts if part]
    whole = Rows.joined([Rows(part.watermarks, part.times, part.keys, ()) for part in present])
    columns, before = [], 0
    for part, nulls in zip(parts, blanks, strict=True):
        after = len(whole) - before - len(part)
        own = part.columns if part else [[]] * len(nulls)
        columns += [_padded(column, null, before, after) for column, null in zip(own, nulls, strict=True)]
        before += len(part)
    roots = np.arange(len(parts)).repeat([len(part) for part in parts])
    return Rows(whole.watermarks, whole.times, whole.keys, columns, roots)


def _padded(column: Column, null: Any, before: int, after: int) -> Column:
    """Returns the column with that many NULLs before it and after it."""
    if not isinstance(column, Numbers | Texts):
        return [null] * before + as_list(column) + [null] * after
    nulls = np.ones(before + len(column) + after, bool)
    nulls[before : before + len(column)] = False if column.nulls is None else column.nulls
    if isinstance(column, Texts):
        offsets = np.concatenate([column.offsets[:1].repeat(before), column.offsets, column.offsets[-1:].repeat(after)])
        return Texts(offsets, column.data, nulls)
    values = np.zeros(len(nulls), column.values.dtype)
    values[before : before + len(column)] = column.values
    return Numbers(values, nulls)
