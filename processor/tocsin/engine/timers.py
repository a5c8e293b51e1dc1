"""Deadlines on the partition's clock."""

import heapq
import math
from collections.abc import Callable, Collection
from itertools import chain, count
from typing import Any, Protocol

from tocsin.compiler.runtime import Key

_SHARED = 2**30
"""Past the rank of any key."""


class Alarm(Protocol):
    """One kind of deadline, of which each key has at most one."""

    def deadline(self, number: int) -> int | None: ...

    def ring(self, number: int, clock: int) -> None:
        """`clock` is the first that is past the deadline. It sets its next deadline itself."""


def key_order(key: Key) -> tuple[int, Key]:
    """The keys of a ROLLUP end in NULLs, which can't be compared with values."""
    return key.count(None) if type(key) is tuple else key is None, key


def in_key_order(keys: Collection[Any]) -> list[Key]:
    """Spares the calls of `key_order`, where no key has a NULL."""
    parts = chain.from_iterable(keys) if type(next(iter(keys), None)) is tuple else keys
    return sorted(keys, key=key_order if None in parts else None)


class Timers:
    """A record moves a deadline later without touching its entry.

    Whoever pops the entry finds the true deadline in the key's state and sets it again, so a record
    costs no timer work. Alarms that are due together ring in the order in which they were added.
    """

    def __init__(self) -> None:
        self.due: float = math.inf
        self.alarms: list[Alarm] = []
        self._heap: list[tuple[int, int, Key, Any]] = []
        self._shared_ones = count()
        self._entered: list[dict[Key, int]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, alarm: Alarm) -> int:
        """Gives its kind."""
        self.alarms.append(alarm)
        self._entered.append({})
        return len(self.alarms) - 1

    def set(self, deadline: int, key: Key, kind: int) -> None:
        """Does nothing where there is an entry already that is no later."""
        if deadline < self._entered[kind].get(key, math.inf):
            self._entered[kind][key] = deadline
            heapq.heappush(self._heap, (deadline, *key_order(key), kind))
            self.due = self._heap[0][0]

    def set_shared(self, deadline: int, ring: Callable[[], None]) -> None:
        """For a deadline that many keys have. It rings after those of single keys that are due with it."""
        heapq.heappush(self._heap, (deadline, _SHARED, next(self._shared_ones), ring))
        self.due = self._heap[0][0]

    def pop(self) -> tuple[int, Key, int] | None:
        """None for a shared entry, which this rings, and for one that an earlier entry has replaced."""
        deadline, rank, key, kind = heapq.heappop(self._heap)
        self.due = self._heap[0][0] if self._heap else math.inf
        if rank == _SHARED:
            kind()
            return None
        if (entered := self._entered[kind]).get(key) != deadline:
            return None
        del entered[key]
        if not entered:
            entered.clear()  # A dict keeps its largest size until then.
        return deadline, key, kind
