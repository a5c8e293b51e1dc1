"""A listener is one client's place in a watched query. Nothing here ever waits for the client."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import msgspec

from tocsin.guards.failures import Failure, report
from tocsin.plugin import Mode, Update


@dataclass(frozen=True)
class Limits:
    queue_size: int = 100_000
    """How many changed rows may wait for one listener."""
    max_wait: float = 60.0
    """For how many seconds rows may wait while it takes nothing."""
    max_listeners: int = 1_000
    max_rows: int = 100_000
    """How many rows one answer may have."""


class Notice(NamedTuple):
    type: str
    """One of snapshot, update, heartbeat and error. An error is the last notice."""
    json: str

    @staticmethod
    def of(type: str, **fields: object) -> "Notice":
        return Notice(type, msgspec.json.encode({"type": type, **fields}).decode())


class Listener:
    """The hub calls `put`, and the client's own thread calls `take`. `wake` is called when there is something new."""

    def __init__(self, text: str, mode: Mode, limits: Limits, wake: Callable[[], object]) -> None:
        self.text = text
        self.ended = False
        self._mode, self._limits, self._wake = mode, limits, wake
        self._lock = Lock()
        self._backlog = mode.new_backlog()
        self._first: Notice | None = None
        self._begun = False
        self._waiting_since = 0.0

    def start_over(self, error: Notice | None) -> None:
        """Drops all that waits. The listener ends with the error, or else has nothing to take until `begin`."""
        with self._lock:
            if self.ended:
                return
            self._first, self._backlog, self.ended = error, self._mode.new_backlog(), error is not None
            self._begun, self._waiting_since = self.ended, time.monotonic()
        self._wake()

    def begin(self, snapshot: Notice) -> None:
        """Queues the snapshot, ahead of the updates that have been put meanwhile."""
        with self._lock:
            if not self.ended:
                self._first, self._begun, self._waiting_since = snapshot, True, time.monotonic()
        self._wake()

    def put(self, update: Update) -> None:
        idle = False
        with self._lock, self._ending_on_failure():
            if idle := not self._has_news:
                self._waiting_since = time.monotonic()
            self._backlog.put(update)
        if idle:
            self._wake()

    def take(self) -> Notice | None:
        update = None
        with self._lock, self._ending_on_failure():
            notice, self._first, self._waiting_since = self._first, None, time.monotonic()
            if notice or self.ended or not self._begun or not len(self._backlog):
                return notice
            if not isinstance(taken := self._backlog.take(), Update):
                raise TypeError("take must return an Update")
            update = taken
        return self.take() if update is None else Notice("update", update.json)

    @property
    def fault(self) -> str | None:
        """Why the listener should be cut off, if it should. Ask before a `put`, so one large update is no reason."""
        limits = self._limits
        with self._lock, self._ending_on_failure():
            if len(self._backlog) > limits.queue_size:
                return f"over {limits.queue_size:,} changed rows were waiting for it"
            if self._has_news and time.monotonic() - self._waiting_since > limits.max_wait:
                return f"it took nothing for {limits.max_wait:g} s"
        return None

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """Ends this listener alone if its mode fails, since the mode may have lost an update."""
        try:
            yield
        except Exception as error:
            report(failure := Failure.of(f"mode {self._mode.name}", error))
            if not self.ended:
                self._first, self.ended = Notice.of("error", code="query", message=failure.told()), True
                self._wake()

    @property
    def _has_news(self) -> bool:
        return bool(self._first or len(self._backlog))
