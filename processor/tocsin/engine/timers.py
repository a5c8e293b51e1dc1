"""Deadlines on the partition's clock."""

import heapq
import math
from collections import defaultdict

from tocsin.compiler.runtime import Key


class Timers:
    """At most one entry for each key and kind.

    A record moves a deadline later without touching its entry. Whoever pops the entry finds the true
    deadline in the key's state and sets it again, so a record costs no timer work.
    """

    def __init__(self) -> None:
        self.due: float = math.inf
        self._heap: list[tuple[int, Key, str]] = []
        self._keys: defaultdict[str, set[Key]] = defaultdict(set)

    def __len__(self) -> int:
        return len(self._heap)

    def set(self, deadline: int, key: Key, kind: str) -> None:
        """Does nothing where there is an entry already, which can't be later than this."""
        if key not in self._keys[kind]:
            self._keys[kind].add(key)
            heapq.heappush(self._heap, (deadline, key, kind))
            self.due = self._heap[0][0]

    def pop(self) -> tuple[int, Key, str]:
        _, key, kind = entry = heapq.heappop(self._heap)
        self._keys[kind].remove(key)
        if not self._keys[kind]:
            del self._keys[kind]  # A set keeps its largest size.
        self.due = self._heap[0][0] if self._heap else math.inf
        return entry
