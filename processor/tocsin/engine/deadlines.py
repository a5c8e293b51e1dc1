"""Deadlines that every record moves, as an entry's expiry. A key gets a timer for one only once it is near."""

import numpy as np

from tocsin.engine.program.program import Program
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import NULL_WORD, Register
from tocsin.engine.records import END_OF_TIME, NO_CLOCK
from tocsin.engine.state.key_index import Cursor, KeyIndex, record_at
from tocsin.engine.state.table import KeyTable
from tocsin.engine.timers import Timers
from tocsin.kernels import Ints, Struct, kernel

_KEYS_A_RECORD = 32
"""Sweeps are spread out until they look at no more keys than this for each record."""


class _Sweep(Struct):
    offset: int
    duration: int
    next: int
    """The earliest deadline that may have no timer."""
    records: int
    """How many have come since the last sweep."""


class Deadlines:
    """Each is a fixed duration after a time in the key's record. A *sweep* sets the timers of those that come next.

    So a key that keeps sending costs no timer at all.
    """

    def __init__(self, table: KeyTable, timers: Timers, offset: int, duration: int) -> None:
        self._table, self._timers = table, timers
        self._sweep = _Sweep(offset=offset, duration=duration, next=END_OF_TIME)
        self._horizon = NO_CLOCK
        """Each deadline before this has had its timer."""
        self._span = self._usual_span = duration // 4 + 1

    def arm(self, kind: int) -> None:
        """Says which alarm the timers are for."""
        self._kind, self._timers.swept[kind] = kind, self

    def add_steps(self, program: Program, cursor: Cursor, since: Register) -> None:
        """To be added where that time has been written to the record."""
        with program.when(_is_unwatched, self._sweep, since):
            program.call(self._watch, cursor.slot, since)

    def resume(self) -> None:
        """To be called when keys have got their times from elsewhere."""
        self._horizon = NO_CLOCK
        if len(self._table):
            self._schedule(NO_CLOCK)

    def _watch(self, slot: int, since: int) -> None:
        deadline = since + self._sweep.duration
        if self._span > self._usual_span and self._sweep.records * _KEYS_A_RECORD > len(self._table) + 1024:
            self._horizon, self._span = min(deadline, self._horizon), self._usual_span
        if deadline < self._horizon:
            self._timers.set(deadline, self._table.keys[slot], self._kind)
        else:
            self._schedule(deadline)

    def _schedule(self, deadline: int) -> None:
        self._sweep.next = deadline
        if deadline < END_OF_TIME:
            self._timers.set_sweep(deadline - 1, self._kind, lambda: self._run(deadline))

    def _run(self, earliest: int) -> None:
        sweep, table = self._sweep, self._table
        if earliest != sweep.next:
            return
        is_costly = sweep.records * _KEYS_A_RECORD < len(table) + 256 and earliest > NO_CLOCK
        self._span = min(self._span * 2, END_OF_TIME // 4) if is_costly else max(self._span // 2, self._usual_span)
        self._horizon, sweep.records, found = earliest + self._span, 0, np.empty(2 * len(table), np.int64)
        count = _find_near(table.index, sweep, self._horizon, found)
        slots, deadlines = found[: 2 * count].reshape(-1, 2).T
        for key, deadline in zip(table.keys_at(slots), deadlines.tolist(), strict=True) if count else ():
            self._timers.set(deadline, key, self._kind)
        self._schedule(sweep.next)


@step
def _is_unwatched(sweep: _Sweep, since: Register) -> bool:
    sweep.records += 1
    return since.word + sweep.duration < sweep.next


@kernel
def _find_near(index: KeyIndex, sweep: _Sweep, horizon: int, found: Ints) -> int:
    """Gives how many slots and deadlines it has put in `found`, and moves the sweep on."""
    count, earliest, later = 0, sweep.next, END_OF_TIME
    for slot in range(index.count):
        since = record_at(index, slot)[sweep.offset]
        deadline = since + sweep.duration
        if since != NULL_WORD and deadline >= horizon:
            later = min(later, deadline)
        elif since != NULL_WORD and deadline >= earliest:
            found[2 * count], found[2 * count + 1], count = slot, deadline, count + 1
    sweep.next = later
    return count
