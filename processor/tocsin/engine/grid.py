"""Where each key of a flow of signals stands on their common time grid, and what waits for its slot."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

from tocsin.compiler.runtime import Key, Table
from tocsin.engine.cells import Cell, LogCell
from tocsin.engine.keys import KeyTable
from tocsin.engine.log import Log, describe_fields, read_fields
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Chunks
from tocsin.language.flows import Flow
from tocsin.language.sources import Source
from tocsin.language.streams import Rearranged, Shape, Stream
from tocsin.plugin import SECOND

MOST_WAITING = 100_000
"""Records of one key and source. Past that, the sources that it waits for count as NULL."""
MADE_UP = "records taken as NULL, since their source fell too far behind"


class _TickCell(Cell):
    """The last slot that was run. It is saved in seconds, since an edit may change the grid."""

    def __init__(self, tick: Fraction) -> None:
        super().__init__("instant", -1, precious=True)
        self._tick = tick

    def save(self, number: int, key: Key) -> Any:
        return *divmod(self.values[number] * self._tick.numerator, self._tick.denominator), self._tick.denominator

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        self.values[number] = max(-1, (saved[0] + Fraction(saved[1], saved[2])) // self._tick)


class _QueueCell(LogCell[Log]):
    """Waiting records follow their fields' names through an edit."""

    def __init__(self, source: Source, table: KeyTable) -> None:
        super().__init__(f"waiting:{source.name}", Log, table.writer)
        self._fields = source.fields

    def save(self, number: int, key: Key) -> Any:
        log: Log = self.values[number]
        saved = super().save(number, key)
        return [*saved, describe_fields(self._fields)] if log.first < log.end else None

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        super().load(number, key, saved, chunks)
        self.values[number].refit(read_fields(saved[3]), self._fields)


class Grid:
    def __init__(
        self, flow: Flow, tables: Mapping[str, Table], table: KeyTable, add: Callable[[Cell], Cell], outputs: Outputs
    ) -> None:
        assert flow.tick
        self._tick = flow.tick
        self._table = table
        self._outputs = outputs
        standing = {source.name: tables[source.name] for source in flow.sources if source.name in tables}
        self.tables = standing if len(standing) < len(flow.sources) else {}
        self.drivers = [source for source in flow.sources if source.name not in self.tables]
        self.ticks = add(_TickCell(flow.tick)).values
        self.anchors = add(Cell("anchor")).values
        """The time of instant 0, going by the key's last record."""
        self.horizon: float = math.inf
        self._periods = [int((source.interval or 0) / flow.tick) for source in self.drivers]
        self._queues = {s.name: add(_QueueCell(s, table)).values for s in self.drivers if len(self.drivers) > 1}
        self._ended: set[str] = set()
        self._overfull: Log | None = None
        self._crowded: dict[str, set[Key]] = {name: set() for name in self._queues}
        self._last_tick = lru_cache(maxsize=1024)(partial(_last_tick, flow, self.drivers))

    def put(self, number: int, source: str, time: int, row: tuple[Any, ...]) -> None:
        queue: Log = self._queues[source][number]
        queue.stamps.append(time)
        queue.items.append(row)
        waiting = len(queue.items) - queue.head
        self._overfull = queue if waiting > MOST_WAITING else None
        if waiting > MOST_WAITING // 2:
            self._crowded[source].add(self._table.keys[number])

    def take(self, number: int, tick: int) -> list[Any] | None:
        """The record of each source that has one at this instant. None if the slot has to wait."""
        due = [(n, self._queues[s.name][number]) for n, s in enumerate(self.drivers) if not tick % self._periods[n]]
        # Giving up on all that waits, and not on one slot, lines the sources up again in the present.
        forced = self._overfull is not None and self._overfull.first < self._overfull.end
        missing = [n for n, queue in due if queue.first == queue.end and self.drivers[n].name not in self._ended]
        if tick > self.horizon or (missing and not forced):
            return None
        rows: list[Any] = [None] * len(self.drivers)
        for n in missing:
            rows[n] = [field.null for field in self.drivers[n].fields]
            self._outputs.counts[MADE_UP] += 1
        times = []
        for n, queue in due:
            if queue.first < queue.end:
                time, rows[n] = queue.pop()
                times.append(time)
        if times:
            self.anchors[number] = max(times) - tick * self._tick.numerator * SECOND // self._tick.denominator
        return rows

    def crowded(self, source: str) -> bool:
        """Whether some key has so many of this source's records waiting that the others should be read first."""
        keys, numbers = self._crowded.get(source, set()), self._table.numbers
        queues = {key: self._queues[source][numbers[key]] for key in keys if key in numbers}
        keys.intersection_update(key for key, queue in queues.items() if queue.end - queue.first > MOST_WAITING // 2)
        return bool(keys)

    def end(self, source: str) -> None:
        self._ended.add(source)
        self._overfull = None

    def look_ahead(self, number: int) -> None:
        """Once all sources have ended, sets how far the key's slots can still give a record."""
        if len(self._ended) == len(self.drivers):
            waiting = [column[number].end - column[number].first for column in self._queues.values()] or [0]
            lengths = (self.ticks[number] // period + 1 + n for period, n in zip(self._periods, waiting, strict=True))
            self.horizon = self._last_tick(tuple(lengths))


def _last_tick(flow: Flow, drivers: Sequence[Source], lengths: Sequence[int]) -> int:
    """No later slot has a record that comes from the drivers, if they have at most these many."""
    assert flow.tick
    ends: dict[Stream, int] = dict(zip(drivers, lengths, strict=True))
    for stream in (stream for stream in flow.streams.values() if stream.interval):
        if isinstance(stream, Rearranged):
            # A side of # that has run out is not missed until its turn.
            spare = stream.shape is Shape.ALTERNATING
            feeds = [feed for feed in stream.feeds if feed.stream in ends]
            if feeds:
                ends[stream] = min(f.pick.first_reaching(ends[f.stream] * f.per_record + spare) for f in feeds)
        elif stream.inputs and stream.inputs[0] in ends:
            ends[stream] = ends[stream.inputs[0]]
    last = max((end - 1) * (stream.interval or 0) + stream.lag for stream, end in ends.items())
    return math.ceil(last / flow.tick)
