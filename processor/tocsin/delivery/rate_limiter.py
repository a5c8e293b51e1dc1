"""One worker's part of a destination's rate limit, and the summary of what went over."""

from collections import Counter
from collections.abc import Sequence

from tocsin.delivery.state import DestinationState
from tocsin.plugin import RateLimit

_CALM_SECONDS, _LONGEST_SECONDS = 3.0, 15.0
"""A summary waits for a burst to end, so that it can tell of all of it, but not for long."""


class RateLimiter:
    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._states: Sequence[DestinationState] = ()
        self._count, self._window = limit.count, limit.seconds
        self._burst: tuple[float, float] | None = None
        """When the first and the last effect that no summary has told of went over."""

    def share(self, states: Sequence[DestinationState], part: float) -> None:
        """Workers don't talk, so each takes the part of the limit that it has of the partitions."""
        count = round(self._limit.count * part, 6) or 1
        self._states = states
        self._count, self._window = max(1, int(count)), self._limit.seconds / min(1, count)

    def left(self, now: float) -> int:
        taken = sum(state.sent_since(now - self._window) + len(state.stages["cleared"]) for state in self._states)
        return max(0, self._count - taken)

    def spend(self, now: float) -> None:
        """Evenly, so that after a rebalance each partition comes with its share of what was spent."""
        min(self._states, key=lambda state: state.sent_since(now - self._window)).note_sent(now, self._window)

    def exceed(self, state: DestinationState, rule: str, now: float) -> None:
        self._burst = self._burst[0] if self._burst else now, now
        state.note_overflow(rule)
        state.set_busy(True)

    def owes_summary(self, now: float) -> bool:
        """There is at most one in each period."""
        meters = [state.meter for state in self._states]
        return any(m.overflow for m in meters) and all(now >= m.summarised + self._limit.seconds for m in meters)

    def summary(self, now: float, last_chance: bool) -> Counter[str]:
        """Empty unless one should go out now."""
        first, last = self._burst or (0.0, 0.0)
        ripe = self.owes_summary(now) and (now >= last + _CALM_SECONDS or now >= first + _LONGEST_SECONDS)
        return sum((state.meter.overflow for state in self._states if ripe or last_chance), Counter())

    def summarised(self, now: float) -> None:
        self._burst = None
        for state in self._states:
            state.note_summary(now)
