"""Decides what one destination is sent, and when: effects, held alerts, reminders, refreshes and summaries."""

import heapq
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tocsin.delivery.attempts import Abandoned, Backoff
from tocsin.delivery.destinations import Destinations
from tocsin.delivery.gate import MUTED
from tocsin.delivery.rate_limiter import RateLimiter
from tocsin.delivery.revisions import end_of
from tocsin.delivery.sender import Lane, Sender
from tocsin.delivery.state import Alert, Name, Stage
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing, Pager

HELD = "alerts held back"
ENDED_UNSENT = "alerts that ended while held back"
REMINDERS = "reminders"
OVER_THE_LIMIT = "over the rate limit, with no episode to wait in"

_AT_ONCE = 200
_SECONDS_BETWEEN_ROUNDS = 0.25
_SECONDS_BETWEEN_LOOKS = 1.0
"""At the gate, for the sake of open alerts alone. Whatever is sent gets a fresh look."""


class QueuedEffect(NamedTuple):
    firing: Firing
    payload: Any
    place: int = 0
    """Among the firing's effects for this destination."""
    inherited: bool = False
    """An earlier owner of the partition may have delivered it."""


class Scheduler:
    """An alert that may be held is *cleared* before it is sent, and sent only once that is committed.

    Otherwise a crash could leave a delivered alert saved as held, and its end would be dropped.
    """

    def __init__(
        self,
        address: Address,
        destinations: Destinations,
        clock: Callable[[], float] = time.time,
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """`meanwhile` is called now and then while the destination keeps an effect waiting."""
        self._address = address
        self._destinations = destinations
        self._clock = clock
        self._pager = destinations.pager(address)
        self._limiter = RateLimiter(self._pager.limit) if self._pager and self._pager.limit else None
        self._lanes: Sequence[Lane] = ()
        self._crowded = False
        """Alerts are waiting for the limit, so a new one can't go ahead of them."""
        self._next_round = self._next_look = self._next_reminder = self._next_refresh = 0.0
        self._gate, self._sender = destinations.gate, Sender(address, destinations, meanwhile)
        self._edition: Hashable = None

    def own(self, lanes: Sequence[Lane], part: float = 1.0) -> None:
        """`part` is how much of the app's partitions this worker has."""
        self._lanes = lanes
        self._crowded = any(lane.state.stages["held"] for lane in lanes)
        self._edition = object()
        self._next_round = self._next_look = self._next_reminder = self._next_refresh = 0.0
        if self._limiter:
            self._limiter.share([lane.state for lane in lanes], part)

    def take(self, lane: Lane, effect: QueuedEffect) -> None:
        """When it returns, the effect is delivered, set aside or in the state."""
        firing, name = effect.firing, (effect.firing.episode, effect.place)
        self._gate.look()
        if any(alert.firing.key == firing.key for alert in lane.state.stages["cleared"].values()):
            self._send_cleared(lane)
        if firing.status == "resolved":
            self._end(lane, name, effect)
        elif firing.status == "firing" and self._pager:
            self._open(lane, name, effect)
        else:
            if name not in lane.state.stages["moved"]:  # By the look-ahead.
                self._pass_on(lane, effect)
            lane.state.put(name, None)

    def tend(self, caught_up: bool = True, last_chance: bool = False) -> None:
        """Sends what is due. Under a backlog, which may hold their ends, it leaves held and open alerts be."""
        for lane in self._lanes:
            self._send_cleared(lane)
        now, pager = self._clock(), self._pager
        if not last_chance and not (caught_up and now >= self._next_round):
            return
        self._next_round = now + _SECONDS_BETWEEN_ROUNDS
        for lane in self._lanes:
            self._sender.send_late_ends(lane)
        if pager:
            is_open = any(lane.state.stages["held"] or lane.state.stages["sent"] for lane in self._lanes)
            if is_open and (last_chance or now >= self._next_look):
                self._next_look = now + _SECONDS_BETWEEN_LOOKS
                if (edition := self._gate.look()) != self._edition:
                    self._reconsider(edition)
            self._release()
            self._summarise(pager, last_chance)
            self._remind(pager)
            self._refresh(pager)
        owing = bool(self._limiter and self._limiter.owes_summary(self._clock()))
        for lane in self._lanes:
            lane.state.set_busy(owing or bool(lane.state.stages["ending"]) or (self._crowded and self._room() > 0))

    def _open(self, lane: Lane, name: Name, effect: QueuedEffect) -> None:
        state, now = lane.state, self._clock()
        if state.get(name):
            return
        # Under a limit, it would be in the state if an earlier owner had tried it.
        came = Alert(effect.firing, effect.payload, "held", now, maybe_sent=effect.inherited and not self._limiter)
        if (alert := self._admit(lane, name, came)) is None:
            return
        if not self._limiter:
            self._send_alert(lane, name, alert)
        elif self._crowded or not self._room():
            self._crowded = True
            state.put(name, alert)
            state.count(HELD)
            self._limiter.exceed(state, alert.firing.rule, now)
        else:
            state.put(name, replace(alert, stage="cleared"))
            state.set_busy(True)

    def _admit(self, lane: Lane, name: Name, alert: Alert) -> Alert | None:
        """The alert as its rule has it now. None if it may not go out here, and so is saved as held or moved."""
        asked = self._address, alert.firing, name[1]
        if stop := self._gate.stops(*asked):
            if (known := lane.state.get(name)) is None or known.stage != "held":
                lane.state.put(name, replace(alert, stage="held"))
                lane.state.count(HELD if stop == MUTED else stop)
            return None
        if (revision := self._gate.revise(*asked)) is None:
            return alert
        if revision.target == self._address.target:
            return alert.revised(revision)
        lane.state.move(name, alert.revised(revision), revision.target)
        return None

    def _end(self, lane: Lane, name: Name, effect: QueuedEffect) -> None:
        """It goes where the start went, and in the start's form."""
        state, alert, as_fired = lane.state, lane.state.get(name), (effect.firing, effect.payload)
        if alert and alert.stage == "ending":
            return
        end = end_of(alert, self._destinations.catalog, self._address, *as_fired) if alert else as_fired
        if alert and alert.moved_to is not None:
            state.move_end(name, *end)
            end = as_fired
        if alert and alert.stage in ("held", "moved") and not alert.maybe_sent:
            state.put(name, None)
            if alert.stage == "held":
                state.count(ENDED_UNSENT)
            return
        # A receiver that needs refreshing knows an alert by its content, so it may have both forms.
        if alert and alert.maybe_sent and end[1] != effect.payload and self._pager and self._pager.refresh_seconds:
            self._sender.send_end(lane, (name[0], -1 - name[1]), *as_fired)
        self._sender.send_end(lane, name, *end)
        if state.stages["ending"]:
            state.set_busy(True)

    def _pass_on(self, lane: Lane, effect: QueuedEffect) -> None:
        """One that is not followed up: it has no episode, or its destination is no pager."""
        state, (firing, payload, place, _), tries = lane.state, effect, Backoff(self._address)
        while not (stop := self._gate.stops(self._address, firing, place)):
            revision = self._gate.revise(self._address, firing, place)
            if revision and revision.memos and firing.status == "firing":
                firing = replace(firing, rule_version=None)  # It stays as it is, or its end would not match it.
            elif revision:
                firing, payload = revision.firing, revision.payload
                if revision.target != self._address.target:
                    state.forward(revision.target, firing, payload)
                    return
            if self._limiter and not self._room():
                state.note_outcome(firing.id, OVER_THE_LIMIT, firing, payload)
                self._limiter.exceed(state, firing.rule, self._clock())
                return
            if self._sender.send(lane, firing, payload, place, tries):
                self._spend()
                return
        state.count(stop)

    def _send_cleared(self, lane: Lane) -> None:
        if cleared := lane.state.stages["cleared"]:
            lane.await_commit()
            for name, alert in sorted(cleared.items(), key=lambda item: self._rank(item[1])):
                if name in cleared:  # Or the look-ahead has moved it meanwhile.
                    self._send_alert(lane, name, alert)

    def _send_alert(self, lane: Lane, name: Name, alert: Alert) -> None:
        tries = Backoff(self._address)
        try:
            while not self._sender.send(lane, alert.firing, alert.payload, name[1], tries):
                alert = replace(alert, maybe_sent=alert.maybe_sent or tries.may_have_arrived)
                if (admitted := self._admit(lane, name, alert)) is None:
                    return
                alert = admitted
        except Abandoned:
            if tries.may_have_arrived:  # The partition may come back with this very state.
                lane.state.put(name, replace(alert, stage="cleared", maybe_sent=True))
                lane.state.set_busy(True)
            raise
        self._spend()
        # One that was set aside is open too: someone may send it again from the failed list.
        lane.state.put(name, sent := replace(alert, stage="sent", since=self._clock()))
        self._next_reminder = min(self._next_reminder, self._reminder_time(sent))

    def _reconsider(self, edition: Hashable) -> None:
        """The gate may have changed its mind about the alerts that are held, and about reminders."""
        self._next_reminder = 0.0
        for lane in self._lanes:
            for name, alert in list(lane.state.stages["held"].items()):
                self._crowded |= self._admit(lane, name, alert) is not None
        self._edition = edition

    def _release(self) -> None:
        if not self._crowded or not (room := self._room()):
            return
        first = heapq.nsmallest(room + 1, self._passing("held"), key=lambda item: self._rank(item[2]))
        self._crowded = len(first) > room
        for lane, name, alert in first[:room]:
            lane.state.put(name, replace(alert, stage="cleared"))
        for lane in self._lanes:
            self._send_cleared(lane)

    def _summarise(self, pager: Pager, last_chance: bool) -> None:
        overflow = self._limiter.summary(self._clock(), last_chance) if self._limiter else None
        summarise = partial(pager.summarise, overflow or {})
        if self._limiter and overflow and self._sender.try_once(self._lanes[0], "a summary", summarise):
            self._limiter.summarised(self._clock())

    def _remind(self, pager: Pager) -> None:
        now = self._clock()
        if now < self._next_reminder or self._crowded or not (room := self._room()):
            return
        due = (item for item in self._passing("sent") if self._reminder_time(item[2]) <= now)
        for lane, name, alert in heapq.nsmallest(room, due, key=lambda item: item[2].since):
            self._gate.look()
            if self._gate.stops(self._address, alert.firing, name[1]):
                continue
            remind = partial(pager.remind, alert.firing, alert.payload, alert.reminders + 1)
            if not self._sender.try_once(lane, f"a reminder of firing {alert.firing.id}", remind):
                return
            self._spend()
            lane.state.put(name, replace(alert, since=self._clock(), reminders=alert.reminders + 1))
            lane.state.count(REMINDERS)
        self._next_reminder = min((self._reminder_time(item[2]) for item in self._passing("sent")), default=math.inf)

    def _refresh(self, pager: Pager) -> None:
        """Muted alerts too, or the receiver would take them for resolved."""
        now = self._clock()
        if pager.refresh_seconds is None or now < self._next_refresh:
            return
        for lane in self._lanes:
            alerts = [(alert.firing, alert.payload) for alert in lane.state.stages["sent"].values()]
            for start in range(0, len(alerts), _AT_ONCE):
                refresh = partial(pager.refresh, alerts[start : start + _AT_ONCE])
                if not self._sender.try_once(lane, "a refresh", refresh):
                    return
        self._next_refresh = now + pager.refresh_seconds

    def _passing(self, stage: Stage) -> Iterator[tuple[Lane, Name, Alert]]:
        for lane in self._lanes:
            alerts = lane.state.stages[stage].items()
            yield from ((lane, n, a) for n, a in alerts if not self._gate.stops(self._address, a.firing, n[1]))

    def _room(self) -> int:
        return min(_AT_ONCE, self._limiter.left(self._clock())) if self._limiter else _AT_ONCE

    def _spend(self) -> None:
        if self._limiter:
            self._limiter.spend(self._clock())

    def _rank(self, alert: Alert) -> tuple[int, float]:
        return -self._pager.urgency(alert.payload) if self._pager else 0, alert.since

    def _reminder_time(self, alert: Alert) -> float:
        seconds = self._pager.repeat_seconds(alert.payload) if self._pager else None
        return math.inf if seconds is None else alert.since + seconds
