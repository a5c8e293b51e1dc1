"""Hosts the correlator in an embedded run."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from threading import Event, Lock, Thread

from tocsin.delivery.correlation.correlator import Correlator
from tocsin.delivery.correlation.effects import is_correlated
from tocsin.delivery.policy.routes import Routes
from tocsin.engine.outputs import Fired
from tocsin.language.model.rules import Rule
from tocsin.plugin import SECOND

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.1


class EmbeddedCorrelation:
    """This passes firings on to `queue`, with their correlated effects taken out, and those when they are due.

    Its clock runs at the wall clock's pace, and jumps ahead to the time of any later firing. So a file gives the groups
    that a live feed would have, and a pipe that has gone quiet still gets its pages. `queue` is called on the caller's
    thread or on one of this object's, and never on both at once.
    """

    def __init__(self, rules: Sequence[Rule], routes: Routes, queue: Callable[[Fired], None]) -> None:
        self._correlator, self._queue = Correlator(routed_labels=routes.labels_tested), queue
        self._correlator.follow(rules)
        self._ahead = -math.inf
        """The clock is this many seconds ahead of the monotonic one."""
        self._lock, self._is_over = Lock(), Event()
        self._thread = Thread(target=self._run, name="correlator", daemon=True)
        self._thread.start()

    def take(self, firings: Iterable[Fired]) -> None:
        with self._lock:
            monotonic = time.monotonic()
            for fired in firings:
                self._ahead = max(self._ahead, fired.firing.time / SECOND - monotonic)
                self._catch_up(now := monotonic + self._ahead)
                self._correlator.take(fired, now)
                self._queue(replace(fired, effects=[each for each in fired.effects if not is_correlated(*each)]))

    def finish(self) -> Counter[str]:
        """Queues all that only waits for its time, and returns the counts."""
        self._is_over.set()
        self._thread.join()
        self._catch_up(now := time.monotonic() + self._ahead)
        for fired in self._correlator.flush(now):
            self._queue(fired)
        if held := self._correlator.held:
            log.warning("the run is over, so alerts that are still inhibited are not sent: %s", f"{held:,}")
        return self._correlator.take_counts()

    def _run(self) -> None:
        while not self._is_over.wait(_SECONDS_BETWEEN_LOOKS):
            with self._lock:
                self._catch_up(time.monotonic() + self._ahead)
                self._correlator.changes()  # Nothing outlives the run, but they would pile up.

    def _catch_up(self, now: float) -> None:
        while (due := self._correlator.next_due) < now:
            for fired in self._correlator.poll(due):
                self._queue(fired)
