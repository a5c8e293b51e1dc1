"""Deadlines on the partition's clock."""

import heapq
import math
from typing import Protocol

from tocsin.compiler.runtime import Key


class Alarm(Protocol):
    """One kind of deadline, of which each key has at most one."""

    def deadline(self, number: int) -> int | None: ...

    def ring(self, number: int, clock: int) -> None:
        """`clock` is the first that is past the deadline. It sets its next deadline itself."""


def key_order(key: Key) -> tuple[int, Key]:
    """The keys of a ROLLUP end in NULLs, which can't be compared with values."""
    return key.count(None) if type(key) is tuple else key is None, key


class Timers:
    """A record moves a deadline later without touching its entry.

    Whoever pops the entry finds the true deadline in the key's state and sets it again, so a record
    costs no timer work. Alarms that are due together ring in the order in which they were added.
    """

    def __init__(self) -> None:
        self.due: float = math.inf
        self.alarms: list[Alarm] = []
        self._heap: list[tuple[int, int, Key, int]] = []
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

    def pop(self) -> tuple[int, Key, int] | None:
        """None for an entry that an earlier one has replaced."""
        deadline, _, key, kind = heapq.heappop(self._heap)
        self.due = self._heap[0][0] if self._heap else math.inf
        if (entered := self._entered[kind]).get(key) != deadline:
            return None
        del entered[key]
        if not entered:
            entered.clear()  # A dict keeps its largest size until then.
        return deadline, key, kind
