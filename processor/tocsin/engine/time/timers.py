"""This module has a task's timers, which fire as event time passes their deadlines."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any, Protocol

from tocsin.columns import Key
from tocsin.engine.state.key_index import KeyIndex
from tocsin.engine.time.agenda import NEVER, NO_SLOT, Agenda, Queue, run_queues
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.kernels import Many

_SHARED = 2**1024
"""This is the rank of a timer that many keys share. It is above the rank of any key."""

_Entry = tuple[int, int, Key, Any]
"""A heap's entry is a deadline, a rank, a key and a kind. A shared timer has a serial number and a callback instead."""


class TimerHandler(Protocol):
    """A timer handler owns one kind of deadline, of which each key has at most one."""

    def deadline(self, slot: int) -> int | None:
        """Returns the key's deadline as its state has it now, or None if it has none."""

    def waiting(self) -> Iterable[int]:
        """Returns the slots of the keys that may have a deadline. It is asked after a restore."""

    def on_timer(self, slot: int, present: int) -> None:
        """Handles a deadline that has passed, and sets the next, if any. `present` is the first time past it."""


def key_order(key: Key) -> tuple[int, Key]:
    """Returns what to sort a key by. A NULL can't be compared with a value, so keys go first by where they have one."""
    if type(key) is tuple and None in key:
        return sum(1 << n for n, part in enumerate(reversed(key)) if part is None), key
    return key is None, key


def in_key_order(keys: Collection[Any]) -> list[Key]:
    """Returns the keys sorted by `key_order`, which it doesn't need to call if no key has a NULL."""
    parts = chain.from_iterable(keys) if type(next(iter(keys), None)) is tuple else keys
    return sorted(keys, key=key_order if None in parts else None)


class Timers(Agenda):
    """These timers are lazy: a record moves a deadline later without touching its entry in the heap.

    When the entry comes up, the true deadline is found in the key's state and set again, so a record costs no timer
    work. One key's timers that are due together fire in the order in which their handlers were added.

    Some timers fire in idle time too. All that would close, end or forget something wait for the watermark.
    """

    def __init__(self) -> None:
        super().__init__(until=NEVER, queued=NEVER, limit=END_OF_TIME, watermark=NO_WATERMARK, reached=NO_WATERMARK)
        self.firing_slot = NO_SLOT
        self.queues = Many[Queue]([])
        self.handlers: list[TimerHandler] = []
        self.swept: dict[int, Callable[[], None]] = {}
        """For each kind whose deadlines a `Deadlines` watches, this has the function that starts a sweep."""
        self._heaps: tuple[list[_Entry], list[_Entry]] = [], []
        """The first heap is for timers that wait for the watermark, and the second for those that fire in idle time."""
        self._in_idle_time: list[bool] = []
        self._shared_ones = count()
        self._entered: list[dict[Key, int]] = []

    def __len__(self) -> int:
        return sum(map(len, self._heaps)) + sum(queue.end - queue.head for queue in self.queues)

    def add(self, handler: TimerHandler, in_idle_time: bool = False) -> int:
        """Registers a handler, and returns its kind, which is the number that `set` takes."""
        self.handlers.append(handler)
        self._in_idle_time.append(in_idle_time)
        self._entered.append({})
        return len(self.handlers) - 1

    def add_queue(self, queue: Queue, kind: int, index: KeyIndex) -> None:
        queue.in_idle_time, self.index = self._in_idle_time[kind], index
        self.queues = Many(sorted([*self.queues, queue], key=lambda each: not each.is_silent))

    def set(self, deadline: int, key: Key, kind: int) -> None:
        """Sets a key's timer of this kind, unless it has one already that is no later."""
        if deadline < self._entered[kind].get(key, math.inf):
            self._entered[kind][key] = deadline
            self._push((deadline, *key_order(key), kind), self._in_idle_time[kind])

    def set_shared(self, deadline: int, on_timer: Callable[[], None], in_idle_time: bool = False) -> None:
        """Sets one timer for a deadline that many keys have. It fires after single keys' timers of the same time."""
        self._push((deadline, _SHARED, next(self._shared_ones), on_timer), in_idle_time)

    def resume(self, keys: Sequence[Key]) -> None:
        """Sets the timers of keys that have got their state from elsewhere. `keys` has them by slot."""
        for kind, handler in enumerate(self.handlers):
            if kind in self.swept:
                self.swept[kind]()
                continue
            for slot in handler.waiting():
                if (deadline := handler.deadline(slot)) is not None:
                    self.set(deadline, keys[slot], kind)

    def take_due(
        self, before: int, watermark: int, present: int, slot_of: Mapping[Key, int]
    ) -> Iterator[tuple[TimerHandler, int, int]]:
        """Yields each timer that is due as a handler, a slot and a deadline. The caller must fire it at once.

        This fires the shared timers itself, and those that the queues' kernels take. `before` is the old watermark.
        """
        self.watermark = watermark
        self.reached = min(watermark, self.limit)
        while True:
            heap = self._next_heap(present)
            self.until = until = heap[0][0] if heap else NEVER
            if self.queued < present and self.queued <= until:
                run_queues.raw(self.address, before, present)
                heap = self._next_heap(present)
                if self.until < until and not (heap and heap[0][0] <= self.until):
                    continue  # A timer that isn't due has stopped the queues short.
            if heap is None:
                self.until = min([NEVER, *(heap[0][0] for heap in self._heaps if heap)])
                return
            entered, rank, key, kind = heapq.heappop(heap)
            if rank == _SHARED:
                self.fired += 1
                kind()
            elif self._take_entry(entered, key, kind) and (slot := slot_of.get(key)) is not None:
                deadline = self.handlers[kind].deadline(slot)
                if deadline is not None and deadline > entered:
                    self.set(deadline, key, kind)
                elif deadline is not None:
                    self.fired += 1
                    yield self.handlers[kind], slot, entered

    def trim(self) -> None:
        """Returns back the memory of the queues that have run out."""
        for queue in self.queues:
            if queue.head == queue.end:
                queue.deadlines = queue.key_offsets = queue.keys = None

    def _push(self, entry: _Entry, in_idle_time: bool) -> None:
        heapq.heappush(self._heaps[in_idle_time], entry)
        if entry[0] < self.until:
            self.until = entry[0]

    def _next_heap(self, present: int) -> list[_Entry] | None:
        """Returns the heap whose first entry is to fire next, or None if neither has one that is due."""
        by_watermark, by_present = self._heaps
        heap = by_watermark if by_watermark and by_watermark[0][0] < self.reached else None
        if by_present and by_present[0][0] < present and (heap is None or by_present[0] < heap[0]):
            return by_present
        return heap

    def _take_entry(self, deadline: int, key: Key, kind: int) -> bool:
        """Forgets an entry that has left the heap. Returns False if an earlier entry had replaced it."""
        if (entered := self._entered[kind]).get(key) != deadline:
            return False
        del entered[key]
        if not entered:
            entered.clear()  # A dict keeps its largest size until then.
        return True
