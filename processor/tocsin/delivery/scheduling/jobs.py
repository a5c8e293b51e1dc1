"""Defines a job, which is the unit of a destination's work, and the delivery queue that a job belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import msgspec

from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.attempts import Tries
from tocsin.plugin import Firing

Clock = Callable[[], float]
"""Returns the time in seconds. Tests inject their own."""
Line = tuple[Hashable, Hashable]
"""The jobs of one key and one rule wait in one line, and never overtake each other."""


class DeliveryQueue(Protocol):
    """A delivery queue holds one destination's effects from one partition. The scheduler calls it, and no method
    blocks.

    `outbox/queues.py` has the one for Kafka, and `direct.py` the one for embedded runs.
    """

    @property
    def state(self) -> DestinationState: ...

    def may_send(self) -> bool:
        """Returns whether the partition is surely still this worker's. It is asked just before each try."""

    def request_commit(self) -> int:
        """Asks for the state as it is now to be saved, and returns a number for `is_committed`."""

    def is_committed(self, request: int) -> bool:
        """Returns whether the commit that `request_commit` asked for has gone through."""


class UnsavedQueue:
    """This is the base of the delivery queues that nothing outlives. They have no lease, and wait for no commit."""

    def may_send(self) -> bool:
        return True

    def request_commit(self) -> int:
        return 0

    def is_committed(self, request: int) -> bool:
        return True


IN_ORDER = ("all", None)
"""Jobs in this line all wait for each other, whatever their keys and rules."""


def line_of(firing: Firing) -> Line:
    """Returns the line in which a firing's jobs wait."""
    return msgspec.json.encode(firing.key), (firing.stream, firing.rule)


class Job(ABC):
    """A job is something to send, such as an alert's start or a reminder. Its methods run on the scheduler's thread.

    Jobs of one `key` go out one at a time, and those that also have the same `rule` never change their order.
    """

    def __init__(self, queue: DeliveryQueue, subject: str, priority: float, line: Line | None) -> None:
        """`subject` is what the log calls the job. A job with no `line` waits for no other."""
        self.queue, self.subject, self.priority = queue, subject, priority
        self.key, self.rule = line or (object(), None)
        self.least_priority: float = 0
        """An update that waits behind this job lends it its own priority."""
        self.order = 0
        self.tries = Tries()
        self.not_before = 0.0
        """The job must not be tried before this monotonic time, whatever its tries say."""
        self.in_flight = False
        self.locks: Sequence[Hashable] = ()
        """The jobs of these other keys must wait while this one is in flight."""

    def admit(self) -> bool:
        """Returns whether the job is to be sent. If not, the job has already recorded itself as held, moved or dropped.

        The scheduler calls this when the job has become the first in its line, and again after a failed try or a change
        of the delivery policy.
        """
        return True

    def leaves(self) -> bool:
        """Returns whether the job belongs to another destination now. If so, it is admitted ahead of its turn."""
        return False

    @abstractmethod
    def begin(self) -> Callable[[], None] | None:
        """Returns the call that makes one try, which may run on another thread.

        If it returns None the job is dropped, unless it has moved `not_before` into the future.
        """

    @abstractmethod
    def finish(self, failure: str | None) -> None:
        """Records that the job was delivered or, if `failure` gives a reason, set aside."""

    def note_trouble(self, reason: str) -> None:  # noqa: B027
        """Records why its first try has failed."""

    def failed(self) -> bool:
        """Notes that a try has failed, and returns whether there is to be another."""
        return True

    def close(self) -> None:  # noqa: B027
        """Releases what the job has reserved. It is called once the job is no longer pending, for whatever reason."""
