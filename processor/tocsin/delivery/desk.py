"""Decides what one destination is sent, and when: effects, held alerts, reminders, refreshes and summaries."""

import heapq
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from tocsin.delivery.allowance import Allowance
from tocsin.delivery.attempts import Attempt, Backoff
from tocsin.delivery.book import Alert, Book, Name, Stage
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.engine.outputs import Address
from tocsin.files.store import Store
from tocsin.plugin import Firing, Pager

HELD = "alerts held back"
ENDED_UNSENT = "alerts that ended while held back"
MUTED = "effects muted"
REMINDERS = "reminders"
OVER_THE_LIMIT = "over the rate limit, with no episode to wait in"

_AT_ONCE = 200
_SECONDS_BETWEEN_ROUNDS = 0.25


class Tray(Protocol):
    """One partition, as a desk sees it. Both waits may raise Abandoned."""

    @property
    def book(self) -> Book: ...

    def await_turn(self, not_before: float) -> None:
        """Until we may deliver, but not before the given monotonic time."""

    def await_commit(self) -> None:
        """Until the book as it is now would outlive a crash."""


class Effect(NamedTuple):
    firing: Firing
    payload: Any
    place: int = 0
    """Among the firing's effects for this destination."""
    inherited: bool = False
    """An earlier owner of the partition may have delivered it."""


def store_file(tray: Tray, store: Store, path: str, content: bytes | None) -> None:
    """Files need no desk: nothing holds them back."""
    tray.book.note_outcome(path, Attempt(STORE, path, partial(store.put, path, content)).run(tray.await_turn))


class _Stopped(Exception):
    """The gate is shut. The argument is whether a try came first."""


class Desk:
    """An alert that may be held is *cleared* before it is sent, and sent only once that is committed.

    Otherwise a crash could leave a delivered alert on the books as held, and its end would be dropped.
    """

    def __init__(self, address: Address, destinations: Destinations, clock: Callable[[], float] = time.time) -> None:
        self._address = address
        self._destinations = destinations
        self._clock = clock
        self._pager = destinations.pager(address)
        self._allowance = Allowance(self._pager.limit) if self._pager and self._pager.limit else None
        self._trays: Sequence[Tray] = ()
        self._crowded = False
        """Alerts are waiting for the limit, so a new one can't go ahead of them."""
        self._next_round = self._next_reminder = self._next_refresh = 0.0
        self._backoff = Backoff(address)

    def own(self, trays: Sequence[Tray], part: float = 1.0) -> None:
        """`part` is how much of the app's partitions this worker has."""
        self._trays = trays
        self._crowded = any(tray.book.stages["held"] for tray in trays)
        self._next_round = self._next_reminder = self._next_refresh = 0.0
        if self._allowance:
            self._allowance.share([tray.book for tray in trays], part)

    def take(self, tray: Tray, effect: Effect) -> None:
        """When it returns, the effect is delivered, set aside or in the book."""
        firing, name = effect.firing, (effect.firing.episode, effect.place)
        if any(alert.firing.key == firing.key for alert in tray.book.stages["cleared"].values()):
            self._send_cleared(tray)
        if firing.status == "resolved":
            self._end(tray, name, effect)
        elif firing.status == "firing" and self._pager:
            self._open(tray, name, effect)
        else:
            self._pass_on(tray, effect)

    def tend(self, caught_up: bool = True, last_chance: bool = False) -> None:
        """Sends what is due. Under a backlog, which may hold their ends, it leaves held and open alerts be."""
        for tray in self._trays:
            self._send_cleared(tray)
        now, pager = self._clock(), self._pager
        if not last_chance and not (caught_up and now >= self._next_round):
            return
        self._next_round = now + _SECONDS_BETWEEN_ROUNDS
        if pager:
            self._release()
            self._summarise(pager, last_chance)
            self._remind(pager)
            self._refresh(pager)
        owing = bool(self._allowance and self._allowance.owes_summary(self._clock()))
        for tray in self._trays:
            tray.book.set_busy(owing or (self._crowded and self._room() > 0))

    def _open(self, tray: Tray, name: Name, effect: Effect) -> None:
        book, firing, now = tray.book, effect.firing, self._clock()
        if book.get(name):
            return
        alert = Alert(firing, effect.payload, "held", now)
        if not self._may_pass(firing):
            book.put(name, replace(alert, maybe_sent=effect.inherited))
            book.count(HELD)
        elif not self._allowance:
            self._send_alert(tray, name, alert)
        elif self._crowded or not self._room():
            self._crowded = True
            book.put(name, alert)
            book.count(HELD)
            self._allowance.exceed(book, firing.rule, now)
        else:
            book.put(name, replace(alert, stage="cleared"))
            book.set_busy(True)

    def _end(self, tray: Tray, name: Name, effect: Effect) -> None:
        alert = tray.book.get(name)
        if alert and alert.stage == "held" and not alert.maybe_sent:
            tray.book.count(ENDED_UNSENT)
        elif self._pager:
            self._send(tray, effect.firing, effect.payload, gated=False)
        else:
            self._pass_on(tray, effect)
        tray.book.put(name, None)

    def _pass_on(self, tray: Tray, effect: Effect) -> None:
        book, firing = tray.book, effect.firing
        if self._allowance and not self._room() and self._may_pass(firing):
            book.note_outcome(firing.id, OVER_THE_LIMIT, firing, effect.payload)
            self._allowance.exceed(book, firing.rule, self._clock())
            return
        try:
            self._send(tray, firing, effect.payload)
            self._spend()
        except _Stopped:
            book.count(MUTED)

    def _send_cleared(self, tray: Tray) -> None:
        if cleared := tray.book.stages["cleared"]:
            tray.await_commit()
            for name, alert in sorted(cleared.items(), key=lambda item: self._rank(item[1])):
                self._send_alert(tray, name, alert)

    def _send_alert(self, tray: Tray, name: Name, alert: Alert) -> None:
        try:
            self._send(tray, alert.firing, alert.payload)
        except _Stopped as stopped:
            tray.book.put(name, replace(alert, stage="held", maybe_sent=stopped.args[0] or alert.stage == "cleared"))
            return
        self._spend()
        # One that was set aside is open too: someone may send it again from the failed list.
        tray.book.put(name, sent := replace(alert, stage="sent", since=self._clock()))
        self._next_reminder = min(self._next_reminder, self._reminder_time(sent))

    def _send(self, tray: Tray, firing: Firing, payload: Any, gated: bool = True) -> None:
        def await_turn(not_before: float) -> None:
            tray.await_turn(max(not_before, self._backoff.not_before))
            if gated and not self._may_pass(firing):
                raise _Stopped(not_before > 0)

        deliver = partial(self._destinations.deliver, self._address, firing, payload)
        reason = Attempt(self._address, f"firing {firing.id} of {firing.rule}", deliver).run(await_turn)
        tray.book.note_outcome(firing.id, reason, firing, payload)

    def _release(self) -> None:
        if not (room := self._room()):
            return
        first = heapq.nsmallest(room + 1, self._passing("held"), key=lambda item: self._rank(item[2]))
        self._crowded = len(first) > room
        for tray, name, alert in first[:room]:
            tray.book.put(name, replace(alert, stage="cleared"))
        for tray in self._trays:
            self._send_cleared(tray)

    def _summarise(self, pager: Pager, last_chance: bool) -> None:
        overflow = self._allowance.summary(self._clock(), last_chance) if self._allowance else None
        if self._allowance and overflow and self._try(self._trays[0], "a summary", partial(pager.summarise, overflow)):
            self._allowance.summarised(self._clock())

    def _remind(self, pager: Pager) -> None:
        now = self._clock()
        if now < self._next_reminder or self._crowded or not (room := self._room()):
            return
        due = (item for item in self._passing("sent") if self._reminder_time(item[2]) <= now)
        for tray, name, alert in heapq.nsmallest(room, due, key=lambda item: item[2].since):
            remind = partial(pager.remind, alert.firing, alert.payload, alert.reminders + 1)
            if not self._try(tray, f"a reminder of firing {alert.firing.id}", remind):
                return
            self._spend()
            tray.book.put(name, replace(alert, since=self._clock(), reminders=alert.reminders + 1))
            tray.book.count(REMINDERS)
        open_alerts = (alert for tray in self._trays for alert in tray.book.stages["sent"].values())
        self._next_reminder = min(map(self._reminder_time, open_alerts), default=math.inf)

    def _refresh(self, pager: Pager) -> None:
        """Muted alerts too, or the receiver would take them for resolved."""
        now = self._clock()
        if pager.refresh_seconds is None or now < self._next_refresh:
            return
        for tray in self._trays:
            alerts = [(alert.firing, alert.payload) for alert in tray.book.stages["sent"].values()]
            for start in range(0, len(alerts), _AT_ONCE):
                if not self._try(tray, "a refresh", partial(pager.refresh, alerts[start : start + _AT_ONCE])):
                    return
        self._next_refresh = now + pager.refresh_seconds

    def _try(self, tray: Tray, subject: str, send: Callable[[], None]) -> bool:
        """Only once, since it may be out of date by the next try. False leaves it to a later round."""
        if time.monotonic() < self._backoff.not_before:
            return False
        tray.await_turn(0.0)
        if done := self._backoff.attempt(subject, send):
            self._backoff = Backoff(self._address)
        return done

    def _passing(self, stage: Stage) -> Iterator[tuple[Tray, Name, Alert]]:
        for tray in self._trays:
            yield from (
                (tray, n, alert) for n, alert in tray.book.stages[stage].items() if self._may_pass(alert.firing)
            )

    def _may_pass(self, firing: Firing) -> bool:
        return self._destinations.gate(self._address, firing)

    def _room(self) -> int:
        return min(_AT_ONCE, self._allowance.left(self._clock())) if self._allowance else _AT_ONCE

    def _spend(self) -> None:
        if self._allowance:
            self._allowance.spend(self._clock())

    def _rank(self, alert: Alert) -> tuple[int, float]:
        return -self._pager.urgency(alert.payload) if self._pager else 0, alert.since

    def _reminder_time(self, alert: Alert) -> float:
        seconds = self._pager.repeat_seconds(alert.payload) if self._pager else None
        return math.inf if seconds is None else alert.since + seconds
