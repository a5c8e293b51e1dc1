"""Decides when a worker commits. It reads no clock: each call is given the monotonic time, in seconds."""

import math
from collections.abc import Callable
from typing import NamedTuple

COMMIT_SECONDS = 1.0
COMMIT_WEIGHT = 32 * 2**20
_LEAST_SECONDS_AT_THE_FINISH_LINE = 0.05


class Pending(NamedTuple):
    """Describes the work that waits for a commit, over all of a worker's partitions."""

    needs_lease: bool = False
    """Whether effects wait to be delivered, and the lease to deliver them is half over. A commit renews it."""
    has_changes: bool = False
    weight: int = 0
    """About how many bytes the commit would write."""
    is_at_finish_line: bool = False
    """Whether all the input of --until-end has been read."""
    is_urgent: bool = False
    """Whether a commit would get an alert on its way."""
    is_caught_up: Callable[[], bool] = lambda: False
    """Tells whether little is left to read. It looks at every topic partition, so it is asked last."""


class CommitPolicy:
    """Commits once a second, sooner if much has changed, and at once if an alert waits and the input is caught up.

    An early commit waits for as long as the last one took, which leaves at least half of the time for reading.
    """

    def __init__(self) -> None:
        self._ended_at, self._took = -math.inf, 0.0

    def note_commit(self, began: float, ended: float) -> None:
        self._ended_at, self._took = ended, ended - began

    def hurry(self) -> None:
        """Makes the next change due at once."""
        self._ended_at = -math.inf

    def is_due(self, now: float, pending: Pending) -> bool:
        """Returns whether to begin a commit. It is asked only while none is under way."""
        if pending.needs_lease or not pending.has_changes:
            return pending.needs_lease
        waited = now - self._ended_at
        if is_overdue(waited, pending.weight):
            return True
        if pending.is_at_finish_line:
            return waited > max(_LEAST_SECONDS_AT_THE_FINISH_LINE, self._took)
        # Under a backlog, committing for each firing would only make the backlog longer.
        return pending.is_urgent and waited > self._took and pending.is_caught_up()


def is_overdue(seconds: float, weight: int) -> bool:
    """Returns whether so much time has passed, or so much work has piled up, that no more should be read first."""
    return seconds >= COMMIT_SECONDS or weight >= COMMIT_WEIGHT
