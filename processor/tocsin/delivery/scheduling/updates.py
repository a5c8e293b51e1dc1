"""Defines the job that sends an update of an open alert, such as a rise in its severity.

An update replaces the saved alert at once. If it can't go out yet, the alert's `start` keeps what the receiver has, and
the update is *owed* until the policy and the rate limit let it through. A later update takes an owed one's place.
"""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.effects import EffectJob, Start, apply_policy
from tocsin.delivery.scheduling.jobs import DeliveryQueue, Job
from tocsin.delivery.scheduling.routing import route
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.plugin import Firing


class Update(Start):
    """This job sends an update to a pager, or folds it into a start that has yet to go out.

    If the destination has never heard of the episode, the update opens the alert. So a rise to critical need not wait
    for its start, which may be unread behind a storm of warnings. The outbox reads the end after both.
    """

    _opens = False

    def hurry(self) -> None:
        """Gives the jobs ahead in its line its own priority, since it can't overtake them."""
        for job in reversed(self._context.pending.jobs_of(self.key, self.rule)):
            if job.least_priority >= self.priority:
                break
            job.least_priority, job.priority = self.priority, max(job.priority, self.priority)

    def leaves(self) -> bool:
        return super().leaves() if self._opens else self.name in self.queue.state.by_phase["moved"]

    def begin(self) -> Callable[[], None] | None:
        if self._opens:
            return super().begin()
        if self._context.reserve(self, self.alert.payload):
            return EffectJob.begin(self)
        if known := self.queue.state.by_phase["sent"].get(self.name):
            self._owe(known)
        self._leave_outbox()
        return None

    def finish(self, failure: str | None) -> None:
        known = None if self._opens else self.queue.state.get(self.name)
        super().finish(failure)
        if known:
            self._context.end_replaced(self.queue, self.name, known.start or (known.firing, known.payload), self.alert)

    def _admit(self) -> bool:
        context, state, update = self._context, self.queue.state, self.alert
        known, in_outbox = state.get(self.name), self._settle is not None
        if self._opens or (known is None and in_outbox):
            self._opens, self.alert = True, replace(update, firing=_as_start(update.firing))
            return super()._admit()
        if known is None or known.phase in ("ending", "resolved"):
            return False
        is_owed = known.phase == "sent" and known.start is not None
        if update.firing.update < known.firing.update + (not is_owed):
            return False  # It is a repeat after a crash, or a later update has overtaken it.
        if known.phase == "moved":
            if known.routed_to:
                route(context, self.queue, self.name, self._in_place_of(known))
            elif known.moved_to is not None:
                state.forward([known.moved_to], update.firing, update.payload)
                state.put(self.name, self._in_place_of(known))
            return False
        if known.phase != "sent":
            self._fold_into(known)
            return False
        critical = context.is_critical(update.payload)
        if not context.stop_reason(self.name, update) and not context.limiter.crowded & {critical, True}:
            return True
        self._owe(known)
        return False

    def _in_place_of(self, known: Alert) -> Alert:
        return replace(known, firing=self.alert.firing, payload=self.alert.payload, memos=())

    def _owe(self, known: Alert) -> None:
        shown = known.start or (known.firing, known.payload)
        self.queue.state.put(self.name, replace(self._in_place_of(known), start=shown))
        reason, policy = self._context.stop_reason(self.name, self.alert), self._context.destinations.policy
        why = policy.describe_stop(reason, self.alert.firing) if reason else {"why": "limited"}
        self.queue.state.note("held", self.alert.firing, **why, notice="update")
        self._context.owing.add(self._context.is_critical(self.alert.payload))

    def _fold_into(self, known: Alert) -> None:
        """Lets a start that is still waiting go out in the update's form."""
        context, alert = self._context, replace(self._in_place_of(known), firing=_as_start(self.alert.firing))
        self.queue.state.put(self.name, alert)
        if known.maybe_sent:
            context.end_replaced(self.queue, self.name, (known.firing, known.payload), alert)
        if known.phase == "held" and (passed := apply_policy(context, self.queue, self.name, alert)):
            self.queue.state.put(self.name, passed)
            context.limiter.crowded.add(context.is_critical(passed.payload))


def owed_update(context: Context, queue: DeliveryQueue, name: Name, alert: Alert) -> Job:
    """Returns the job for an owed update, with its room under the rate limit."""
    job = Update(context, queue, name, replace(alert, start=None, reminders=0), None)
    context.reserve(job, alert.payload)
    return job


def _as_start(firing: Firing) -> Firing:
    return dataclasses.replace(firing, status="firing")
