"""Enforces one worker's part of a destination's rate limit, and keeps count of what went over for a summary."""

import math
import sys
from collections import Counter
from collections.abc import Hashable, Sequence

from tocsin.delivery.scheduling.state import DestinationState
from tocsin.plugin import RateLimit

_CALM_SECONDS, _LONGEST_SECONDS = 3.0, 15.0
"""A summary waits for a burst to end, so that it can tell of all of it, but not for long."""


class RateLimiter:
    """A rate limiter counts notices in a sliding window. Only the scheduler's thread uses it, with wall-clock times.

    A critical notice counts against all others, but only critical ones count against it. With no limit, everything is
    allowed and nothing is counted.
    """

    def __init__(self, limit: RateLimit | None) -> None:
        self.limit = limit
        self.crowded: set[bool] = set()
        """This has True while critical alerts wait for room, and False while others do. A new alert can't go ahead of
        them.
        """
        self._states: Sequence[DestinationState] = ()
        self._count, self._window = (limit.count, limit.seconds) if limit else (0, 0.0)
        self._reserved: dict[bool, set[Hashable]] = {False: set(), True: set()}
        self._burst: tuple[float, float] | None = None
        """These are the times at which the first and the last effect went over that no summary has told of."""

    def share(self, states: Sequence[DestinationState], part: float) -> None:
        """Takes the same part of the limit as this worker has of the partitions, since workers don't talk."""
        self._states = states
        if self.limit:
            count = round(self.limit.count * part, 6) or 1
            self._count, self._window = max(1, int(count)), self.limit.seconds / min(1, count)

    def left(self, critical: bool, now: float) -> int:
        """Returns how many more notices of that kind may go out now."""
        if not self.limit:
            return sys.maxsize
        sent = sum(state.sent_since(now - self._window, critical) for state in self._states)
        reserved = len(self._reserved[True]) + (0 if critical else len(self._reserved[False]))
        return max(0, self._count - sent - reserved)

    @property
    def resolution(self) -> float:
        """Returns the seconds to which the times of notices are rounded."""
        return self._window / 60

    def next_room(self, critical: bool, now: float) -> float:
        """Returns `now` if there is room for a notice of that kind, and else when the next one leaves the window."""
        if self.left(critical, now):
            return now
        sent = (at for state in self._states for at, kind in state.meter.sent if kind or not critical)
        return min((free for at in sent if (free := at / 1000 + self._window) >= now), default=now)

    def reserve(self, job: Hashable, critical: bool, now: float) -> bool:
        """Keeps room for one notice until it is released. Returns False if there is none."""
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
        """Counts a sent notice in the partition that has fewest, so that each takes its share into a rebalance."""
        if self.limit:
            state = min(self._states, key=lambda state: state.sent_since(now - self._window, critical))
            state.note_sent(now, self._window, critical)

    def exceed(self, state: DestinationState, rule: str, now: float) -> None:
        """Counts an effect that went over the limit, for the next summary."""
        self._burst = (self._burst[0] if self._burst else now), now
        state.note_overflow(rule)
        state.set_busy(True)

    def owes_summary(self, now: float) -> bool:
        """Returns whether there is something to summarise. At most one summary goes out in each period of the limit."""
        return now >= self._summary_owed_from()

    @property
    def next_summary(self) -> float:
        """Returns when a summary is due. That is never, if nothing has gone over the limit."""
        first, last = self._burst or (0.0, 0.0)
        return max(self._summary_owed_from(), min(last + _CALM_SECONDS, first + _LONGEST_SECONDS))

    def summary_is_due(self, now: float) -> bool:
        return now >= self.next_summary

    def _summary_owed_from(self) -> float:
        if not self.limit or not any(state.meter.overflow for state in self._states):
            return math.inf
        return max(state.meter.summarised for state in self._states) + self.limit.seconds

    def overflow(self) -> dict[DestinationState, Counter[str]]:
        """Returns the counts that a summary would tell of now."""
        return {state: state.meter.overflow.copy() for state in self._states} if self.limit else {}

    def summarised(self, told: dict[DestinationState, Counter[str]], now: float) -> None:
        self._burst = None
        for state in self._states:
            state.note_summary(told.get(state, Counter()), now)
