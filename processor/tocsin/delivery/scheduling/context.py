"""Holds what all of one destination's jobs share."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from tocsin.delivery.correlation.effects import is_of_a_group
from tocsin.delivery.policy.policy import Revision
from tocsin.delivery.policy.rate_limiter import RateLimiter
from tocsin.delivery.policy.routes import origin_of
from tocsin.delivery.scheduling.jobs import Clock, DeliveryQueue, Job
from tocsin.delivery.scheduling.pending_jobs import PendingJobs
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.delivery.sending.destinations import Destinations
from tocsin.delivery.timeline import REPLACED
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing, Pager

_SECONDS_BETWEEN_LOOKS_AT_THE_LIMIT = 1.0


@dataclass
class Context:
    """A context connects a destination's jobs to its policy, rate limit and clocks. Only the scheduler's thread uses
    it.
    """

    address: Address
    destinations: Destinations
    pager: Pager | None
    limiter: RateLimiter
    pending: PendingJobs
    clock: Clock
    monotonic: Clock
    awaiting_commit: dict[Job, int] = field(default_factory=dict)
    """These jobs wait for a commit. Each has the number that its queue's `request_commit` returned."""
    next_reminder: float = 0.0
    """No reminder is due before this time."""
    next_escalation: float = 0.0
    """No escalation is due before this time."""
    ended: dict[tuple[int, Hashable], Name] = field(default_factory=dict)
    """These alerts' ends are held or being resent. The key is their queue's id and their identity at the receiver."""
    owing: set[bool] = field(default_factory=set)
    """This has True while a critical update may be owed, and False while another may."""

    @property
    def is_route(self) -> bool:
        return self.destinations.routes.is_route(self.address)

    def priority(self, payload: Any) -> int:
        return self.destinations.priority(self.address, payload)

    def is_critical(self, payload: Any) -> bool:
        return bool(self.pager and self.pager.is_critical(payload))

    def stop_reason(self, name: Name, alert: Alert) -> str | None:
        if origin := origin_of(self.address, alert.payload):  # Its rule knows it by the route.
            route = self.address._replace(target=origin.route)
            return self.destinations.policy.stop_reason(route, alert.firing, origin.place)
        return self.destinations.policy.stop_reason(self.address, alert.firing, name[1])

    def is_acknowledged(self, alert: Alert) -> bool:
        return self.destinations.policy.is_acknowledged(alert.firing, alert.payload)

    def escalation_seconds(self, payload: Any) -> float | None:
        return self.pager.escalation_seconds(payload) if self.pager else None

    def revision(self, name: Name, alert: Alert) -> Revision | None:
        revision = self.destinations.policy.revise(self.address, alert.firing, name[1])
        if not (revision and is_of_a_group(alert.payload)):
            return revision
        # A rule words only its members' notices, so a group takes nothing from the new version but its sink.
        firing = replace(alert.firing, rule_version=revision.firing.rule_version)
        return None if revision.target == self.address.target else Revision(revision.target, firing, alert.payload, [])

    def reserve(self, job: Job, payload: Any) -> bool:
        """Reserves room for the job under the rate limit, and returns False if there is none."""
        return self.limiter.reserve(job, self.is_critical(payload), self.clock())

    def reserve_or_postpone(self, job: Job, payload: Any) -> bool:
        """Does the same as `reserve`, and postpones the job if there is no room."""
        if self.reserve(job, payload):
            return True
        job.not_before = self.monotonic() + _SECONDS_BETWEEN_LOOKS_AT_THE_LIMIT
        return False

    def reminder_time(self, alert: Alert) -> float:
        """Returns the wall-clock time of a sent alert's next reminder, which is infinite if it has none."""
        seconds = self.pager.repeat_seconds(alert.payload) if self.pager else None
        return float("inf") if seconds is None or alert.start or self.is_acknowledged(alert) else alert.since + seconds

    def end_replaced(
        self, queue: DeliveryQueue, name: Name, old: tuple[Firing, Any], new: Alert, began: float | None = None
    ) -> None:
        """Ends an alert's old form, if the receiver knows alerts by their content and takes the new one for another.

        With `began`, the end is held like any other. Without, it goes out at once, as the new form tells the news.
        """
        pager, (firing, payload) = self.pager, old
        if pager and pager.refresh_seconds and pager.identity(*old) != pager.identity(new.firing, new.payload):
            id, reason = firing.id + REPLACED, new.firing.reason or "an update has replaced it"
            end = replace(firing, id=id, status="resolved", time=max(firing.time, new.firing.time), reason=reason)
            self.put(queue, (id, name[1]), Alert(end, payload, "ending", began or 0.0, start=old))
            queue.state.set_busy(True)

    def put(self, queue: DeliveryQueue, name: Name, alert: Alert | None) -> None:
        """Saves an alert that has been sent or has ended, or forgets it.

        An earlier episode that the receiver can't tell from this one is forgotten, as its end would end this one too.
        """
        state, pager = queue.state, self.pager
        if pager and (known := state.get(name)) and known.phase in ("ending", "resolved"):
            self.ended.pop((id(queue), pager.identity(known.firing, known.payload)), None)
        state.put(name, alert)
        if pager and alert and (self.ended or alert.phase != "sent"):
            identity = id(queue), pager.identity(alert.firing, alert.payload)
            if (earlier := self.ended.pop(identity, name)) != name:
                state.put(earlier, None)
            if alert.phase != "sent":
                self.ended[identity] = name
