"""Tells the correlator whether any worker is behind in its input, which may then hold an inhibitor's start or end."""

import math
from concurrent.futures import Executor, Future
from contextlib import suppress

from confluent_kafka import KafkaException

from tocsin.kafka.client.cluster import PartitionId
from tocsin.plugin import SECOND
from tocsin.runner.app import App

_SECONDS_BETWEEN_LOOKS = 1.0
_USUAL_SECONDS = 5.0
"""A worker that keeps up has committed a record within this time."""


class InputLag:
    """Compares the group's offsets with where the input ended a while ago. It asks Kafka on the given thread."""

    def __init__(self, app: App, thread: Executor) -> None:
        self._app, self._thread = app, thread
        self._look: Future[tuple[float, float]] | None = None
        self._looked_at = self._committed_to = -math.inf
        self._target: tuple[float, dict[PartitionId, int]] | None = None

    def is_behind(self, moment: float) -> bool:
        """Returns whether the firings that were committed by that wall time lack those of some older input."""
        if self._look and self._app.clock.wait_for(self._look, 0) and self._look.result()[0] <= moment:
            (self._looked_at, committed_to), self._look = self._look.result(), None
            self._committed_to = max(self._committed_to, committed_to)
        if self._look is None and moment >= self._looked_at + _SECONDS_BETWEEN_LOOKS:
            self._look = self._thread.submit(self._compare)
        return moment > self._committed_to + _USUAL_SECONDS

    def _compare(self) -> tuple[float, float]:
        """Returns the time now, and a time before which all input has been found committed."""
        app, committed_to = self._app, -math.inf
        with suppress(KafkaException):
            fresh = app.clock.wall() / SECOND, app.cluster.ends(app.source_tps)
            offsets = {tp: found.offset for tp, found in app.cluster.committed(app.names.app, app.source_tps).items()}
            for target in (self._target or fresh, fresh):
                if any(offsets.get(tp, 0) < end for tp, end in target[1].items()):
                    self._target = target
                    break
                self._target, committed_to = None, target[0]
        return app.clock.wall() / SECOND, committed_to
