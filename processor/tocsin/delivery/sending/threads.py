"""Runs the threads on which one destination's plugin is called."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock, Thread

Submit = Callable[[Callable[[], None]], None]
"""Begins a call on another thread, or makes it at once."""


class Threads:
    """This pool grows as needed. Unlike those of the standard library, it lets a process end while a call hangs.

    With `most` at 1, every call runs on the same thread, as plugins that know nothing of threads were promised.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._threads = self._unfinished = 0
        self._lock = Lock()
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, call: Callable[[], None]) -> None:
        """Has the call made on one of the threads, and returns at once. The call must not raise."""
        with self._lock:
            self._unfinished += 1
            if self._threads < min(self._unfinished, self._most):
                self._threads += 1
                Thread(target=self._serve, name=f"{self._name} {self._threads}", daemon=True).start()
        self._calls.put(call)

    def _serve(self) -> None:
        while True:
            self._calls.get()()
            with self._lock:
                self._unfinished -= 1
