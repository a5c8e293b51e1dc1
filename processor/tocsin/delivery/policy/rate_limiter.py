"""One worker's part of a destination's rate limit, and the summary of what went over."""

import sys
from collections import Counter
from collections.abc import Hashable, Sequence

from tocsin.delivery.scheduling.state import DestinationState
from tocsin.plugin import RateLimit

_CALM_SECONDS, _LONGEST_SECONDS = 3.0, 15.0
"""A summary waits for a burst to end, so that it can tell of all of it, but not for long."""


class RateLimiter:
    """A critical notice counts against all others, but only critical ones count against it.

    With no limit, it allows everything and counts nothing.
    """

    def __init__(self, limit: RateLimit | None) -> None:
        self.limit = limit
        self.crowded: set[bool] = set()
        """Whether critical alerts, and whether others, are waiting for their turn. A new one can't go ahead of them."""
        self._states: Sequence[DestinationState] = ()
        self._count, self._window = (limit.count, limit.seconds) if limit else (0, 0.0)
        self._reserved: dict[bool, set[Hashable]] = {False: set(), True: set()}
        self._burst: tuple[float, float] | None = None
        """When the first and the last effect that no summary has told of went over."""

    def share(self, states: Sequence[DestinationState], part: float) -> None:
        """Workers don't talk, so each takes the part of the limit that it has of the partitions."""
        self._states = states
        if self.limit:
            count = round(self.limit.count * part, 6) or 1
            self._count, self._window = max(1, int(count)), self.limit.seconds / min(1, count)

    def left(self, critical: bool, now: float) -> int:
        if not self.limit:
            return sys.maxsize
        sent = sum(state.sent_since(now - self._window, critical) for state in self._states)
        reserved = len(self._reserved[True]) + (0 if critical else len(self._reserved[False]))
        return max(0, self._count - sent - reserved)

    def reserve(self, job: Hashable, critical: bool, now: float) -> bool:
        """Keeps room for one notice, until it is spent or released. False if there is none."""
        if not self.limit or job in self._reserved[critical]:
            return True
        self.release(job)  # An update of its rule may have changed its severity.
        if has_room := self.left(critical, now) > 0:
            self._reserved[critical].add(job)
        return has_room

    def release(self, job: Hashable) -> None:
        for jobs in self._reserved.values():
            jobs.discard(job)

    def spend(self, critical: bool, now: float) -> None:
        """Evenly, so that after a rebalance each partition comes with its share of what was spent."""
        if self.limit:
            state = min(self._states, key=lambda state: state.sent_since(now - self._window, critical))
            state.note_sent(now, self._window, critical)

    def exceed(self, state: DestinationState, rule: str, now: float) -> None:
        self._burst = self._burst[0] if self._burst else now, now
        state.note_overflow(rule)
        state.set_busy(True)

    def owes_summary(self, now: float) -> bool:
        """There is at most one in each period."""
        meters = [state.meter for state in self._states]
        if not self.limit or not any(meter.overflow for meter in meters):
            return False
        return all(now >= meter.summarised + self.limit.seconds for meter in meters)

    def summary_is_due(self, now: float) -> bool:
        first, last = self._burst or (0.0, 0.0)
        return self.owes_summary(now) and (now >= last + _CALM_SECONDS or now >= first + _LONGEST_SECONDS)

    def overflow(self) -> dict[DestinationState, Counter[str]]:
        """What a summary would tell of now."""
        return {state: state.meter.overflow.copy() for state in self._states} if self.limit else {}

    def summarised(self, told: dict[DestinationState, Counter[str]], now: float) -> None:
        self._burst = None
        for state in self._states:
            state.note_summary(told.get(state, Counter()), now)
