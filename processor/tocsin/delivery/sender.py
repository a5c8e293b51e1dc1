"""The tries at one destination."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from tocsin.delivery.attempts import Backoff
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.state import Alert, DestinationState, Name
from tocsin.engine.outputs import Address
from tocsin.files.store import Store
from tocsin.plugin import Firing

_SECONDS_BETWEEN_DOUBTS = 0.25


class Lane(Protocol):
    """One destination's effects from one partition. Both waits may raise Abandoned."""

    @property
    def state(self) -> DestinationState: ...

    def await_turn(self, not_before: float) -> None:
        """Until we may deliver, but not before the given monotonic time."""

    def await_commit(self) -> None:
        """Until the state as it is now would outlive a crash."""


def store_file(lane: Lane, store: Store, path: str, content: bytes | None) -> None:
    """Files need no scheduler: nothing holds them back."""
    tries = Backoff(STORE)
    while True:
        lane.await_turn(tries.not_before)
        if tries.attempt(path, partial(store.put, path, content)):
            lane.state.note_outcome(path, tries.failure)
            return


class Sender:
    def __init__(self, address: Address, destinations: Destinations, meanwhile: Callable[[], None] | None) -> None:
        self._meanwhile = meanwhile
        self._address = address
        self._destinations = destinations
        self._gate = destinations.gate
        self._backoff = Backoff(address)

    def send(self, lane: Lane, firing: Firing, payload: Any, place: int, tries: Backoff) -> bool:
        """Anything but an end. False once the gate no longer wants it as it is."""
        gate, asked = self._gate, (self._address, firing, place)

        def wanted() -> bool:
            gate.look()
            return not gate.stops(*asked) and not gate.revise(*asked)

        for name, end in list(lane.state.stages["ending"].items()):
            if (end.firing.rule, end.firing.key) == (firing.rule, firing.key):
                if not self._insist(lane, end.firing, end.payload, Backoff(self._address), wanted):
                    return False
                lane.state.put(name, None)
        return self._insist(lane, firing, payload, tries, wanted)

    def send_end(self, lane: Lane, name: Name, firing: Firing, payload: Any) -> None:
        """Closes the alert. At a destination that its rule has left, the end steps out of the queue.

        That one may be dead for good, and what is behind the end has to get to the rule's new destination.
        """

        def in_turn() -> bool:
            self._gate.look()
            return not self._gate.has_left(self._address, firing)

        sent = self._insist(lane, firing, payload, Backoff(self._address), in_turn)
        lane.state.put(name, None if sent else Alert(firing, payload, "ending", time.time()))

    def send_late_ends(self, lane: Lane) -> None:
        for name, end in list(lane.state.stages["ending"].items()):
            tries, deliver = self._backoff, partial(self._destinations.deliver, self._address, end.firing, end.payload)
            if not self.try_once(lane, _subject(end.firing), deliver):
                return
            lane.state.note_outcome(end.firing.id, tries.failure, end.firing, end.payload)
            lane.state.put(name, None)

    def try_once(self, lane: Lane, subject: str, send: Callable[[], None]) -> bool:
        """For what may be out of date by the next try. False leaves it to a later round."""
        if time.monotonic() < self._backoff.not_before:
            return False
        lane.await_turn(0.0)
        if done := self._backoff.attempt(subject, send):
            self._backoff = Backoff(self._address)
        return done

    def _insist(self, lane: Lane, firing: Firing, payload: Any, tries: Backoff, wanted: Callable[[], bool]) -> bool:
        deliver = partial(self._destinations.deliver, self._address, firing, payload)
        while True:
            due = max(tries.not_before, self._backoff.not_before)
            # A stored rule may get another destination, which shouldn't wait for this one's next try.
            wake = min(due, time.monotonic() + _SECONDS_BETWEEN_DOUBTS) if self._meanwhile else due
            lane.await_turn(wake)
            if not wanted():
                return False
            if self._meanwhile and wake < due:
                self._meanwhile()
            elif tries.attempt(_subject(firing), deliver):
                lane.state.note_outcome(firing.id, tries.failure, firing, payload)
                return True


def _subject(firing: Firing) -> str:
    return f"firing {firing.id} of {firing.rule}"
