"""This module reads the wall clock, and paces a loop's chores. Event time is kept in watermarks, and never here."""

import time
from concurrent.futures import Future, wait
from typing import Any


def wall() -> int:
    """Returns the microseconds since 1970."""
    return time.time_ns() // 1000


class Clock:
    """Tells the time and waits. A worker's loop is given one, so that a test can give it one that it moves by hand."""

    wall = staticmethod(wall)
    monotonic = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def wait_for(self, future: Future[Any], seconds: float) -> bool:
        """Blocks until the future is done, or for so many seconds. Returns whether it is done."""
        return bool(wait([future], seconds).done)


SYSTEM_CLOCK = Clock()


class Every:
    """Paces a chore that a loop does every so many seconds. The first time is one interval from now."""

    def __init__(self, seconds: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._seconds, self._now = seconds, clock.monotonic
        self.reset()

    def reset(self) -> None:
        self._next = self._now() + self._seconds

    def due(self) -> bool:
        """Returns whether the interval is over, and if so begins the next."""
        if is_due := self._now() >= self._next:
            self.reset()
        return is_due
