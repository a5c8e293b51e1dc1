"""This module tracks where each key of a stage of signals stands on their common time grid, and what waits there.

A *tick* here is the grid's unit, and a signal's *period* is its interval in ticks. An *instant* is a tick at which some
signal has a record.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

from tocsin.columns import Key
from tocsin.engine.operators.entries import by_column, in_columns
from tocsin.engine.operators.reader import Reader
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.planning.turns import run_turn
from tocsin.engine.program import basics
from tocsin.engine.program.program import Chain
from tocsin.engine.program.values import OBJECT, TIME, TRUTH, Register
from tocsin.engine.state import version1
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.columns import Incremental, SparseColumn
from tocsin.language.model.sources import Source
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Rearranged, Shape, Stream
from tocsin.plugin import SECOND, TIME_MAX, TIME_MIN

MOST_WAITING = 100_000
"""This many records of one key and source may wait. Past that, the sources that they wait for count as NULL."""
MADE_UP = "records taken as NULL, since their source fell too far behind"
_UNDATED = TIME_MIN
"""This is the time of the NULLs that stand for a bad record."""


class _TickColumn(SparseColumn):
    """This column has the last instant that had its turn. It is saved in seconds, as an edit may change the grid."""

    def __init__(self, tick: Fraction) -> None:
        super().__init__("instant", pins_key=True)
        self._tick = tick

    def save(self, value: int) -> Any:
        return *divmod(value * self._tick.numerator, self._tick.denominator), self._tick.denominator

    def load(self, saved: Any) -> Any:
        return max(-1, (saved[0] + Fraction(saved[1], saved[2])) // self._tick)


class _Queue(deque[tuple[int, Sequence[Any]]], Incremental):
    """This has one key's waiting records, each after its time."""


class _QueueColumn(SparseColumn):
    """This column holds one source's waiting records. A saved item is a record that came, or None for one that went."""

    def __init__(self, source: Source) -> None:
        super().__init__(f"waiting:{source.name}")
        self._source = source

    def put(self, slot: int, time: int, row: Sequence[Any]) -> _Queue:
        queue: _Queue = self.values[slot] or self.values.setdefault(slot, _Queue())
        queue.append((time, row))
        if queue.news is not None:
            queue.note((time, by_column(self._source, row)))
        return queue

    def pop(self, slot: int) -> tuple[int, Sequence[Any]]:
        queue: _Queue = self.values[slot]
        queue.note(None)
        if len(queue) == 1:
            del self.values[slot]
        return queue.popleft()

    def waiting(self, slot: int) -> int:
        return len(self.values[slot] or ())

    def save(self, value: _Queue) -> Any:
        return [(time, by_column(self._source, row)) for time, row in value]

    def load(self, saved: Any) -> _Queue:
        came = [item for item in saved if item is not None]
        return _Queue((time, in_columns(self._source, row)) for time, row in came[len(saved) - len(came) :])

    def upgraded(self, old: version1.OldKey) -> KeyState:
        if self.name not in old.key_state:
            return {}
        _, times, records = old.log(self.name)
        source = self._source
        wanted = [(id, column.fields, False) for id, column in zip(source.column_ids, source.columns, strict=True)]
        columns = version1.by_column(records, version1.fields_of(old.key_state[self.name][3]), wanted)
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return {self.name: list(zip(times, rows, strict=True))}


class Grid:
    """After each record, the grid gives the key's instants their turns, up to one whose record hasn't come.

    It counts in Python's numbers, since a fine grid's ticks can pass 64 bits.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        state, stage = pipeline.state, pipeline.stage
        assert stage.tick
        self._pipeline, self._table, self._outputs, self._tick = pipeline, state.table, state.outputs, stage.tick
        standing = {source: state.tables[source.name] for source in stage.sources if source.name in state.tables}
        self.tables = standing if len(standing) < len(stage.sources) else {}
        self.drivers = [source for source in stage.sources if source not in self.tables]
        """These are the sources whose records come in batches."""
        self.ticks = state.add(_TickColumn(stage.tick), None).values
        self._anchors = state.add(SparseColumn("anchor"), None).values
        """This is the time of instant 0, going by the key's last record."""
        self._queues = {s.name: state.add(_QueueColumn(s), None) for s in self.drivers if len(self.drivers) > 1}
        self._microseconds = (stage.tick * SECOND).as_integer_ratio()
        periods = sorted({self.period(stream) for stream in stage.streams.values() if stream.interval})
        self._steps = [period for n, period in enumerate(periods) if all(period % shorter for shorter in periods[:n])]
        self.registers = {
            source: (self.period(source), pipeline.flag(source), pipeline.program.number(0), Register.of(OBJECT))
            for source in stage.sources
        }
        """This has each source's period, its flag, its record's number and, unless a batch has it, that record."""
        self._of_drivers = [self.registers[source] for source in self.drivers]
        self._of_tables = [(table, *self.registers[source]) for source, table in self.tables.items()]
        self.pending, self.more = Register.of(TRUTH, False), Register.of(TRUTH, True)
        """These say whether the one driver's record is yet to have its turn, and whether another turn may follow."""
        self.turns = Chain()
        self.source, self.rows = "", list[tuple[Any, ...]]()
        """With several drivers, these are the source and the records of the batch that is being fed."""
        self._now = 0
        self._horizon: float = math.inf
        self._is_ending = False
        self._ended: set[str] = set()
        self._overfull: _Queue | None = None
        self._crowded: dict[str, set[Key]] = {name: set() for name in self._queues}
        self._last_tick = lru_cache(maxsize=1024)(partial(_last_tick, stage, self.drivers))

    def period(self, stream: Stream) -> int:
        """Returns a signal's interval in ticks."""
        assert stream.interval
        return int(stream.interval / self._tick)

    def number_now(self, period: int) -> int | None:
        """Returns the number of a signal's record at this instant, unless that is none of its own."""
        return None if self._now % period else self._now // period

    def has_reached(self, number: int, period: int) -> bool:
        return number * period <= self._now

    def put(self, slot: int, time: int) -> None:
        """Queues the batch's current record until its instant comes. Only a stage with several drivers calls it."""
        queue = self._queues[self.source].put(slot, time, self.rows[self._pipeline.cursor.row])
        self._overfull = queue if len(queue) > MOST_WAITING else None
        if len(queue) > MOST_WAITING // 2:
            self._crowded[self.source].add(self._table.keys[slot])

    def advance(self, slot: int, time: int) -> int | None:
        """Moves the key on to its next instant, and returns that one's time. Returns None if the key has to wait."""
        last, (numerator, denominator) = self.ticks.get(slot, -1), self._microseconds
        tick = last + 1 if self._steps[0] == 1 else min((last // step + 1) * step for step in self._steps)
        elapsed = tick * numerator // denominator
        if not (self._take_waiting(slot, tick, elapsed) if self._queues else self._take(slot, tick, time, elapsed)):
            return None
        for table, period, flag, index, row in self._of_tables:
            index.word, behind = divmod(tick, period)
            flag.word = is_due = not behind and (table.repeats or index.word < len(table.rows))
            if is_due:
                row.set(table.rows[index.word % len(table.rows)])
        self._now = tick
        dict.__setitem__(self.ticks, slot, tick)
        return min(self._anchors[slot] + elapsed, TIME_MAX)

    def crowded(self, source: str) -> bool:
        """Says whether some key has so many of this source's records waiting that the others should be read first."""
        keys, slots = self._crowded.get(source, set()), self._table.slot_of
        keys &= {key for key in keys if key in slots and self._queues[source].waiting(slots[key]) > MOST_WAITING // 2}
        return bool(keys)

    def end(self, source: str) -> None:
        """Notes that a source has no more records, so that no instant waits for it."""
        self._ended.add(source)
        self._overfull = None

    def go_on(self, slot: int, watermark: int, present: int) -> None:
        """Runs the turns of the key's instants that waited for a source which has ended."""
        if len(self._ended) == len(self.drivers):
            waiting = [queue.waiting(slot) for queue in self._queues.values()] or [0]
            last, periods = self.ticks.get(slot, -1), (period for period, *_ in self._of_drivers)
            self._horizon = self._last_tick(tuple(last // p + 1 + n for p, n in zip(periods, waiting, strict=True)))
        self._is_ending, self.pending.word = True, False
        run_turn(self._pipeline.turn, self.turns.first, slot, 0, watermark, present)
        self._is_ending = False

    def _take(self, slot: int, tick: int, time: int, elapsed: int) -> bool:
        period, flag, index, _ = self._of_drivers[0]
        index.word, behind = divmod(tick, period)
        flag.word = is_due = not behind and self.pending.word
        if is_due:
            self.pending.word = False
            if time > _UNDATED or slot not in self._anchors:
                dict.__setitem__(self._anchors, slot, time - elapsed)
        self.more.word = period > 1 or not is_due
        return bool(is_due or behind or (self._is_ending and tick <= self._horizon))

    def _take_waiting(self, slot: int, tick: int, elapsed: int) -> bool:
        queues = zip(self.drivers, self._of_drivers, self._queues.values(), strict=True)
        due = {source: queue for source, (period, *_), queue in queues if not tick % period}
        missing = [source for source in due if slot not in due[source].values and source.name not in self._ended]
        # Giving up on all that waits, and not on one instant, lines the sources up again in the present.
        if tick > self._horizon or (missing and not self._overfull):
            return False
        rows: dict[Source, Sequence[Any]] = {source: [field.null for field in source.fields] for source in missing}
        if missing:
            self._outputs.counts[MADE_UP] += len(missing)
        times = []
        for source, queue in due.items():
            if slot in queue.values:
                time, rows[source] = queue.pop(slot)
                times.append(time)
        if times:
            self._anchors[slot] = max(times) - elapsed
        for source, (period, flag, index, row) in zip(self.drivers, self._of_drivers, strict=True):
            flag.word, index.word = source in rows, tick // period
            if source in rows:
                row.set(rows[source])
        return True


def add_grid(pipeline: Pipeline, reader: Reader, add_turn: Callable[[Grid], None]) -> Grid:
    """Builds the program of a stage of signals, which takes a record in and loops over the instants then ready."""
    program, slot = pipeline.program, pipeline.cursor.slot
    with pipeline.operator("read each record, and find its key's instants"):
        grid = Grid(pipeline)
        reader.find_key()
        pipeline.see(None)
        if len(grid.drivers) == 1:
            reader.define(grid.drivers[0])
            program.move(program.true, grid.pending)
        else:
            program.call(grid.put, slot, pipeline.time)
    for source, (_, _, index, row) in grid.registers.items():
        pipeline.indexes[source] = index
        if grid.drivers != [source]:
            pipeline.expressions.define_items(source, range(len(source.columns)), row)
    with program.writing(grid.turns), program.loop() as loop:
        with pipeline.operator("next instant"):
            time = program.call(grid.advance, slot, pipeline.time, gives=TIME)
            loop.leave_if(basics.is_null, time)
            program.move(time, pipeline.time)
            reader.move_latest()
        add_turn(grid)
        loop.leave_unless(basics.is_true, grid.more)
    program.include(grid.turns)
    return grid


def _last_tick(stage: Stage, drivers: Sequence[Source], lengths: Sequence[int]) -> int:
    """Returns the last instant at which a record can come from the drivers, if they have at most these many."""
    assert stage.tick
    ends: dict[Stream, int] = dict(zip(drivers, lengths, strict=True))
    for stream in (stream for stream in stage.streams.values() if stream.interval):
        if isinstance(stream, Rearranged):
            # A side of # that has run out is not missed until its turn.
            spare = stream.shape is Shape.ALTERNATING
            feeds = [feed for feed in stream.feeds if feed.stream in ends]
            if feeds:
                ends[stream] = min(f.pick.first_reaching(ends[f.stream] * f.per_record + spare) for f in feeds)
        elif stream.inputs and stream.inputs[0] in ends:
            ends[stream] = ends[stream.inputs[0]]
    last = max((end - 1) * (stream.interval or 0) + stream.lag for stream, end in ends.items())
    return math.ceil(last / stage.tick)
