"""The unit of a destination's work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import msgspec

from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.attempts import Tries
from tocsin.plugin import Firing


class Lane(Protocol):
    """One destination's effects from one partition. No method blocks."""

    @property
    def state(self) -> DestinationState: ...

    def may_send(self) -> bool:
        """Whether the partition is surely ours. It is asked just before each try."""

    def request_commit(self) -> int:
        """Asks for the state as it is now to be saved, and gives a number for `is_committed`."""

    def is_committed(self, request: int) -> bool: ...


IN_ORDER = ("all", None)
"""The place of jobs that all wait for each other."""


def place_of(firing: Firing) -> tuple[Hashable, Hashable]:
    """The `key` and the `rule` of a job for the firing."""
    return msgspec.json.encode(firing.key), (firing.stream, firing.rule)


class Job(ABC):
    """Something to send, such as an alert's start or a reminder. Its methods run on the scheduler's thread.

    Jobs of one `key` go out one at a time, and those that also have the same `rule` never change their order.
    """

    def __init__(self, lane: Lane, subject: str, priority: float, place: tuple[Hashable, Hashable] | None) -> None:
        """`subject` is what the log calls it. A job with no `place` waits for no other."""
        self.lane, self.subject, self.priority = lane, subject, priority
        self.key, self.rule = place or (object(), None)
        self.order = 0
        self.tries = Tries()
        self.not_before = 0.0
        """The monotonic time before which it must not be tried, whatever its tries say."""
        self.in_flight = False
        self.locks: Sequence[Hashable] = ()
        """The other keys whose jobs must wait while this one is in flight."""

    def admit(self) -> bool:
        """Says whether it is to be sent. If not, it has dealt with itself.

        It is called when the job has become the first of its key and rule, and again after a failed try or a
        change at the gate.
        """
        return True

    def leaves(self) -> bool:
        """Whether it belongs to another destination now. It is then admitted ahead of its turn."""
        return False

    @abstractmethod
    def begin(self) -> Callable[[], None] | None:
        """Gives the call that sends it, which runs on another thread.

        With None the job is dropped, unless it has moved `not_before` into the future.
        """

    @abstractmethod
    def finish(self, failure: str | None) -> None:
        """It has been delivered, or is set aside for that reason."""

    def failed(self) -> bool:
        """A try has failed. Says whether there is to be another."""
        return True

    def close(self) -> None:  # noqa: B027
        """It has left the queue, in whichever way."""
