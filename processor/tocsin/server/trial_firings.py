"""Sums up the firings of a dry run: the latest ones, the keys that fired most, and how they lie in time."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any

from tocsin.plugin import MINUTE, SECOND, TIME_MIN, Firing, format_time

_MOST_SHOWN, _USUAL_BARS = 100, 48


@dataclass(slots=True)
class _OfKey:
    key: dict[str, Any]
    first: int
    last: int
    firings: int = 0


class TrialFirings:
    """The counts leave out the updates and the ends of episodes."""

    def __init__(self) -> None:
        self._latest: deque[Firing] = deque(maxlen=_MOST_SHOWN)
        self._keys: dict[str, _OfKey] = {}
        self._minutes: Counter[int] = Counter()

    def add(self, firings: Iterable[Firing]) -> None:
        for firing in firings:
            self._latest.append(firing)
            if firing.is_start:
                own = self._keys.setdefault(repr(firing.key), _OfKey(firing.key, firing.time, firing.time))
                own.first, own.last = min(own.first, firing.time), max(own.last, firing.time)
                own.firings += 1
                self._minutes[firing.time // MINUTE] += 1

    def to_json(self, since: int, now: int) -> dict[str, Any]:
        by_key = [
            {"key": own.key, "firings": own.firings, "first": format_time(own.first), "last": format_time(own.last)}
            for own in nsmallest(_MOST_SHOWN, self._keys.values(), key=lambda own: (-own.firings, -own.last))
        ]
        by_time = self._by_time(since, now) if self._minutes else None
        return {"latest": [firing.to_json() for firing in self._latest], "by_key": by_key, "by_time": by_time}

    def _by_time(self, since: int, now: int) -> dict[str, Any]:
        """Counts the firings in equal spans that cover the whole run, so that its quiet stretches show too."""
        minutes = [*self._minutes, *([] if since == TIME_MIN else [since // MINUTE, now // MINUTE])]
        step = max(1, round((max(minutes) - min(minutes)) / _USUAL_BARS))
        first = min(minutes) // step
        counts = [0] * (max(minutes) // step - first + 1)
        for minute, count in self._minutes.items():
            counts[minute // step - first] += count
        return {"start": format_time(first * step * MINUTE), "seconds": step * MINUTE // SECOND, "counts": counts}
