"""This module tells the two passes of a repeated hour apart by the order of rows.

It goes row by row, so where the batches end decides nothing. Only the rows within hours of a change cost any time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tocsin.columns import Key, taken
from tocsin.columns.flat import Array
from tocsin.engine.time.offsets import offsets_around
from tocsin.plugin import HOUR, MINUTE

_NEAR = 4 * HOUR
_JITTER = 5 * MINUTE
"""A step back of up to this much is disorder, and not the clocks going back."""
_VOTES = 8
_MOST_OPENING_ROWS = 200_000


class _Row(NamedTuple):
    key: Key
    first: int
    second: int
    change: int
    """This is when the clocks went back, and `shift` is by how much."""
    shift: int
    times: Array
    """The row's time is to be written here, at `place`."""
    place: int


@dataclass(slots=True)
class _Series:
    """The last rows of one key. Its times are negated in a file that has the newest first."""

    last: int
    step: int = 0
    count: int = 1
    """This many rows have had the time `last`, and `count_before` the time before it."""
    count_before: int = 0


@dataclass
class _Night:
    """What the rows around one change have shown."""

    series: dict[Key, _Series] = field(default_factory=dict)
    newest: int | None = None
    is_sorted: bool = True
    """Whether the rows of all keys together are in order, so that one key's rows tell about another's."""
    is_anchored: bool = False
    """Whether a row has been outside the repeated hour, or the keys have taken turns."""
    last_key: Key | None = None
    jitter: int = _JITTER


class RowOrder:
    """This settles the times of one file or message. Give it the rows with `add`, and call `settle` at the end."""

    def __init__(self, zone: str) -> None:
        self._zone = zone
        self._waiting: list[_Row] = []
        self._nights: dict[int, _Night] = {}
        self._direction = 0
        """This is 1 for oldest first, -1 for newest first, and 0 until the opening rows have shown which."""
        self._opening: dict[Key, int] = {}
        self._opening_rows = self._key_votes = self._row_votes = self._previous = 0
        self._opens_inside = 0
        """This many rows of a repeated hour came before any other."""
        self._is_in_doubt = False

    @property
    def is_ready(self) -> bool:
        """Whether no time that has been added depends on rows that are yet to come."""
        return bool(self._direction) or not self._is_in_doubt

    def add(self, keys: Sequence[Key], first: Array, second: Array) -> None:
        """Takes the next rows, with the two readings of each. The chosen one is written to `first`."""
        if not self._direction:
            self._survey(keys, first, second)
        offsets = offsets_around(self._zone, first)
        ends = offsets.starts + offsets.shifts + _NEAR
        reached = (offsets.shifts > 0) & (ends > first.min()) & (offsets.starts - offsets.shifts - _NEAR < first.max())
        changes, shifts = np.zeros_like(first), np.zeros_like(first)
        for change, shift in zip(offsets.starts[reached].tolist(), offsets.shifts[reached].tolist(), strict=True):
            is_near = abs(first - change) < shift + _NEAR
            changes[is_near], shifts[is_near] = change, shift
        near = shifts.nonzero()[0] if reached.any() else shifts[:0]
        columns = (column[near].tolist() for column in (first, second, changes, shifts))
        for key, early, late, change, shift, place in zip(taken(keys, near), *columns, near.tolist(), strict=True):
            self._waiting.append(_Row(key, early, late, change, shift, first, place))
            self._is_in_doubt |= early != late
        if self._direction:
            self.settle()

    def settle(self) -> None:
        """Settles the rows that wait. Call it after the last row."""
        self._direction = self._direction or self._voted()
        rows, self._waiting, inside, self._opens_inside = self._waiting, [], self._opens_inside, 0
        for row in rows:
            row.times[row.place] = self._direction * self._chosen(row)
        if 0 < inside < len(rows) and (after := rows[inside]).change == rows[0].change:
            # Rows that open in the repeated hour, and leave it without going back, were in the pass next to the exit.
            has_left = (after.first - after.change) * self._direction > 0
            if has_left and len({row.times[row.place] == row.first for row in rows[:inside]}) == 1:
                for row in rows[:inside]:
                    row.times[row.place] = row.second if self._direction > 0 else row.first

    def _survey(self, keys: Sequence[Key], first: Array, second: Array) -> None:
        """Counts steps forward and back, until the direction is plain and a row has been outside a repeated hour."""
        for n in range(len(first)):
            key, time = keys[n], first.item(n)
            self._key_votes += _sign(time - self._opening.get(key, time))
            self._row_votes += _sign(time - self._previous) if self._opening_rows else 0
            self._opens_inside += self._opens_inside == self._opening_rows and time != second.item(n)
            self._opening[key] = self._previous = time
            self._opening_rows += 1
            is_plain = abs(self._key_votes) >= _VOTES and self._opens_inside < self._opening_rows
            if is_plain or self._opening_rows == _MOST_OPENING_ROWS:
                self._direction, self._opening = self._voted(), {}
                self._opens_inside *= self._opens_inside < self._opening_rows
                return

    def _voted(self) -> int:
        return _sign(self._key_votes) or _sign(self._row_votes) or 1

    def _chosen(self, row: _Row) -> int:
        """Returns the first reading that doesn't go back, and notes it."""
        night = self._nights.get(row.change) or self._nights.setdefault(row.change, _Night())
        early, late = (row.first, row.second) if self._direction > 0 else (-row.second, -row.first)
        series = night.series.get(row.key)
        night.is_anchored |= early == late or (series is not None and night.last_key != row.key)
        if night.newest is not None and late < night.newest - night.jitter:
            night.is_sorted = False
        past = [series.last] if series else []
        past += [night.newest] if night.newest is not None and night.is_sorted and night.is_anchored else []
        # A time that is far behind on both readings starts another series.
        goes_back = bool(past) and early + night.jitter < max(past) < late + row.shift // 2
        is_hourly = series and series.last == early and (series.step, series.count) == (row.shift, series.count_before)
        time = late if goes_back or is_hourly else early
        if series is None:
            night.series[row.key] = _Series(time)
        elif step := time - series.last:
            if early == late and 0 < -step < row.shift // 2:
                night.jitter = max(night.jitter, min(-2 * step, row.shift // 2))
            night.series[row.key] = _Series(time, step, 1, series.count)
        else:
            series.count += 1
        night.newest, night.last_key = time if night.newest is None else max(night.newest, time), row.key
        return time


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)
