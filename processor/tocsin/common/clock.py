"""The wall clock, and chores that a loop does now and then."""

import time


def wall() -> int:
    """In microseconds."""
    return time.time_ns() // 1000


class Every:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._next = time.monotonic() + self._seconds

    def due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self.reset()
        return True
