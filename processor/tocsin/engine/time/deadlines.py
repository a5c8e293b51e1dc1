"""This module watches the deadlines that every record moves, such as an entry's expiry, with no timer for each key."""

from typing import Any

import numpy as np

from tocsin.columns.flat import Array
from tocsin.engine.program.program import Program
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import NULL_WORD, Register
from tocsin.engine.state.key_index import Cursor, KeyIndex, record_at
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.agenda import Queue
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.timers import Timers, in_key_order
from tocsin.kernels import Ints, Kernel, Struct, kernel

_KEYS_A_RECORD = 32
"""Sweeps are spread out until they look at no more keys than this for each record."""


class Deadlines:
    """Each of these deadlines is a fixed duration after a time in the key's record, and is queued only once it is near.

    A *sweep* over all keys fills the queue with those that come next. So a key that keeps sending costs no timer at
    all.
    """

    def __init__(self, table: KeyTable, timers: Timers, offset: int, duration: int, is_silent: bool = False) -> None:
        self._table, self._timers = table, timers
        self._queue = Queue(offset=offset, duration=duration, next=END_OF_TIME, is_silent=is_silent)
        self._queue.hand_over = self._set_timer
        self._horizon = NO_WATERMARK
        """Each deadline before this has been queued, or has had a timer."""
        self._span = self._usual_span = duration // 4 + 1

    def arm(self, kind: int) -> None:
        """Registers the deadlines with the timers, for the handler of this kind."""
        self._kind, self._timers.swept[kind] = kind, self.resume
        self._timers.add_queue(self._queue, kind, self._table.index)

    def fire_by(self, on_timer: Kernel[Any, int], handler: Struct) -> None:
        """Lets a kernel fire the deadlines that it can, as `Queue.on_timer_code` describes."""
        self._handler = handler  # The queue has only its address.
        self._queue.on_timer_code, self._queue.handler = on_timer.address, handler.address

    def add_steps(self, program: Program, cursor: Cursor, since: Register) -> None:
        """Adds the steps that watch the key's new deadline. They belong just after the step that stores `since`."""
        with program.when(_is_unwatched, self._queue, since):
            program.call(self._watch, cursor.slot, since)

    def resume(self) -> None:
        """Schedules a sweep of all keys. Call it when they have got their times from elsewhere, as in a restore."""
        self._horizon = NO_WATERMARK
        if len(self._table):
            self._schedule(NO_WATERMARK)

    def _watch(self, slot: int, since: int) -> None:
        deadline = since + self._queue.duration
        if self._span > self._usual_span and self._queue.records * _KEYS_A_RECORD > len(self._table) + 1024:
            self._horizon, self._span = min(deadline, self._horizon), self._usual_span
        if deadline < self._horizon:
            self._set_timer(deadline, slot)
        else:
            self._schedule(deadline)

    def _set_timer(self, deadline: int, slot: int) -> None:
        self._timers.set(deadline, self._table.keys[slot], self._kind)

    def _schedule(self, deadline: int) -> None:
        self._queue.next = deadline
        if deadline < END_OF_TIME:
            self._timers.set_shared(deadline - 1, lambda: self._sweep(deadline), bool(self._queue.in_idle_time))

    def _sweep(self, earliest: int) -> None:
        """Fills the queue with the deadlines from `earliest` to a new horizon, and schedules the next sweep."""
        queue, table = self._queue, self._table
        if earliest != queue.next:
            return
        is_costly = queue.records * _KEYS_A_RECORD < len(table) + 256 and earliest > NO_WATERMARK
        self._span = min(self._span * 2, END_OF_TIME // 4) if is_costly else max(self._span // 2, self._usual_span)
        self._horizon, queue.records = earliest + self._span, 0
        found = np.empty(2 * len(table), np.int64)
        count = _find_near(table.index, queue, self._horizon, found)
        queue.head, queue.end = 0, count
        if count:
            slots, deadlines = found[: 2 * count].reshape(-1, 2).T
            order = deadlines.argsort()
            slots, deadlines = slots[order], deadlines[order]
            keys = table.keys_at(self._ties_in_order(slots, deadlines))
            queue.deadlines, queue.key_offsets, queue.keys = deadlines, keys.offsets, keys.data
            self._timers.queued = min(self._timers.queued, int(deadlines[0]))
        self._schedule(queue.next)

    def _ties_in_order(self, slots: Array, deadlines: Array) -> Array:
        """Sorts the slots that share a deadline by their keys, which is the order in which they must fire."""
        repeats = np.concatenate([[False], deadlines[1:] == deadlines[:-1], [False]])
        if not self._queue.is_silent and len(tied := (repeats[1:] | repeats[:-1]).nonzero()[0]):
            places = dict(zip(self._table.keys_at(slots[tied]).tolist(), tied.tolist(), strict=True))
            by_key = np.fromiter(map(places.__getitem__, in_key_order(places)), np.int64, len(tied))
            slots[tied] = slots[by_key[deadlines[by_key].argsort(kind="stable")]]
        return slots


@step
def _is_unwatched(queue: Queue, since: Register) -> bool:
    queue.records += 1
    return since.word + queue.duration < queue.next


@kernel
def _find_near(index: KeyIndex, queue: Queue, horizon: int, found: Ints) -> int:
    """Returns how many slots and deadlines it has put in `found`, and moves the queue's `next` on."""
    count, earliest, later = 0, queue.next, END_OF_TIME
    for slot in range(index.count):
        since = record_at(index, slot)[queue.offset]
        deadline = since + queue.duration
        if since != NULL_WORD and deadline >= horizon:
            later = min(later, deadline)
        elif since != NULL_WORD and deadline >= earliest:
            found[2 * count], found[2 * count + 1], count = slot, deadline, count + 1
    queue.next = later
    return count
