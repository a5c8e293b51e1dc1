"""This module makes a batch for the engine from decoded records. It finds their keys and times, and refuses some."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tocsin.columns import Column, Key, Keys, Numbers, null_positions, replaced, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.language.limits import KEY_LENGTH
from tocsin.language.model.sources import Source
from tocsin.plugin import DAY, MINUTE, SECOND, TIME_MAX, TIME_MIN, WHOLE_MAX, Decoded, format_time

CLOCK_SKEW = 5 * SECOND
"""How far two wall clocks may be apart before one of them counts as wrong."""

UNDATED = TIME_MIN
"""The time of the NULLs that stand for a bad record of a signal with a TIME field. It moves no watermark.

A delete with no time has it too, until `SourceTime` dates it.
"""


@dataclass(frozen=True, slots=True)
class Positions:
    """Where the records of a batch are in their input. That is put into words only if a plugin fails on one."""

    numbers: Sequence[int]
    describe: Callable[[int], str | None]
    """A function that puts one of the numbers into words."""
    messages: Callable[[Array], Sequence[Column]] | None = None
    """For records from Kafka, a function that gives the partitions and the offsets for some of the numbers."""

    def __getitem__(self, part: slice) -> "Positions":
        return Positions(self.numbers[part], self.describe, self.messages)

    def taken(self, records: Array) -> "Positions":
        return Positions(Numbers(self.array[records]), self.describe, self.messages) if self.numbers else self

    @property
    def array(self) -> Array:
        if isinstance(numbers := self.numbers, range):
            return np.arange(numbers.start, numbers.stop, numbers.step)
        return whole_array(numbers)

    def of(self, record: int) -> str | None:
        return self.describe(self.numbers[record]) if self.numbers else None


NO_POSITIONS = Positions((), str)


@dataclass(frozen=True, slots=True)
class Batch:
    """Some records of one source in one partition, as columns."""

    keys: Sequence[Key]
    times: Sequence[int]
    watermarks: Sequence[int]
    """What each record moves the source's watermark up to: its time, but never later than its arrival."""
    columns: Sequence[Sequence[Any]]
    suspect: Sequence[bool] = ()
    """Whether each record is dated well after its arrival. This is empty if none is."""
    positions: Positions = NO_POSITIONS
    deletes: Sequence[bool] = ()
    """Whether each record is a delete, which is a tombstone too. This may be empty if none is."""

    @property
    def with_coordinates(self) -> list[Column]:
        """Returns the columns, and then each record's partition and offset, which are NULL if it is not from Kafka."""
        if self.positions.messages:
            return [*self.columns, *self.positions.messages(self.positions.array)]
        return [*self.columns, *[Numbers(np.zeros(len(self.times), np.int64), np.ones(len(self.times), bool))] * 2]

    def rows(self) -> Iterator[tuple[Any, ...] | None]:
        """Returns each record as a table's row, or None for a delete."""
        rows = zip(*self.columns, strict=True)
        return (None if gone else row for row, gone in zip(rows, self.deletes, strict=True)) if self.deletes else rows

    def __getitem__(self, part: slice) -> "Batch":
        columns = [column[part] for column in self.columns]
        rest = self.suspect[part], self.positions[part], self.deletes[part]
        return Batch(self.keys[part], self.times[part], self.watermarks[part], columns, *rest)


class Arrivals(Protocol):
    """When a batch's records reached Kafka. Under a backlog that seldom matters, so it is worked out on demand."""

    @property
    def earliest(self) -> int: ...

    @property
    def times(self) -> Sequence[int]: ...


def from_topic(
    source: Source, decoded: Decoded, arrived: Arrivals, positions: Positions = NO_POSITIONS
) -> tuple[Batch, int]:
    """Returns a batch, and how many of its times were replaced by the arrival. Adds to `decoded.refused`."""
    keys = _keys(source, decoded)
    if decoded.deletes and source.time_field is not None:
        # A flattened delete may have nothing but its key, and must still retire that.
        column = decoded.columns[source.time_field]
        undated = [n for n in decoded.deletes if column[n] is None]
        decoded.columns[source.time_field] = replaced(column, undated, [UNDATED] * len(undated))
    times = whole_array(arrived.times) if source.time_field is None else _times(source, decoded)
    if source.time_field is None or times.max() <= arrived.earliest or (times <= whole_array(arrived.times)).all():
        return _without_refused(source, decoded, _batch(keys, times, decoded, positions)), 0
    arrivals = whole_array(arrived.times)
    ahead = times - arrivals
    _refuse_future(source, decoded, times, ahead)
    is_replaced, suspect = ahead > MINUTE, ahead > CLOCK_SKEW
    times, watermarks = np.where(is_replaced, arrivals, times), np.minimum(times, arrivals)
    if refused := list(decoded.refused):
        is_replaced[refused] = suspect[refused] = False
    suspects = Numbers(suspect) if suspect.any() else ()
    batch = Batch(keys, Numbers(times), Numbers(watermarks), decoded.columns, suspects, positions, _deletes(decoded))
    return _without_refused(source, decoded, batch), int(is_replaced.sum())


def from_file(
    source: Source,
    decoded: Decoded,
    given: Sequence[int] | Counter[Key],
    wall: int,
    positions: Positions = NO_POSITIONS,
) -> Batch:
    """Returns a batch of a file's records, and adds to `decoded.refused`.

    Where the stream has no TIME field, `given` has the times, or else the counts of records that they follow from.
    """
    keys = _keys(source, decoded)
    if source.time_field is None:
        times = _numbered_times(source, decoded, keys, given) if isinstance(given, Counter) else whole_array(given)
    elif int((times := _times(source, decoded)).max()) - wall > DAY:
        _refuse_future(source, decoded, times, times - wall)
    return _without_refused(source, decoded, _batch(keys, times, decoded, positions))


def _batch(keys: Keys, times: Array, decoded: Decoded, positions: Positions) -> Batch:
    """Returns a batch in which each record moves the watermark up to its own time."""
    return Batch(keys, Numbers(times), Numbers(times), decoded.columns, (), positions, _deletes(decoded))


def _deletes(decoded: Decoded) -> Sequence[bool]:
    if not decoded.deletes:
        return ()
    flags = np.zeros(len(decoded.columns[0]), bool)
    flags[list(decoded.deletes)] = True
    return Numbers(flags)


def _numbered_times(source: Source, decoded: Decoded, keys: Keys, counts: Counter[Key]) -> Array:
    """Returns times that follow from the records' numbers. A signal's records are numbered for each key."""
    if source.interval and source.keys:
        counted = []
        for n, key in enumerate(keys):
            counted.append(counts[key])
            if n not in decoded.refused or keeps_its_number(source, decoded, n):
                counts[key] += 1
        numbers = np.array(counted, np.int64)
    else:
        numbers = np.arange(counts[()], counts[()] + len(keys))
        counts[()] += len(keys)
    numerator, denominator = ((source.interval or 1) * SECOND).as_integer_ratio()
    fits = max((int(numbers.max()) + 1) * numerator, denominator) <= WHOLE_MAX
    times = (numbers if fits else numbers.astype(object)) * numerator // denominator
    for n in (times > TIME_MAX).nonzero()[0].tolist():
        decoded.refused.setdefault(n, "its number times its interval is past the year 9999")
        times[n] = TIME_MAX + 1
    return np.asarray(times, np.int64)


def _keys(source: Source, decoded: Decoded) -> Keys:
    columns = [decoded.columns[place] for place in source.key_places]
    keys = Keys.of_fields(columns, len(decoded.columns[0]))
    may_be_long = len(keys.used) > KEY_LENGTH and keys.sizes.max() > KEY_LENGTH
    for place, column in zip(source.key_places, columns, strict=True):
        name = source.fields[place].name
        for n in null_positions(column):
            decoded.refused.setdefault(n, f"the key {name} is missing")
        if not may_be_long:
            continue
        for n, value in enumerate(column):
            if len(str(value)) > KEY_LENGTH:
                decoded.refused.setdefault(n, f"the key {name} is over {KEY_LENGTH:,} characters long")
    return keys


def _times(source: Source, decoded: Decoded) -> Array:
    assert source.time_field is not None
    times = decoded.columns[source.time_field]
    missing = null_positions(times)
    for n in missing:
        decoded.refused.setdefault(n, f"the time {source.fields[source.time_field].name} is missing")
    return whole_array(replaced(times, missing, [0] * len(missing)))


def _refuse_future(source: Source, decoded: Decoded, times: Array, ahead: Array) -> None:
    """Refuses the records that are dated over a day after their arrival. `ahead` has that difference for each."""
    for n in (ahead > DAY).nonzero()[0].tolist():
        # A card number can pass for microseconds.
        shown = "" if source.has_secrets else f" {format_time(times.item(n))}"
        decoded.refused.setdefault(n, f"the time{shown} is over a day after the record arrived")


def keeps_its_number(source: Source, decoded: Decoded, n: int) -> bool:
    """Returns whether NULLs stand in for a refused record. Without them, its signal would be out of step for good."""
    if source.interval is None or source.is_table:
        return False
    key = (decoded.columns[place][n] for place in source.key_places)
    return all(part is not None and len(str(part)) <= KEY_LENGTH for part in key)


def _without_refused(source: Source, decoded: Decoded, batch: Batch) -> Batch:
    """Leaves the refused records out of a batch, or puts NULLs in their place where a signal needs that."""
    if not (refused := decoded.refused):
        return batch
    times, watermarks = whole_array(batch.times), whole_array(batch.watermarks)
    blanks = [n for n in refused if keeps_its_number(source, decoded, n)]
    if source.time_field is None:
        blanks = [n for n in blanks if times[n] <= TIME_MAX]
    elif blanks:
        times, watermarks = times.copy(), watermarks.copy()
        times[blanks] = watermarks[blanks] = UNDATED
    is_kept = np.ones(len(times), bool)
    is_kept[list(refused)], is_kept[blanks] = False, True
    kept = is_kept.nonzero()[0]
    columns = [
        taken(column if field.name in source.keys else replaced(column, blanks, [field.null] * len(blanks)), kept)
        for field, column in zip(source.fields, batch.columns, strict=True)
    ]
    keys, suspect = Keys.of(batch.keys).take(kept), taken(batch.suspect, kept) if batch.suspect else ()
    rest = suspect, batch.positions.taken(kept), taken(batch.deletes, kept) if batch.deletes else ()
    return Batch(keys, Numbers(times[kept]), Numbers(watermarks[kept]), columns, *rest)
