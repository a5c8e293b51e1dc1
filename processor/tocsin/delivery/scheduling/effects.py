"""The jobs that come from the outbox. Each decides, at its turn, whether it goes out, waits or is dropped."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from tocsin.delivery.policy.policy import MUTED, Revision
from tocsin.delivery.policy.revisions import end_of
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.jobs import IN_ORDER, Job, Lane, place_of
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.plugin import Firing

HELD = "alerts held back"
ENDED_UNSENT = "alerts that ended while held back"
OVER_THE_LIMIT = "over the rate limit, with no episode to wait in"


class QueuedEffect(NamedTuple):
    firing: Firing
    payload: Any
    place: int = 0
    """Among the firing's effects for this destination."""
    inherited: bool = False
    """An earlier owner of the partition may have delivered it."""
    settle: Callable[[], None] = lambda: None
    """Tells the outbox that the effect is delivered, set aside or in the state."""


class QueuedFile(NamedTuple):
    path: str
    content: Callable[[], bytes | None]
    """It is called at each try. None removes the file."""
    settle: Callable[[], None] = lambda: None


class File(Job):
    def __init__(self, context: Context, lane: Lane, file: QueuedFile) -> None:
        super().__init__(lane, file.path, 0, IN_ORDER)
        self._store, self._file = context.destinations.store, file

    def begin(self) -> Callable[[], None]:
        path, content, _ = self._file
        return lambda: self._store.put(path, content())

    def finish(self, failure: str | None) -> None:
        self.lane.state.note_outcome(self._file.path, failure)
        self._file.settle()


class EffectJob(Job):
    """A destination that is no pager gets a partition's effects strictly in order."""

    def __init__(self, context: Context, lane: Lane, name: Name, alert: Alert, settle: Callable[[], None] | None):
        """`alert` has the firing and the payload. With no `settle`, the job comes from the state."""
        firing = alert.firing
        place = place_of(firing) if context.pager else IN_ORDER
        super().__init__(lane, f"firing {firing.id} of {firing.rule}", context.priority(alert.payload), place)
        self.name, self.alert = name, alert
        self._context, self._settle = context, settle

    def admit(self) -> bool:
        if self._admit():
            self.priority = self._context.priority(self.alert.payload)
            return True
        self._leave_outbox()
        return False

    def begin(self) -> Callable[[], None] | None:
        context, alert = self._context, self.alert
        return partial(context.destinations.deliver, context.address, alert.firing, alert.payload)

    def finish(self, failure: str | None) -> None:
        """A subclass writes the state first, so that no commit has the effect as settled without that."""
        self.lane.state.note_outcome(self.alert.firing.id, failure, self.alert.firing, self.alert.payload)
        self._leave_outbox()

    def _admit(self) -> bool:
        raise NotImplementedError

    def _leave_outbox(self) -> None:
        if self._settle:
            self._settle()
        self._settle = None


class _Limited(EffectJob):
    """It counts against the rate limit, and the gate may stop or revise it."""

    def leaves(self) -> bool:
        revision = None if self._stop() else self._revision()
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

    def _stop(self) -> str | None:
        return self._context.destinations.policy.stops(self._context.address, self.alert.firing, self.name[1])

    def _revision(self) -> Revision | None:
        return self._context.destinations.policy.revise(self._context.address, self.alert.firing, self.name[1])


class Single(_Limited):
    """An effect that is not followed up: it has no episode, or its destination is no pager."""

    _has_had_room = False

    def begin(self) -> Callable[[], None] | None:
        return super().begin() if self._context.has_room(self, self.alert.payload) else None

    def _revision(self) -> Revision | None:
        revision = super()._revision()
        # A start stays as it is, or its end would not match it.
        return None if revision and revision.memos and self.alert.firing.status == "firing" else revision

    def _admit(self) -> bool:
        context, state = self._context, self.lane.state
        if self.name in state.stages["moved"]:  # Version 1 noted so that it had been passed on ahead of its turn.
            state.put(self.name, None)
            return False
        if stop := self._stop():
            state.count(stop)
            return False
        if revision := self._revision():
            self.alert = self.alert.revised(revision)
            if revision.target != context.address.target:
                state.forward(revision.target, revision.firing, revision.payload)
                return False
        firing, payload, now = self.alert.firing, self.alert.payload, context.clock()
        self._has_had_room = self._has_had_room or context.limiter.reserve(self, context.is_critical(payload), now)
        if not self._has_had_room:
            state.note_outcome(firing.id, OVER_THE_LIMIT, firing, payload)
            context.limiter.exceed(state, firing.rule, now)
        return self._has_had_room


class Start(_Limited):
    """An alert that may be held is *cleared* before it is sent, and sent only once that is committed.

    Otherwise a crash could leave a delivered alert saved as held, and its end would be dropped.
    """

    _is_new = False
    """Whether it came from the outbox, and so has never been counted as held."""

    def clear(self) -> None:
        state = self.lane.state
        state.put(self.name, replace(self.alert, stage="cleared"))
        state.set_busy(True)
        self._leave_outbox()
        self.not_before, self._context.uncommitted[self] = math.inf, self.lane.request_commit()

    def begin(self) -> Callable[[], None] | None:
        """A failed try or a rebalance may have cost it its room. It is then held again, and so holds up nothing."""
        context = self._context
        if context.limiter.reserve(self, context.is_critical(self.alert.payload), context.clock()):
            return super().begin()
        self._hold()
        return None

    def failed(self) -> bool:
        self.alert = replace(self.alert, maybe_sent=self.alert.maybe_sent or self.tries.may_have_arrived)
        return super().failed()

    def finish(self, failure: str | None) -> None:
        # One that was set aside is open too: someone may send it again from the failed list.
        context, sent = self._context, replace(self.alert, stage="sent", since=self._context.clock())
        context.put(self.lane, self.name, sent)
        context.next_reminder = min(context.next_reminder, context.reminder_time(sent))
        super().finish(failure)

    def _admit(self) -> bool:
        context, state, limiter = self._context, self.lane.state, self._context.limiter
        known, in_outbox = state.get(self.name), self._settle is not None
        if (known and known.stage) != (None if in_outbox else "cleared"):
            return False  # It is a repeat after a crash, or has ended since it was cleared.
        if (alert := pass_policy(context, self.lane, self.name, self.alert)) is None:
            return False
        self.alert = alert
        if not in_outbox or not limiter.limit:
            return True
        self._is_new, critical = True, context.is_critical(alert.payload)
        if not limiter.crowded & {critical, True} and limiter.reserve(self, critical, context.clock()):
            self.clear()
            return True
        self._hold()
        return False

    def _hold(self) -> None:
        context, state = self._context, self.lane.state
        context.limiter.crowded.add(context.is_critical(self.alert.payload))
        state.put(self.name, replace(self.alert, stage="held"))
        if self._is_new:
            state.count(HELD)
            context.limiter.exceed(state, self.alert.firing.rule, context.clock())


def pass_policy(context: Context, lane: Lane, name: Name, alert: Alert) -> Alert | None:
    """Gives the alert as its rule has it now. None if it may not go out here, and so is saved as held or moved."""
    policy, asked = context.destinations.policy, (context.address, alert.firing, name[1])
    if stop := policy.stops(*asked):
        if name not in lane.state.stages["held"]:
            lane.state.put(name, replace(alert, stage="held"))
            lane.state.count(HELD if stop == MUTED else stop)
        return None
    if (revision := policy.revise(*asked)) is None:
        return alert
    if revision.target == context.address.target:
        return alert.revised(revision)
    lane.state.move(name, alert.revised(revision), revision.target)
    return None


class End(EffectJob):
    """It goes where the start went, and in the start's form. Neither the gate nor the limit stops it."""

    _is_admitted = False

    def leaves(self) -> bool:
        return self.name in self.lane.state.stages["moved"]

    def finish(self, failure: str | None) -> None:
        context = self._context
        resolved = replace(self.alert, stage="resolved", since=context.clock(), start=None)
        resends = context.pager and context.pager.refresh_seconds and context.pager.resend_end_seconds
        context.put(self.lane, self.name, resolved if resends and failure is None else None)
        super().finish(failure)

    def _admit(self) -> bool:
        if self._settle is None:
            return self.name in self.lane.state.stages["ending"]
        if not self._is_admitted:
            known = self.lane.state.get(self.name)
            self._is_admitted = known is None or self._follow(known)
        return self._is_admitted

    def _follow(self, known: Alert) -> bool:
        """Says whether the end of this alert is to be sent here and now."""
        context, state, as_fired = self._context, self.lane.state, self.alert
        if known.stage in ("ending", "resolved"):
            return False
        firing, payload = end_of(
            known, context.destinations.catalog, context.address, as_fired.firing, as_fired.payload
        )
        if known.moved_to is None:
            self.alert = replace(as_fired, firing=firing, payload=payload)
        else:
            state.move_end(self.name, firing, payload)
        if known.stage != "sent" and not known.maybe_sent:
            state.put(self.name, None)
            if known.stage != "moved":
                state.count(ENDED_UNSENT)
            return False
        if (pager := context.pager) is None:
            return True
        if known.stage == "sent":
            began = known.since - known.reminders * (pager.repeat_seconds(known.payload) or 0)
        else:
            began = context.clock()  # A start that is in doubt may have arrived just now.
        # A receiver that needs refreshing knows an alert by its content, so it may have both forms.
        if known.maybe_sent and pager.refresh_seconds and self.alert.payload != as_fired.payload:
            context.put(self.lane, (self.name[0], -1 - self.name[1]), replace(as_fired, since=began))
            state.set_busy(True)
        if not pager.hold_end_seconds or context.clock() >= began + pager.hold_end_seconds:
            return True
        start = (known.firing, known.payload) if known.stage == "sent" else None
        context.put(self.lane, self.name, replace(self.alert, since=began, start=start))
        return False
