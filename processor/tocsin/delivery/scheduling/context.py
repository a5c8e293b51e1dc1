"""What all of one destination's jobs share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from tocsin.delivery.policy.rate_limiter import RateLimiter
from tocsin.delivery.scheduling.jobs import Job, Lane
from tocsin.delivery.scheduling.send_queue import SendQueue
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.plugin import Pager

_SECONDS_BETWEEN_LOOKS_AT_THE_LIMIT = 1.0


@dataclass
class Context:
    address: Address
    destinations: Destinations
    pager: Pager | None
    limiter: RateLimiter
    queue: SendQueue
    clock: Callable[[], float]
    monotonic: Callable[[], float]
    uncommitted: dict[Job, int] = field(default_factory=dict)
    """The jobs that wait for a commit, each with its lane's number for that."""
    next_reminder: float = 0.0
    """No reminder is due before this time."""
    ended: dict[tuple[int, Hashable], Name] = field(default_factory=dict)
    """The alerts whose end is held or is being resent, by their lane and what the receiver knows them by."""

    def priority(self, payload: Any) -> int:
        return self.destinations.priority(self.address, payload)

    def is_critical(self, payload: Any) -> bool:
        return bool(self.pager and self.pager.is_critical(payload))

    def has_room(self, job: Job, payload: Any) -> bool:
        """Whether the rate limit lets the job be tried now. If not, the job is put off."""
        if self.limiter.reserve(job, self.is_critical(payload), self.clock()):
            return True
        job.not_before = self.monotonic() + _SECONDS_BETWEEN_LOOKS_AT_THE_LIMIT
        return False

    def reminder_time(self, alert: Alert) -> float:
        seconds = self.pager.repeat_seconds(alert.payload) if self.pager else None
        return float("inf") if seconds is None else alert.since + seconds

    def put(self, lane: Lane, name: Name, alert: Alert | None) -> None:
        """Saves an alert that has been sent or has ended, or forgets it.

        An earlier episode that the receiver can't tell from this one is forgotten, as its end would end this one too.
        """
        state, pager = lane.state, self.pager
        if pager and (known := state.get(name)) and known.stage in ("ending", "resolved"):
            self.ended.pop((id(lane), pager.identity(known.firing, known.payload)), None)
        state.put(name, alert)
        if pager and alert and (self.ended or alert.stage != "sent"):
            identity = id(lane), pager.identity(alert.firing, alert.payload)
            if (earlier := self.ended.pop(identity, name)) != name:
                state.put(earlier, None)
            if alert.stage != "sent":
                self.ended[identity] = name
