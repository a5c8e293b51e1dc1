"""Defines the jobs that come from a pager's state: held alerts, held ends, reminders, refreshes and summaries."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.effects import End, Start, apply_policy
from tocsin.delivery.scheduling.jobs import DeliveryQueue, Job, line_of
from tocsin.delivery.scheduling.routing import route
from tocsin.delivery.scheduling.state import Alert, DestinationState, Name, Phase
from tocsin.delivery.scheduling.updates import owed_update
from tocsin.plugin import Firing, Pager

REMINDERS = "reminders"

_AT_ONCE = 200


class FollowUps:
    """This goes through a pager's saved alerts, and makes a job of whatever is due.

    Only the scheduler calls it, and it never blocks. `add` is the scheduler's way to accept a job.
    """

    def __init__(self, context: Context, pager: Pager, add: Callable[[Job], None]) -> None:
        self.context, self.pager, self.add = context, pager, add
        self.reminding: set[Name] = set()
        self.refreshing: set[Name] = set()
        """These two have the alerts for which a reminder, or a refresh, is pending."""
        self._queues: Sequence[DeliveryQueue] = ()
        self._next_refresh = 0.0
        self._summary: Job | None = None

    @property
    def next_due(self) -> float:
        """Returns when `poll` may next add a job, if no effect comes and the policy stays. It may have passed."""
        context, limiter, now = self.context, self.context.limiter, self.context.clock()
        reminder = max(context.next_reminder, limiter.next_room(True, now))
        if reminder <= now:  # One that has no room may hide a critical one that is due later.
            reminder = min(limiter.next_room(False, now), now + limiter.resolution)
        due = [reminder, context.next_escalation, limiter.next_summary]
        due += [limiter.next_room(critical, now) for critical in limiter.crowded | context.owing]
        due += [] if self.pager.refresh_seconds is None else [self._next_refresh]
        for queue in self._queues:
            due += [end.since + self.pager.hold_end_seconds for end in queue.state.by_phase["ending"].values()]
        return min(due)

    def own(self, queues: Sequence[DeliveryQueue]) -> None:
        """Takes up what the last owner of a new queue had begun. That comes before any effect of its outbox."""
        context, new = self.context, [queue for queue in queues if queue not in self._queues]
        self._queues, self._next_refresh = queues, 0.0
        kept = {id(queue) for queue in queues if queue not in new}
        context.ended = {identity: name for identity, name in context.ended.items() if identity[0] in kept}
        for queue in new:
            by_phase = queue.state.by_phase
            for name, alert in [*by_phase["resolved"].items(), *by_phase["ending"].items()]:
                context.ended[id(queue), self.pager.identity(alert.firing, alert.payload)] = name
            self._add_due_ends(queue)
            if context.is_route:  # The sink of this name has become a route since these went out.
                for name, alert in [*by_phase["sent"].items(), *by_phase["committed"].items()]:
                    route(context, queue, name, alert)
            for name, alert in sorted(by_phase["committed"].items(), key=lambda item: self._rank(item[1])):
                self._commit_for_sending(queue, name, replace(alert, maybe_sent=True))

    def reconsider(self) -> None:
        """Asks the delivery policy again about the held alerts and the reminders, after it has changed."""
        self.context.next_reminder, self.context.owing = 0.0, {False, True}
        for queue in self._queues:
            for name, alert in list(queue.state.by_phase["held"].items()):
                self._reconsider(queue, name, alert)

    def _reconsider(self, queue: DeliveryQueue, name: Name, alert: Alert) -> None:
        if passed := apply_policy(self.context, queue, name, alert):
            self.context.limiter.crowded.add(self.context.is_critical(passed.payload))
            if self.context.limiter.limit:
                queue.state.note_held(name, passed, "limited")
            if passed is not alert:
                queue.state.put(name, passed)

    def _escalate(self) -> None:
        """Lets the escalations whose time has come wait for the rate limit alone, like any held alert."""
        context, now = self.context, self.context.clock()
        context.next_escalation = math.inf
        for queue in self._queues:
            for name, alert in list(queue.state.by_phase["held"].items()):
                if (due := alert.escalates_at) is not None and due <= now:
                    self._reconsider(queue, name, alert)
                elif due is not None:
                    context.next_escalation = min(context.next_escalation, due)

    def poll(self, may_remind: bool, last_chance: bool) -> None:
        """Adds the jobs that are due. With `last_chance`, a summary doesn't wait for its time."""
        context, limiter = self.context, self.context.limiter
        if context.clock() >= context.next_escalation:
            self._escalate()
        for critical in sorted(limiter.crowded, reverse=True):
            self._release(critical)
        for critical in sorted(context.owing, reverse=True):
            self._release_updates(critical)
        if self._summary is None or self._summary not in context.pending:
            is_owed = any(limiter.overflow().values()) if last_chance else limiter.summary_is_due(context.clock())
            if is_owed:
                self._summary = _Summary(self, self._queues[0])
                self.add(self._summary)
        if may_remind and context.clock() >= context.next_reminder:
            self._remind()
        self._refresh()
        owing = limiter.owes_summary(context.clock()) or any(map(self._room, limiter.crowded | context.owing))
        for queue in self._queues:
            has_ends = self._add_due_ends(queue)
            queue.state.set_busy(has_ends or owing or bool(queue.state.by_phase["committed"]))

    def has_news(self, alert: Alert) -> bool:
        """Returns whether a notice of the alert's rule and key is pending, so that the state may be out of date."""
        return bool(self.context.pending.jobs_of(*line_of(alert.firing)))

    def _release(self, critical: bool) -> None:
        """Releases as many held alerts as the rate limit has room for, the most urgent first."""
        if not (room := self._room(critical)):
            return
        held = (item for item in self._passing("held") if self.context.is_critical(item[2].payload) == critical)
        first = heapq.nsmallest(room + 1, held, key=lambda item: self._rank(item[2]))
        if len(first) <= room:
            self.context.limiter.crowded.discard(critical)
        for queue, name, alert in first[:room]:
            self._commit_for_sending(queue, name, alert)

    def _release_updates(self, critical: bool) -> None:
        """Adds the owed updates that the rate limit has room for, once the held alerts have had theirs."""
        context = self.context
        if context.limiter.crowded & {critical, True} or not (room := self._room(critical)):
            return
        passing = self._passing("sent", only_owed=True)
        owed = [item for item in passing if context.is_critical(item[2].payload) == critical]
        free = (item for item in owed if not self.has_news(item[2]))
        first = heapq.nsmallest(room, free, key=lambda item: self._rank(item[2]))
        if len(first) == len(owed):
            context.owing.discard(critical)
        for item in first:
            self.add(owed_update(context, *item))

    def _commit_for_sending(self, queue: DeliveryQueue, name: Name, alert: Alert) -> None:
        job = Start(self.context, queue, name, alert, None)
        self.context.reserve(job, alert.payload)
        job.commit_for_sending()
        self.add(job)

    def _add_due_ends(self, queue: DeliveryQueue) -> bool:
        """Adds a job for each held end whose time has come, and returns whether there are any."""
        sent_before = self.context.clock() - self.pager.hold_end_seconds
        due = [(name, end) for name, end in queue.state.by_phase["ending"].items() if end.since <= sent_before]
        for name, end in due:
            if not self.has_news(end):
                self.add(End(self.context, queue, name, end, None))
        return bool(due)

    def _remind(self) -> None:
        context, now = self.context, self.context.clock()
        crowded = context.limiter.crowded
        if True in crowded or not self._room(True):
            return
        waiting = [item for item in self._passing("sent") if item[1] not in self.reminding]
        context.next_reminder = min((context.reminder_time(alert) for *_, alert in waiting), default=math.inf)
        due = (item for item in waiting if context.reminder_time(item[2]) <= now and not self.has_news(item[2]))
        if crowded:  # Held alerts go ahead of all reminders but critical ones.
            due = (item for item in due if context.is_critical(item[2].payload))
        for queue, name, alert in heapq.nsmallest(_AT_ONCE, due, key=lambda item: self._rank(item[2])):
            job = _Reminder(self, queue, name, alert)
            if context.reserve(job, alert.payload):
                self.reminding.add(name)
                self.add(job)

    def _refresh(self) -> None:
        """Sends the open alerts again when that is due. Muted ones go too, or the receiver would take them for
        resolved.
        """
        now = self.context.clock()
        if self.pager.refresh_seconds is None or now < self._next_refresh:
            return
        self._next_refresh = now + self.pager.refresh_seconds
        for queue in self._queues:
            by_phase = queue.state.by_phase
            shown = chain(by_phase["sent"], by_phase["ending"], by_phase["resolved"])
            names = [name for name in shown if name not in self.refreshing]
            for start in range(0, len(names), _AT_ONCE):
                self.add(_Refresh(self, queue, names[start : start + _AT_ONCE]))

    def _passing(self, phase: Phase, only_owed: bool = False) -> Iterator[tuple[DeliveryQueue, Name, Alert]]:
        """Yields the alerts in a phase that the delivery policy doesn't stop."""
        now = self.context.clock()
        for queue in self._queues:
            for name, alert in queue.state.by_phase[phase].items():
                if only_owed and not alert.start:
                    continue
                if not alert.waits_to_escalate(now) and self.context.stop_reason(name, alert) is None:
                    yield queue, name, alert

    def _room(self, critical: bool) -> int:
        return min(_AT_ONCE, self.context.limiter.left(critical, self.context.clock()))

    def _rank(self, alert: Alert) -> tuple[int, float]:
        return -self.pager.urgency(alert.payload), alert.since


class _Reminder(Job):
    """This job reminds of an open alert. A reminder that is set aside is skipped, and the next comes at its time."""

    def __init__(self, owner: FollowUps, queue: DeliveryQueue, name: Name, alert: Alert) -> None:
        after_first_notices = owner.context.priority(alert.payload) - 0.5
        super().__init__(queue, f"a reminder of firing {alert.firing.id}", after_first_notices, None)
        self.locks = [line_of(alert.firing)[0]]
        self._owner, self._context, self._name, self._alert = owner, owner.context, name, alert

    def admit(self) -> bool:
        known = self.queue.state.by_phase["sent"].get(self._name)
        is_current = known is not None and known.firing.id == self._alert.firing.id and not known.start
        context, alert = self._context, self._alert
        return is_current and not context.stop_reason(self._name, alert) and not context.is_acknowledged(alert)

    def begin(self) -> Callable[[], None] | None:
        context, alert = self._context, self._alert
        if not self.admit() or self._owner.has_news(alert) or not context.reserve_or_postpone(self, alert.payload):
            return None
        return partial(self._owner.pager.remind, alert.firing, alert.payload, alert.reminders + 1)

    def finish(self, failure: str | None) -> None:
        context, alert, state = self._context, self._alert, self.queue.state
        context.limiter.spend(context.is_critical(alert.payload), context.clock())
        if (known := state.by_phase["sent"].get(self._name)) and known.firing.id == alert.firing.id:
            self._alert = replace(alert, since=context.clock(), reminders=alert.reminders + 1)
            state.put(self._name, self._alert)
        state.note_notice(alert.firing, failure, alert.reminders + 1)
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
    """This job sends some alerts again, as the state has them at the time of each try."""

    def __init__(self, owner: FollowUps, queue: DeliveryQueue, names: list[Name]) -> None:
        priorities = (owner.context.priority(alert.payload) for alert in filter(None, map(queue.state.get, names)))
        super().__init__(queue, "a refresh", max(priorities, default=0), None)
        self._owner, self._names = owner, names
        self._sent: dict[Name, Alert] = {}
        owner.refreshing.update(names)

    def begin(self) -> Callable[[], None] | None:
        known = ((name, self.queue.state.get(name)) for name in self._names)
        self._sent = {n: a for n, a in known if a and _as_shown(a) and not self._owner.has_news(a)}
        self.locks = [line_of(alert.firing)[0] for alert in self._sent.values()]
        shown = list(filter(None, map(_as_shown, self._sent.values())))
        return partial(self._owner.pager.refresh, shown) if shown else None

    def finish(self, failure: str | None) -> None:
        if failure is not None and self._split():
            return
        context = self._owner.context
        over = context.clock() - self._owner.pager.resend_end_seconds
        for name, alert in self._sent.items():
            if alert.phase == "resolved" and alert.since <= over:
                context.put(self.queue, name, None)

    def failed(self) -> bool:
        return not (self.tries.suspect and self._split())

    def close(self) -> None:
        self._owner.refreshing.difference_update(self._names)

    def _split(self) -> bool:
        """Replaces the job with two halves, so that one refused alert can't make the others lapse. Returns whether it
        did.
        """
        if not (middle := len(self._names) // 2):
            return False
        names, self._names = self._names, []
        for half in (names[:middle], names[middle:]):
            self._owner.add(_Refresh(self._owner, self.queue, half))
        return True


def _as_shown(alert: Alert) -> tuple[Firing, Any] | None:
    """Returns the firing and the payload that the receiver should have now. While an end is held, that is its start."""
    return alert.start or ((alert.firing, alert.payload) if alert.phase in ("sent", "resolved") else None)


class _Summary(Job):
    """This job tells the pager how many alerts went over its rate limit."""

    def __init__(self, owner: FollowUps, queue: DeliveryQueue) -> None:
        super().__init__(queue, "a summary", 0, None)
        self._owner = owner
        self._told: dict[DestinationState, Counter[str]] = {}

    def begin(self) -> Callable[[], None] | None:
        self._told = self._owner.context.limiter.overflow()
        overflow: Counter[str] = sum(self._told.values(), Counter())
        return partial(self._owner.pager.summarise, overflow) if overflow else None

    def finish(self, failure: str | None) -> None:
        self._owner.context.limiter.summarised(self._told, self._owner.context.clock())
