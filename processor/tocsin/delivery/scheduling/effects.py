"""Defines the jobs that come from the outbox. Each decides, at its turn, whether it goes out, is held or is dropped."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from tocsin.delivery.policy.policy import MUTED, Revision
from tocsin.delivery.policy.revisions import end_of
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.escalations import hold_escalation
from tocsin.delivery.scheduling.jobs import IN_ORDER, DeliveryQueue, Job, line_of
from tocsin.delivery.scheduling.routing import pass_on, route
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.delivery.timeline import notice_of
from tocsin.engine.outputs import Address, Fired
from tocsin.plugin import Firing

HELD = "alerts held back"
ENDED_UNSENT = "alerts that ended while held back"
OVER_THE_LIMIT = "over the rate limit, with no episode to wait in"

Settle = Callable[[], None]


class QueuedEffect(NamedTuple):
    """A delivery queue hands one of these to the scheduler for each effect that it has read."""

    firing: Firing
    payload: Any
    place: int = 0
    """This is the effect's index among the firing's effects for this destination."""
    inherited: bool = False
    """An earlier owner of the partition may have delivered it."""
    settle: Callable[[], None] = lambda: None
    """Tells the outbox that the effect is delivered, set aside or saved in the state, and need not be read again."""


def queued_effects(fired: Fired) -> Iterator[tuple[Address, QueuedEffect]]:
    """Yields a firing's effects with their addresses, for a caller that has no outbox."""
    for n, (address, payload) in enumerate(fired.effects):
        place = sum(earlier == address for earlier, _ in fired.effects[:n])
        yield address, QueuedEffect(fired.firing, payload, place)


class QueuedFile(NamedTuple):
    """The dump store's delivery queue hands one of these to the scheduler for each file to write or remove."""

    path: str
    content: Callable[[], bytes | None]
    """Returns the file's bytes, or None to remove the file. It is called at each try."""
    settle: Callable[[], None] = lambda: None


class File(Job):
    """This job writes or removes one file in the dump store."""

    def __init__(self, context: Context, queue: DeliveryQueue, file: QueuedFile) -> None:
        super().__init__(queue, file.path, 0, IN_ORDER)
        self._store, self._file = context.destinations.store, file

    def begin(self) -> Callable[[], None]:
        path, content, _ = self._file
        return lambda: self._store.put(path, content())

    def finish(self, failure: str | None) -> None:
        self.queue.state.note_outcome(self._file.path, failure)
        self._file.settle()


class EffectJob(Job):
    """This job delivers one effect of a firing. A destination that is no pager gets its effects strictly in order."""

    def __init__(self, context: Context, queue: DeliveryQueue, name: Name, alert: Alert, settle: Settle | None) -> None:
        """`alert` has the firing and the payload. `settle` is None for a job that comes from the state."""
        firing = alert.firing
        line = line_of(firing) if context.pager else IN_ORDER
        super().__init__(queue, f"firing {firing.id} of {firing.rule}", context.priority(alert.payload), line)
        self.name, self.alert = name, alert
        self._context, self._settle = context, settle

    def admit(self) -> bool:
        if self._admit():
            self.priority = max(self._context.priority(self.alert.payload), self.least_priority)
            return True
        self._leave_outbox()
        return False

    def begin(self) -> Callable[[], None] | None:
        return partial(self._context.destinations.deliver, self._context.address, self.alert.firing, self.alert.payload)

    def finish(self, failure: str | None) -> None:
        """Settles the effect. A subclass writes the state first, so that no commit has it as settled without that."""
        self.queue.state.note_outcome(self.alert.firing.id, failure, self.alert.firing, self.alert.payload)
        self._leave_outbox()

    def note_trouble(self, reason: str) -> None:
        self.queue.state.note("retrying", self.alert.firing, **notice_of(self.alert.firing, error=reason))

    @abstractmethod
    def _admit(self) -> bool:
        """Returns whether the effect is to be sent. If not, it has written to the state what became of it."""

    def _leave_outbox(self) -> None:
        if self._settle:
            self._settle()
        self._settle = None


class _Limited(EffectJob):
    """This job counts against the rate limit, and the delivery policy may stop or revise it."""

    def leaves(self) -> bool:
        revision = None if self._context.stop_reason(self.name, self.alert) else self._revision()
        return revision is not None and revision.target != self._context.address.target

    def finish(self, failure: str | None) -> None:
        context = self._context
        context.limiter.spend(context.is_critical(self.alert.payload), context.clock())
        super().finish(failure)

    def failed(self) -> bool:
        if self.tries.suspect:  # A notice that is refused must not keep the others out.
            self._context.limiter.release(self)
        return True

    def close(self) -> None:
        self._context.limiter.release(self)

    def _revision(self) -> Revision | None:
        return self._context.revision(self.name, self.alert)


class OneOff(_Limited):
    """This job sends an effect that is not followed up, because it has no episode or its destination is no pager."""

    _has_had_room = False

    def begin(self) -> Callable[[], None] | None:
        return super().begin() if self._context.reserve_or_postpone(self, self.alert.payload) else None

    def _revision(self) -> Revision | None:
        revision = super()._revision()
        # A start stays as it is, or its end would not match it.
        return None if revision and revision.memos and self.alert.firing.status == "firing" else revision

    def _admit(self) -> bool:
        context, state = self._context, self.queue.state
        if self.name in state.by_phase["moved"]:  # Version 1 recorded this when it moved an effect ahead of its turn.
            state.put(self.name, None)
            return False
        if reason := context.stop_reason(self.name, self.alert):
            state.count(reason)
            return False
        if revision := self._revision():
            self.alert = self.alert.revised(revision)
            if revision.target != context.address.target:
                state.forward([revision.target], revision.firing, revision.payload)
                return False
        if context.is_route:
            pass_on(context, self.queue, self.name, self.alert)
            return False
        firing, payload = self.alert.firing, self.alert.payload
        self._has_had_room = self._has_had_room or context.reserve(self, payload)
        if not self._has_had_room:
            state.note_outcome(firing.id, OVER_THE_LIMIT, firing, payload)
            context.limiter.exceed(state, firing.rule, context.clock())
        return self._has_had_room


class Start(_Limited):
    """This job sends the start of an alert to a pager.

    An alert that might be held is first *committed for sending*, and is sent only once that commit has gone through.
    Otherwise a crash could leave a delivered alert saved as held, and its end would be dropped.
    """

    _is_new = False
    """This is true if the alert came from the outbox, and so has never been counted as held."""

    def commit_for_sending(self) -> None:
        """Saves the alert as committed for sending, and keeps the job from being tried until Kafka has that."""
        self.queue.state.put(self.name, replace(self.alert, phase="committed"))
        self.queue.state.set_busy(True)
        self._leave_outbox()
        self.not_before = math.inf
        self._context.awaiting_commit[self] = self.queue.request_commit()

    def begin(self) -> Callable[[], None] | None:
        """Holds the alert again if a failed try or a rebalance has cost it its room, so that it blocks no other."""
        if self._context.reserve(self, self.alert.payload):
            return super().begin()
        self._hold()
        return None

    def failed(self) -> bool:
        self.alert = replace(self.alert, maybe_sent=self.alert.maybe_sent or self.tries.may_have_arrived)
        return super().failed()

    def finish(self, failure: str | None) -> None:
        # One that was set aside is open too: someone may send it again from the failed list.
        context, sent = self._context, replace(self.alert, phase="sent", since=self._context.clock())
        context.put(self.queue, self.name, sent)
        context.next_reminder = min(context.next_reminder, context.reminder_time(sent))
        super().finish(failure)

    def _admit(self) -> bool:
        context, limiter = self._context, self._context.limiter
        known, in_outbox = self.queue.state.get(self.name), self._settle is not None
        if (known and known.phase) != (None if in_outbox else "committed"):
            return False  # The effect is a repeat after a crash, or the alert has ended since it was committed.
        if known and known.firing.update > self.alert.firing.update:
            self.alert = replace(self.alert, firing=known.firing, payload=known.payload, memos=known.memos)
        if (alert := apply_policy(context, self.queue, self.name, self.alert)) is None:
            return False
        self.alert = alert
        if not in_outbox or not limiter.limit:
            return True
        self._is_new = True
        others_go_first = limiter.crowded & {context.is_critical(alert.payload), True}
        if not others_go_first and context.reserve(self, alert.payload):
            self.commit_for_sending()
            return True
        self._hold()
        return False

    def _hold(self) -> None:
        context, state = self._context, self.queue.state
        context.limiter.crowded.add(context.is_critical(self.alert.payload))
        state.put(self.name, replace(self.alert, phase="held"))
        state.note_held(self.name, self.alert, "limited")
        if self._is_new:
            state.count(HELD)
            context.limiter.exceed(state, self.alert.firing.rule, context.clock())


def apply_policy(context: Context, queue: DeliveryQueue, name: Name, alert: Alert) -> Alert | None:
    """Applies the delivery policy to an alert, and returns the alert as its rule has it now.

    Returns None if the alert may not go out here. It has then been saved as held or moved.
    """
    if reason := context.stop_reason(name, alert):
        queue.state.note_held(name, alert, **context.destinations.policy.describe_stop(reason, alert.firing))
        hold_escalation(context, queue, name, alert, is_stopped=True)
        if name not in queue.state.by_phase["held"]:
            queue.state.put(name, replace(alert, phase="held"))
            queue.state.count(HELD if reason == MUTED else reason)
        return None
    if revision := context.revision(name, alert):
        alert = alert.revised(revision)
        if revision.target != context.address.target:
            queue.state.move(name, alert, revision.target)
            return None
    if hold_escalation(context, queue, name, alert):
        return None
    if context.is_route:
        route(context, queue, name, alert)
        return None
    return alert


class End(EffectJob):
    """This job sends the end of an alert. It goes where the start went, and in the start's form.

    Neither the delivery policy nor the rate limit stops an end.
    """

    _is_admitted = False

    def leaves(self) -> bool:
        return self.name in self.queue.state.by_phase["moved"]

    def finish(self, failure: str | None) -> None:
        context = self._context
        resolved = replace(self.alert, phase="resolved", since=context.clock(), start=None)
        resends = context.pager and context.pager.refresh_seconds and context.pager.resend_end_seconds
        context.put(self.queue, self.name, resolved if resends and failure is None else None)
        super().finish(failure)

    def _admit(self) -> bool:
        if (is_due := self._is_due()) and self._context.is_route:  # Where its start went, if anywhere, is not known.
            pass_on(self._context, self.queue, self.name, self.alert)
            return False
        return is_due

    def _is_due(self) -> bool:
        if self._settle is None:
            return self.name in self.queue.state.by_phase["ending"]
        if not self._is_admitted:
            known = self.queue.state.get(self.name)
            self._is_admitted = known is None or self._follow(known)
        return self._is_admitted

    def _follow(self, known: Alert) -> bool:
        """Makes the end match what became of its start, `known`, and returns whether it is to be sent here and now."""
        context, state, as_fired = self._context, self.queue.state, self.alert
        if known.phase in ("ending", "resolved"):
            return False
        firing, payload = end_of(known, context.destinations.catalog, context.address, as_fired)
        if known.routed_to:
            pass_on(context, self.queue, self.name, replace(as_fired, firing=firing, payload=payload), known.routed_to)
            return False
        if known.moved_to is None:
            self.alert = replace(as_fired, firing=firing, payload=payload)
        else:
            state.move_end(self.name, firing, payload)
        if known.phase != "sent" and not known.maybe_sent:
            state.put(self.name, None)
            if known.phase != "moved" and not known.waits_to_escalate(context.clock()):
                state.count(ENDED_UNSENT)
            return False
        if (pager := context.pager) is None:
            return True
        if known.phase == "sent":
            began = known.since - known.reminders * (pager.repeat_seconds(known.payload) or 0)
        else:
            began = context.clock()  # A start that is in doubt may have arrived just now.
        # A receiver that needs refreshing knows an alert by its content, so it may have both forms.
        if known.maybe_sent and pager.refresh_seconds and self.alert.payload != as_fired.payload:
            context.put(self.queue, (self.name[0], -1 - self.name[1]), replace(as_fired, since=began))
            state.set_busy(True)
        shown = known.start or (known.firing, known.payload)
        context.end_replaced(self.queue, self.name, shown, self.alert, began)
        if not pager.hold_end_seconds or context.clock() >= began + pager.hold_end_seconds:
            return True
        start = (known.firing, known.payload) if known.phase == "sent" and not known.start else None
        context.put(self.queue, self.name, replace(self.alert, since=began, start=start))
        return False
