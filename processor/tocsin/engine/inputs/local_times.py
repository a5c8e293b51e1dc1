"""This module turns the local times in decoded records into true ones, a column at a time.

A local time has no offset. Its field's ZONE gives that, except in the hour that is repeated when the clocks go back.
There, and where a FORMAT has no year, the record's arrival or the order of the rows has to tell.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tocsin.columns import Keys, Numbers, null_positions, replaced, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.inputs.row_order import RowOrder
from tocsin.engine.time.offsets import offsets_around
from tocsin.language.model.sources import Source
from tocsin.plugin import DAY, HOUR, MINUTE, TIME_MAX, TIME_MIN, Decoded, Field
from tocsin.plugin._time import LOCAL
from tocsin.plugin._time_fields import local_mark
from tocsin.plugin._time_formats import NO_YEAR, lacks_year

_FAST_CLOCK = 10 * MINUTE
"""A record may be dated this long after its arrival, and still be taken for the second pass of a repeated hour."""
_MARCH = int(np.datetime64(f"{NO_YEAR:04}-03-01", "us").astype(np.int64))


def local_fields(source: Source) -> dict[int, Field]:
    """Returns the fields that may have local times, by their place."""
    return {place: declared.field for place, declared in enumerate(source.declared) if local_mark(declared.field)}


class LocalColumn:
    """One field's times in a batch, with the first and the second reading of each. Those differ in a repeated hour."""

    def __init__(self, field: Field, column: Sequence[Any], arrivals: Array | int) -> None:
        self.zone = field.zone or "UTC"
        self.lacks_year = bool(field.format and lacks_year(field.format))
        self._lists = column if field.length or field.type.is_list else None
        self.records: Any = slice(None)
        """This indexes an array of the records to give the record of each time."""
        if self._lists is not None:
            self.records = np.repeat(np.arange(len(column)), [len(items or ()) for items in column])
            column = [item for items in column for item in items or ()]
        self._nulls = None
        if missing := null_positions(column):
            self._nulls = np.zeros(len(column), bool)
            self._nulls[missing] = True
            self.records = (np.arange(len(column)) if self._lists is None else self.records)[~self._nulls]
            column = taken(column, (~self._nulls).nonzero()[0])
        times = whole_array(column)
        self.is_local = times > TIME_MAX
        self.first, self.second = times.copy(), times.copy()
        if self.is_local.any():
            local: Any = slice(None) if self.is_local.all() else self.is_local
            clocks = times[local] - LOCAL
            if self.lacks_year:
                clocks = _with_years(clocks, arrivals if isinstance(arrivals, int) else arrivals[self.records][local])
            readings = offsets_around(self.zone, clocks).readings(clocks)
            self.first[local], self.second[local] = (reading.clip(TIME_MIN, TIME_MAX) for reading in readings)
        self.repeated: Array = (self.first != self.second).nonzero()[0]
        """These are the positions of the times in a repeated hour."""

    def settle_by(self, moments: Array) -> None:
        """Takes the last reading that isn't after each record's moment, which is its arrival or its TIME."""
        if len(self.repeated):
            np.copyto(self.first, self.second, where=self.second <= moments[self.records] + _FAST_CLOCK)

    def untold_at(self, arrival: int) -> Array:
        """Returns the positions of the times that might be read otherwise in a message with this arrival."""
        if not self.lacks_year:
            return self.repeated
        return np.union1d(self.repeated, (self.is_local & (self.first < arrival - 360 * DAY)).nonzero()[0])

    @property
    def column(self) -> Sequence[Any]:
        """Returns the column of the first readings, which the settling overwrites."""
        values = self.first
        if self._nulls is not None:
            values = np.zeros(len(self._nulls), np.int64)
            values[~self._nulls] = self.first
        if self._lists is None:
            return Numbers(values, self._nulls)
        rest = iter(Numbers(values, self._nulls).tolist())
        return [items and list(islice(rest, len(items))) for items in self._lists]


def settle_by_arrival(source: Source, fields: dict[int, Field], decoded: Decoded, arrivals: Array) -> int:
    """Settles the local times of messages, each by itself. Returns how many came too late to be told apart."""
    guessed = 0
    for place, field in fields.items():
        local = LocalColumn(field, decoded.columns[place], arrivals)
        first, is_time = local.first.copy(), place == source.time_field
        local.settle_by(arrivals)
        if is_time and len(local.repeated):
            is_guess = (first != local.second) & (arrivals[local.records] >= 2 * local.second - first - _FAST_CLOCK)
            if decoded.origins is not None:
                _settle_long_messages(local, first, whole_array(decoded.origins)[local.records], is_guess)
            guessed += int(is_guess.sum())
        decoded.columns[place] = local.column
    return guessed


def _settle_long_messages(local: LocalColumn, first: Array, origins: Array, is_guess: Array) -> None:
    """Goes by the order of the items in each message that has a backlog too long for its arrival to tell."""
    for origin in np.unique(origins[local.repeated]).tolist():
        items = slice(*origins.searchsorted([origin, origin + 1]))
        if np.ptp(first[items]) >= HOUR - _FAST_CLOCK:
            order = RowOrder(local.zone)
            order.add([()] * len(first[items]), first[items], local.second[items])
            order.settle()
            local.first[items], is_guess[items] = np.minimum(first[items], local.first[items]), False


class FileTimes:
    """This settles the local times of one file. The TIME field goes by the rows' order, and other fields by that."""

    def __init__(self, source: Source, fields: dict[int, Field]) -> None:
        self._source, self._fields = source, fields
        time = fields.get(-1 if source.time_field is None else source.time_field)
        self.order = RowOrder(time.zone or "UTC" if time else "UTC")
        self.has_year_long_gap = False
        """Whether two rows in succession, with no year, were dated nearly a year apart."""
        self._last = np.zeros(0, np.int64)

    def add(self, decoded: Decoded, written: int, wall: int) -> Callable[[], set[int]]:
        """Takes the next records, and when the file was written.

        Once `order` is ready, the returned function puts their true times in. It returns the positions of the records
        whose text would not tell their time in a message that is stamped at `wall`.
        """
        source, count = self._source, len(decoded.columns[0])
        time = None
        if source.time_field is not None and source.time_field in self._fields:
            time = LocalColumn(self._fields[source.time_field], decoded.columns[source.time_field], written)
        if time and len(time.first):
            keys = Keys.of_fields([decoded.columns[place] for place in source.key_places], count)
            dated = keys if isinstance(time.records, slice) else keys.take(time.records)
            self.order.add(dated, time.first, time.second)
            if time.lacks_year:
                self.has_year_long_gap |= bool((abs(np.diff(time.first, prepend=self._last)) > 335 * DAY).any())
                self._last = time.first[-1:]

        def finish() -> set[int]:
            untold: set[int] = set()
            for place, field in self._fields.items():
                if time and place == source.time_field:
                    local = time
                elif source.time_field is None:
                    local = LocalColumn(field, decoded.columns[place], written)
                else:
                    column = time.column if time else decoded.columns[source.time_field]
                    missing = null_positions(column)
                    moments = whole_array(replaced(column, missing, [written] * len(missing)))
                    local = LocalColumn(field, decoded.columns[place], moments)
                    local.settle_by(moments)
                decoded.columns[place] = local.column
                if len(unsure := local.untold_at(wall)):
                    untold.update(np.arange(count)[local.records][unsure].tolist())
            return untold

        return finish


def _with_years(clocks: Array, arrivals: Array | int) -> Array:
    """Puts each time that has no year in the last year in which it is at most two days after its arrival."""
    latest = np.asarray(arrivals + 2 * DAY)
    years = latest.astype("datetime64[us]").astype("datetime64[Y]")
    is_early, result = clocks < _MARCH, clocks.copy()
    is_open = clocks < _MARCH + 306 * DAY
    for back in range(9):  # Leap years are at most eight years apart.
        months = (years - back).astype("datetime64[M]")
        january, march = (month.astype("datetime64[us]").astype(np.int64) for month in (months, months + 2))
        dated = clocks - _MARCH + np.where(is_early, january + 60 * DAY, march)
        fits = is_open & (dated <= latest) & ~(is_early & (dated >= march))
        result[fits], is_open = dated[fits], is_open & ~fits
        if not is_open.any():
            break
    return result
