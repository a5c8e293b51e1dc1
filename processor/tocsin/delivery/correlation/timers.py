"""Keeps a deadline for each of many things."""

import heapq
import math
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Timers(Generic[Key]):
    """Each key has at most one timer. Timers of one time come up in the order in which they were set."""

    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._order = count()

    @property
    def next_due(self) -> float:
        while self._heap and self._due.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def set(self, key: Key, due: float) -> None:
        """Sets the key's timer, unless it has an earlier one."""
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._heap, (due, next(self._order), key))

    def cancel(self, key: Key) -> None:
        self._due.pop(key, None)

    def take_due(self, now: float) -> Iterator[Key]:
        while self._due and self.next_due <= now:
            key = heapq.heappop(self._heap)[2]
            del self._due[key]
            yield key
