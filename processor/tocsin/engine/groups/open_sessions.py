"""This module lets each key's sessions run out, and sends their records. The operator is in `sessions.py`."""

import heapq
from collections.abc import Iterable
from typing import Any

import numpy as np

from tocsin.columns import Column, Key, Keys, joined, whole_array
from tocsin.engine.failures import place_of
from tocsin.engine.groups.partials import Partials
from tocsin.engine.groups.session_state import DUE, ENDED, SessionsColumn
from tocsin.engine.groups.totals import may_fail
from tocsin.engine.outputs import Outputs
from tocsin.engine.planning.turns import Turn, run_turn
from tocsin.engine.program.values import NULL_WORD, TIME
from tocsin.engine.shuffle.rows import NO_ROWS, Rows
from tocsin.engine.state.key_index import Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.logs import Buffer, Log
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.agenda import Agenda
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers, key_order
from tocsin.kernels import Ints, Object, Struct, kernel
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Sessions


class Sessioning(Struct):
    """This is what the kernels need to find a record's session, and to let a session run out."""

    offset: int
    entries: Layout
    gap: int
    grace: int
    longest: int
    closed_before: int
    """No session may end before this. A raised GRACE or a slower partition must not go behind what was sent."""
    timers: Agenda
    partials: Partials
    position: int
    """This is the place of the record's session in its key's log."""
    turn: Turn
    chain: Ints
    """This points to the first instruction of the steps that let a key's oldest session run out."""
    flushed: Log
    """These are the sessions that have run out and are yet to be sent. Each is its entry, and then a watermark."""
    flushed_entries: Layout
    flushed_keys: Object
    """This is the list of their keys, as bytes."""


class OpenSessions(SessionsColumn):
    """This column keeps the open sessions and sends their records. It is the timer handler for each key's oldest.

    Unlike a tumbling window, an open session doesn't hold back the watermark of the stages after it.
    """

    def __init__(self, sessions: Sessions, plan: Plan, table: KeyTable, timers: Timers, outputs: Outputs) -> None:
        super().__init__(sessions)
        self.inlet, self._outputs = plan.inlets[sessions], outputs
        self._flushed, self._keys = Buffer([*self.entries.fields, StateField("clock")]), list[bytes]()
        self._sketches: list[dict[str, Any] | None] = []
        table.add_column(self)
        if self.has_sketches:
            table.add_column(self.sketches)
        own = self.sessioning = Sessioning(offset=self.offset, entries=self.entries, timers=timers)
        own.partials = self.partials
        own.gap, own.grace, own.longest = sessions.gap, sessions.grace, sessions.longest
        own.flushed, own.flushed_entries, own.flushed_keys = self._flushed.log, self._flushed.entries, self._keys
        own.closed_before, self._timers, self._open_for = NO_WATERMARK, timers, sessions.gap + sessions.grace
        self.deadlines = Deadlines(table, timers, self.offset + DUE, self._open_for)
        # Idle time would end a session without the tumbling windows that are still waiting for the watermark.
        self.deadlines.arm(timers.add(self, in_idle_time=not self.inlet.awaits_watermark))
        self.deadlines.fire_by(_run_out, own)

    @property
    def closed_before(self) -> int:
        return self.sessioning.closed_before

    @closed_before.setter
    def closed_before(self, end: int) -> None:
        self.sessioning.closed_before = end

    @property
    def has_open(self) -> bool:
        return bool((self._table.matrix[:, self.offset + DUE] != NULL_WORD).any())

    def deadline(self, slot: int) -> int | None:
        due: int = self._table.words[slot * self._table.width + self.offset + DUE]
        return None if due == NULL_WORD else due + self._open_for

    def waiting(self) -> Iterable[int]:
        return ()  # Sweeps set its timers.

    def on_timer(self, slot: int, present: int) -> None:
        _run_out.raw(self.sessioning.address, slot, present)

    def close_to(self, watermark: int) -> None:
        """Lets the sessions run out that would at this watermark, though the task's timers have not come so far."""
        own, dues = self.sessioning, self._table.matrix[:, self.offset + DUE]
        slots = ((dues != NULL_WORD) & (dues < watermark - self._open_for)).nonzero()[0]
        keys = map(key_order, self._table.keys_at(slots).tolist())
        due = sorted(zip((dues[slots] + self._open_for).tolist(), keys, slots.tolist(), strict=True))
        while due:
            _, key, slot = heapq.heappop(due)
            _run_out_at.raw(own.address, slot, watermark)
            if (deadline := self.deadline(slot)) is not None and deadline < watermark:
                heapq.heappush(due, (deadline, key, slot))
        self.closed_before = self.watermark(watermark)

    def watermark(self, own: int) -> int:
        """Returns the earliest end of a session that may yet run out, at this watermark of the task's."""
        return max(self.closed_before, own - self.sessions.grace)

    def present(self, own: int) -> int:
        """Returns how far idle time has brought the sessions' ends, at this present of the task's."""
        return NO_WATERMARK if self.inlet.awaits_watermark else self.watermark(own)

    def keep_sketches(self, slot: int, start: int) -> None:
        """Sets aside the summarisers of a session that is running out."""
        self._sketches.append(self.sketches.take(slot, start))

    def take(self) -> Rows:
        if not self._keys:
            return NO_ROWS
        entries = dict(zip((field.id for field in self._flushed.entries.fields), self._flushed.take(), strict=True))
        keys, sketches, self._sketches = Keys.split(b"".join(self._keys), len(self._keys)), self._sketches, []
        self._keys.clear()
        starts = whole_array(entries["start"])
        if any(map(may_fail, self.totals)):  # One at a time, so that a failure can name its key.
            each = (self._results_of(keys[n], n, entries, sketches) for n in range(len(keys)))
            columns = list(map(joined, zip(*each, strict=True)))
        else:
            columns = self.results(entries, sketches, self._outputs.no_result)
        return Rows(np.maximum.accumulate(whole_array(entries["clock"])), starts, keys, columns)

    def retire(self, key: Key, watermark: int) -> None:
        """Does nothing, since a tombstone doesn't undo what was counted."""

    def _results_of(self, key: Key, n: int, entries: dict[str, Column], sketches: list[Any]) -> list[Column]:
        outputs, own = self._outputs, {id: column[n : n + 1] for id, column in entries.items()}
        owner, start = self.sessions.owner, own["start"][0]
        with outputs.failures.listening(lambda: place_of(owner, outputs.masker.key(self.inlet, key), start)):
            return self.results(own, sketches[n : n + 1], outputs.no_result)


class LastEnds:
    """This timer handler forgets where a key's last session ended, once a record that it could take is late anyway."""

    def __init__(self, column: OpenSessions, table: KeyTable, timers: Timers, lifetimes: Lifetimes) -> None:
        self._offset, self._table, self._lifetimes = column.offset + ENDED, table, lifetimes
        self._duration = column.sessions.gap + column.sessions.grace
        self.deadlines = Deadlines(table, timers, self._offset, self._duration, is_silent=True)
        self.deadlines.arm(timers.add(self))
        lifetimes.lingering.append((Part(offset=self._offset, shape=Layout([StateField("", TIME)])), self.deadlines))

    def deadline(self, slot: int) -> int | None:
        ended: int = self._table.words[slot * self._table.width + self._offset]
        return None if ended == NULL_WORD else ended + self._duration

    def waiting(self) -> Iterable[int]:
        return ()  # Sweeps set its timers.

    def on_timer(self, slot: int, present: int) -> None:
        self._table.words[slot * self._table.width + self._offset] = NULL_WORD
        self._lifetimes.release(slot)


@kernel
def _run_out_at(sessioning: Sessioning, slot: int, watermark: int) -> None:
    run_turn(sessioning.turn, sessioning.chain[0], slot, watermark, watermark, watermark)


@kernel
def _run_out(sessioning: Sessioning, slot: int, present: int) -> int:
    _run_out_at(sessioning, slot, sessioning.timers.reached)
    return 1
