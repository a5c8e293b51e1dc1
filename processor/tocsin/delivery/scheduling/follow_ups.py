"""The jobs that come from a pager's state: held alerts, held ends, reminders, refreshes and summaries."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.effects import End, Start, pass_policy
from tocsin.delivery.scheduling.jobs import Job, Lane, place_of
from tocsin.delivery.scheduling.state import Alert, DestinationState, Name, Stage
from tocsin.plugin import Firing, Pager

REMINDERS = "reminders"

_AT_ONCE = 200


class FollowUps:
    """The scheduler calls it, and gives it `add`, which puts a job in the queue."""

    def __init__(self, context: Context, pager: Pager, add: Callable[[Job], None]) -> None:
        self.context, self.pager, self.add = context, pager, add
        self.reminding: set[Name] = set()
        self.refreshing: set[Name] = set()
        """The alerts that have such a job in the queue."""
        self._lanes: Sequence[Lane] = ()
        self._next_refresh = 0.0
        self._summary: Job | None = None

    def own(self, lanes: Sequence[Lane]) -> None:
        """Takes up what a new lane's last owner had begun. That comes before any effect of its outbox."""
        context, new = self.context, [lane for lane in lanes if lane not in self._lanes]
        self._lanes, self._next_refresh = lanes, 0.0
        kept = {id(lane) for lane in lanes if lane not in new}
        context.ended = {identity: name for identity, name in context.ended.items() if identity[0] in kept}
        for lane in new:
            stages = lane.state.stages
            for name, alert in [*stages["resolved"].items(), *stages["ending"].items()]:
                context.ended[id(lane), self.pager.identity(alert.firing, alert.payload)] = name
            self._send_ends(lane)
            for name, alert in sorted(stages["cleared"].items(), key=lambda item: self._rank(item[1])):
                self._clear(lane, name, replace(alert, maybe_sent=True))

    def reconsider(self) -> None:
        """The gate may have changed its mind about the alerts that are held, and about reminders."""
        context = self.context
        context.next_reminder = 0.0
        for lane in self._lanes:
            for name, alert in list(lane.state.stages["held"].items()):
                if passed := pass_policy(context, lane, name, alert):
                    context.limiter.crowded.add(context.is_critical(passed.payload))
                    if passed is not alert:
                        lane.state.put(name, passed)

    def tend(self, may_remind: bool, last_chance: bool) -> None:
        """Queues what is due. With `last_chance`, a summary doesn't wait for its time."""
        context, limiter = self.context, self.context.limiter
        for critical in sorted(limiter.crowded, reverse=True):
            self._release(critical)
        if self._summary is None or self._summary not in context.queue:
            is_owed = any(limiter.overflow().values()) if last_chance else limiter.summary_is_due(context.clock())
            if is_owed:
                self._summary = _Summary(self, self._lanes[0])
                self.add(self._summary)
        if may_remind and context.clock() >= context.next_reminder:
            self._remind()
        self._refresh()
        owing = limiter.owes_summary(context.clock()) or any(map(self._room, limiter.crowded))
        for lane in self._lanes:
            lane.state.set_busy(self._send_ends(lane) or owing or bool(lane.state.stages["cleared"]))

    def is_stopped(self, name: Name, alert: Alert) -> bool:
        return self.context.destinations.policy.stops(self.context.address, alert.firing, name[1]) is not None

    def has_news(self, alert: Alert) -> bool:
        """Whether a notice of the alert's rule and key waits, so that what the state says may be out of date."""
        return bool(self.context.queue.jobs_of(*place_of(alert.firing)))

    def _release(self, critical: bool) -> None:
        if not (room := self._room(critical)):
            return
        held = (item for item in self._passing("held") if self.context.is_critical(item[2].payload) == critical)
        first = heapq.nsmallest(room + 1, held, key=lambda item: self._rank(item[2]))
        if len(first) <= room:
            self.context.limiter.crowded.discard(critical)
        for lane, name, alert in first[:room]:
            self._clear(lane, name, alert)

    def _clear(self, lane: Lane, name: Name, alert: Alert) -> None:
        context, job = self.context, Start(self.context, lane, name, alert, None)
        context.limiter.reserve(job, context.is_critical(alert.payload), context.clock())
        job.clear()
        self.add(job)

    def _send_ends(self, lane: Lane) -> bool:
        """Queues the held ends whose time has come, and says whether there are any."""
        sent_before = self.context.clock() - self.pager.hold_end_seconds
        due = [(name, end) for name, end in lane.state.stages["ending"].items() if end.since <= sent_before]
        for name, end in due:
            if not self.has_news(end):
                self.add(End(self.context, lane, name, end, None))
        return bool(due)

    def _remind(self) -> None:
        context, now = self.context, self.context.clock()
        crowded = context.limiter.crowded
        if True in crowded or not self._room(True):
            return
        waiting = [item for item in self._passing("sent") if item[1] not in self.reminding]
        context.next_reminder = min((context.reminder_time(alert) for *_, alert in waiting), default=math.inf)
        due = (
            (lane, name, alert)
            for lane, name, alert in waiting
            if context.reminder_time(alert) <= now and not self.has_news(alert)
            if context.is_critical(alert.payload) or not crowded
        )
        for lane, name, alert in heapq.nsmallest(_AT_ONCE, due, key=lambda item: self._rank(item[2])):
            job = _Reminder(self, lane, name, alert)
            if context.limiter.reserve(job, context.is_critical(alert.payload), now):
                self.reminding.add(name)
                self.add(job)

    def _refresh(self) -> None:
        """Muted alerts too, or the receiver would take them for resolved."""
        now = self.context.clock()
        if self.pager.refresh_seconds is None or now < self._next_refresh:
            return
        self._next_refresh = now + self.pager.refresh_seconds
        for lane in self._lanes:
            stages = lane.state.stages
            names = [n for n in (*stages["sent"], *stages["ending"], *stages["resolved"]) if n not in self.refreshing]
            for start in range(0, len(names), _AT_ONCE):
                self.add(_Refresh(self, lane, names[start : start + _AT_ONCE]))

    def _passing(self, stage: Stage) -> Iterator[tuple[Lane, Name, Alert]]:
        for lane in self._lanes:
            yield from ((lane, n, a) for n, a in lane.state.stages[stage].items() if not self.is_stopped(n, a))

    def _room(self, critical: bool) -> int:
        return min(_AT_ONCE, self.context.limiter.left(critical, self.context.clock()))

    def _rank(self, alert: Alert) -> tuple[int, float]:
        return -self.pager.urgency(alert.payload), alert.since


class _Reminder(Job):
    """One that is set aside is skipped, and the next comes at its time."""

    def __init__(self, owner: FollowUps, lane: Lane, name: Name, alert: Alert) -> None:
        after_first_notices = owner.context.priority(alert.payload) - 0.5
        super().__init__(lane, f"a reminder of firing {alert.firing.id}", after_first_notices, None)
        self.locks = [place_of(alert.firing)[0]]
        self._owner, self._context, self._name, self._alert = owner, owner.context, name, alert

    def admit(self) -> bool:
        return self._name in self.lane.state.stages["sent"] and not self._owner.is_stopped(self._name, self._alert)

    def begin(self) -> Callable[[], None] | None:
        alert = self._alert
        if not self.admit() or self._owner.has_news(alert) or not self._context.has_room(self, alert.payload):
            return None
        return partial(self._owner.pager.remind, alert.firing, alert.payload, alert.reminders + 1)

    def finish(self, failure: str | None) -> None:
        context, alert, state = self._context, self._alert, self.lane.state
        context.limiter.spend(context.is_critical(alert.payload), context.clock())
        if self._name in state.stages["sent"]:
            self._alert = replace(alert, since=context.clock(), reminders=alert.reminders + 1)
            state.put(self._name, self._alert)
        if failure is None:
            state.count(REMINDERS)

    def failed(self) -> bool:
        self._context.limiter.release(self)
        return True

    def close(self) -> None:
        self._owner.reminding.discard(self._name)
        self._context.limiter.release(self)
        self._context.next_reminder = min(self._context.next_reminder, self._context.reminder_time(self._alert))


class _Refresh(Job):
    """Sends some alerts again, as the state has them at the time of each try."""

    def __init__(self, owner: FollowUps, lane: Lane, names: list[Name]) -> None:
        priorities = (owner.context.priority(alert.payload) for alert in filter(None, map(lane.state.get, names)))
        super().__init__(lane, "a refresh", max(priorities, default=0), None)
        self._owner, self._names = owner, names
        self._sent: dict[Name, Alert] = {}
        owner.refreshing.update(names)

    def begin(self) -> Callable[[], None] | None:
        known = ((name, self.lane.state.get(name)) for name in self._names)
        self._sent = {n: a for n, a in known if a and _as_shown(a) and not self._owner.has_news(a)}
        self.locks = [place_of(alert.firing)[0] for alert in self._sent.values()]
        shown = list(filter(None, map(_as_shown, self._sent.values())))
        return partial(self._owner.pager.refresh, shown) if shown else None

    def finish(self, failure: str | None) -> None:
        if failure is not None and self._split():
            return
        context = self._owner.context
        over = context.clock() - self._owner.pager.resend_end_seconds
        for name, alert in self._sent.items():
            if alert.stage == "resolved" and alert.since <= over:
                context.put(self.lane, name, None)

    def failed(self) -> bool:
        return not (self.tries.suspect and self._split())

    def close(self) -> None:
        self._owner.refreshing.difference_update(self._names)

    def _split(self) -> bool:
        """One alert that is refused must not let the others lapse, so each half is tried by itself."""
        if not (middle := len(self._names) // 2):
            return False
        names, self._names = self._names, []
        for half in (names[:middle], names[middle:]):
            self._owner.add(_Refresh(self._owner, self.lane, half))
        return True


def _as_shown(alert: Alert) -> tuple[Firing, Any] | None:
    """The firing and the payload that the receiver should have now. While an end is held, that is its start."""
    return (alert.firing, alert.payload) if alert.stage in ("sent", "resolved") else alert.start


class _Summary(Job):
    def __init__(self, owner: FollowUps, lane: Lane) -> None:
        super().__init__(lane, "a summary", 0, None)
        self._owner = owner
        self._told: dict[DestinationState, Counter[str]] = {}

    def begin(self) -> Callable[[], None] | None:
        self._told = self._owner.context.limiter.overflow()
        overflow: Counter[str] = sum(self._told.values(), Counter())
        return partial(self._owner.pager.summarise, overflow) if overflow else None

    def finish(self, failure: str | None) -> None:
        self._owner.context.limiter.summarised(self._told, self._owner.context.clock())
