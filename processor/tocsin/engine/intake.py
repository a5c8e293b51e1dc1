"""Decoded records to a batch for the engine: their keys, their times, and which are refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.language.plan import Source
from tocsin.plugin import DAY, MINUTE, Decoded, Type, format_time

MAX_KEY_LENGTH = 4096


@dataclass(frozen=True, slots=True)
class Batch:
    keys: Sequence[Key]
    times: Sequence[int]
    marks: Sequence[int]
    """What each record moves the partition's clock up to."""
    columns: Sequence[Sequence[Any]]

    def __getitem__(self, part: slice) -> "Batch":
        return Batch(self.keys[part], self.times[part], self.marks[part], [column[part] for column in self.columns])


def from_topic(source: Source, decoded: Decoded, arrivals: Sequence[int]) -> tuple[Batch, int]:
    """Also gives how many times were replaced by the arrival. Adds to `decoded.refused`."""
    keys = _keys(source, decoded)
    times = arrivals if source.time_field is None else _times(source, decoded)
    if max(times) <= min(arrivals) or times is arrivals:
        return _without_refused(decoded, keys, times, times), 0
    marks = [time if time < arrival else arrival for time, arrival in zip(times, arrivals, strict=True)]
    times, replaced = list(times), 0
    for n in [n for n, (time, arrival) in enumerate(zip(times, arrivals, strict=True)) if time - arrival > MINUTE]:
        _refuse_future(decoded, n, times[n], arrivals[n])
        times[n] = arrivals[n]
        replaced += n not in decoded.refused
    return _without_refused(decoded, keys, times, marks), replaced


def from_file(source: Source, decoded: Decoded, given_times: Sequence[int], wall: int) -> Batch:
    """`given_times` count where the stream has no TIME field. Adds to `decoded.refused`."""
    keys = _keys(source, decoded)
    times = given_times if source.time_field is None else _times(source, decoded)
    if source.time_field is not None and max(times) - wall > DAY:
        for n, time in enumerate(times):
            _refuse_future(decoded, n, time, wall)
    return _without_refused(decoded, keys, times, times)


def _keys(source: Source, decoded: Decoded) -> Sequence[Key]:
    columns = [decoded.columns[value.position] for value in source.keys.values()]
    for field, column in zip(source.key_fields, columns, strict=True):
        if not all(column) or (field.type is Type.STRING and max(map(len, column)) > MAX_KEY_LENGTH):
            for n, value in enumerate(column):
                if value is None:
                    decoded.refused.setdefault(n, f"the key {field.name} is missing")
                elif len(str(value)) > MAX_KEY_LENGTH:
                    decoded.refused.setdefault(n, f"the key {field.name} is over {MAX_KEY_LENGTH:,} characters long")
    if len(columns) == 1:
        return columns[0]
    return list(zip(*columns, strict=True)) if columns else [()] * len(decoded.columns[0])


def _times(source: Source, decoded: Decoded) -> Sequence[int]:
    assert source.time_field is not None
    times = decoded.columns[source.time_field]
    if all(times):
        return times
    for n, time in enumerate(times):
        if time is None:
            decoded.refused.setdefault(n, f"the time {source.fields[source.time_field].name} is missing")
    return [time or 0 for time in times]


def _refuse_future(decoded: Decoded, n: int, time: int, arrival: int) -> None:
    if time - arrival > DAY:
        decoded.refused.setdefault(n, f"the time {format_time(time)} is over a day after the record arrived")


def _without_refused(decoded: Decoded, keys: Sequence[Key], times: Sequence[int], marks: Sequence[int]) -> Batch:
    if not decoded.refused:
        return Batch(keys, times, marks, decoded.columns)
    kept = [n for n in range(len(keys)) if n not in decoded.refused]
    keys, times, marks, *columns = ([column[n] for n in kept] for column in (keys, times, marks, *decoded.columns))
    return Batch(keys, times, marks, columns)
