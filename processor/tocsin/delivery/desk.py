"""Decides what one destination is sent, and when: effects, held alerts, reminders, refreshes and summaries."""

import heapq
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tocsin.delivery.allowance import Allowance
from tocsin.delivery.attempts import Abandoned, Attempt, Backoff
from tocsin.delivery.book import Alert, Name, Stage
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.gate import MUTED
from tocsin.delivery.revisions import end_of
from tocsin.delivery.sender import Sender, Tray
from tocsin.engine.outputs import Address
from tocsin.files.store import Store
from tocsin.plugin import Firing, Pager

HELD = "alerts held back"
ENDED_UNSENT = "alerts that ended while held back"
REMINDERS = "reminders"
OVER_THE_LIMIT = "over the rate limit, with no episode to wait in"

_AT_ONCE = 200
_SECONDS_BETWEEN_ROUNDS = 0.25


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


class Desk:
    """An alert that may be held is *cleared* before it is sent, and sent only once that is committed.

    Otherwise a crash could leave a delivered alert on the books as held, and its end would be dropped.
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
        self._allowance = Allowance(self._pager.limit) if self._pager and self._pager.limit else None
        self._trays: Sequence[Tray] = ()
        self._crowded = False
        """Alerts are waiting for the limit, so a new one can't go ahead of them."""
        self._next_round = self._next_reminder = self._next_refresh = 0.0
        self._gate, self._sender = destinations.gate, Sender(address, destinations, meanwhile)
        self._edition: Hashable = None

    def own(self, trays: Sequence[Tray], part: float = 1.0) -> None:
        """`part` is how much of the app's partitions this worker has."""
        self._trays = trays
        self._crowded = any(tray.book.stages["held"] for tray in trays)
        self._edition = object()
        self._next_round = self._next_reminder = self._next_refresh = 0.0
        if self._allowance:
            self._allowance.share([tray.book for tray in trays], part)

    def take(self, tray: Tray, effect: Effect) -> None:
        """When it returns, the effect is delivered, set aside or in the book."""
        firing, name = effect.firing, (effect.firing.episode, effect.place)
        self._gate.look()
        if any(alert.firing.key == firing.key for alert in tray.book.stages["cleared"].values()):
            self._send_cleared(tray)
        if firing.status == "resolved":
            self._end(tray, name, effect)
        elif firing.status == "firing" and self._pager:
            self._open(tray, name, effect)
        else:
            if name not in tray.book.stages["moved"]:  # By the scout.
                self._pass_on(tray, effect)
            tray.book.put(name, None)

    def tend(self, caught_up: bool = True, last_chance: bool = False) -> None:
        """Sends what is due. Under a backlog, which may hold their ends, it leaves held and open alerts be."""
        for tray in self._trays:
            self._send_cleared(tray)
        now, pager = self._clock(), self._pager
        if not last_chance and not (caught_up and now >= self._next_round):
            return
        self._next_round = now + _SECONDS_BETWEEN_ROUNDS
        for tray in self._trays:
            self._sender.send_late_ends(tray)
        if pager:
            is_open = any(tray.book.stages["held"] or tray.book.stages["sent"] for tray in self._trays)
            if is_open and (edition := self._gate.look()) != self._edition:
                self._reconsider(edition)
            self._release()
            self._summarise(pager, last_chance)
            self._remind(pager)
            self._refresh(pager)
        owing = bool(self._allowance and self._allowance.owes_summary(self._clock()))
        for tray in self._trays:
            tray.book.set_busy(owing or bool(tray.book.stages["ending"]) or (self._crowded and self._room() > 0))

    def _open(self, tray: Tray, name: Name, effect: Effect) -> None:
        book, now = tray.book, self._clock()
        if book.get(name):
            return
        # Under a limit, it would be in the book if an earlier owner had tried it.
        came = Alert(effect.firing, effect.payload, "held", now, maybe_sent=effect.inherited and not self._allowance)
        if (alert := self._admit(tray, name, came)) is None:
            return
        if not self._allowance:
            self._send_alert(tray, name, alert)
        elif self._crowded or not self._room():
            self._crowded = True
            book.put(name, alert)
            book.count(HELD)
            self._allowance.exceed(book, alert.firing.rule, now)
        else:
            book.put(name, replace(alert, stage="cleared"))
            book.set_busy(True)

    def _admit(self, tray: Tray, name: Name, alert: Alert) -> Alert | None:
        """The alert as its rule has it now. None if it may not go out here, and so is booked as held or moved."""
        asked = self._address, alert.firing, name[1]
        if stop := self._gate.stops(*asked):
            if (booked := tray.book.get(name)) is None or booked.stage != "held":
                tray.book.put(name, replace(alert, stage="held"))
                tray.book.count(HELD if stop == MUTED else stop)
            return None
        if (revision := self._gate.revise(*asked)) is None:
            return alert
        if revision.target == self._address.target:
            return alert.revised(revision)
        tray.book.move(name, alert.revised(revision), revision.target)
        return None

    def _end(self, tray: Tray, name: Name, effect: Effect) -> None:
        """It goes where the start went, and in the start's form."""
        book, alert, as_fired = tray.book, tray.book.get(name), (effect.firing, effect.payload)
        if alert and alert.stage == "ending":
            return
        end = end_of(alert, self._destinations.catalog, self._address, *as_fired) if alert else as_fired
        if alert and alert.moved_to is not None:
            book.move_end(name, *end)
            end = as_fired
        if alert and alert.stage in ("held", "moved") and not alert.maybe_sent:
            book.put(name, None)
            if alert.stage == "held":
                book.count(ENDED_UNSENT)
            return
        # A receiver that needs refreshing knows an alert by its content, so it may have both forms.
        if alert and alert.maybe_sent and end[1] != effect.payload and self._pager and self._pager.refresh_seconds:
            self._sender.send_end(tray, (name[0], -1 - name[1]), *as_fired)
        self._sender.send_end(tray, name, *end)
        if book.stages["ending"]:
            book.set_busy(True)

    def _pass_on(self, tray: Tray, effect: Effect) -> None:
        """One that no book follows: it has no episode, or its destination is no pager."""
        book, (firing, payload, place, _), tries = tray.book, effect, Backoff(self._address)
        while not (stop := self._gate.stops(self._address, firing, place)):
            revision = self._gate.revise(self._address, firing, place)
            if revision and revision.memos and firing.status == "firing":
                firing = replace(firing, rule_version=None)  # It stays as it is, or its end would not match it.
            elif revision:
                firing, payload = revision.firing, revision.payload
                if revision.target != self._address.target:
                    book.forward(revision.target, firing, payload)
                    return
            if self._allowance and not self._room():
                book.note_outcome(firing.id, OVER_THE_LIMIT, firing, payload)
                self._allowance.exceed(book, firing.rule, self._clock())
                return
            if self._sender.send(tray, firing, payload, place, tries):
                self._spend()
                return
        book.count(stop)

    def _send_cleared(self, tray: Tray) -> None:
        if cleared := tray.book.stages["cleared"]:
            tray.await_commit()
            for name, alert in sorted(cleared.items(), key=lambda item: self._rank(item[1])):
                if name in cleared:  # Or the scout has moved it meanwhile.
                    self._send_alert(tray, name, alert)

    def _send_alert(self, tray: Tray, name: Name, alert: Alert) -> None:
        tries = Backoff(self._address)
        try:
            while not self._sender.send(tray, alert.firing, alert.payload, name[1], tries):
                alert = replace(alert, maybe_sent=alert.maybe_sent or tries.may_have_arrived)
                if (admitted := self._admit(tray, name, alert)) is None:
                    return
                alert = admitted
        except Abandoned:
            if tries.may_have_arrived:  # The partition may come back with this very book.
                tray.book.put(name, replace(alert, stage="cleared", maybe_sent=True))
                tray.book.set_busy(True)
            raise
        self._spend()
        # One that was set aside is open too: someone may send it again from the failed list.
        tray.book.put(name, sent := replace(alert, stage="sent", since=self._clock()))
        self._next_reminder = min(self._next_reminder, self._reminder_time(sent))

    def _reconsider(self, edition: Hashable) -> None:
        """The gate may have changed its mind about the alerts that are held, and about reminders."""
        self._next_reminder = 0.0
        for tray in self._trays:
            for name, alert in list(tray.book.stages["held"].items()):
                self._crowded |= self._admit(tray, name, alert) is not None
        self._edition = edition

    def _release(self) -> None:
        if not self._crowded or not (room := self._room()):
            return
        first = heapq.nsmallest(room + 1, self._passing("held"), key=lambda item: self._rank(item[2]))
        self._crowded = len(first) > room
        for tray, name, alert in first[:room]:
            tray.book.put(name, replace(alert, stage="cleared"))
        for tray in self._trays:
            self._send_cleared(tray)

    def _summarise(self, pager: Pager, last_chance: bool) -> None:
        overflow = self._allowance.summary(self._clock(), last_chance) if self._allowance else None
        summarise = partial(pager.summarise, overflow or {})
        if self._allowance and overflow and self._sender.try_once(self._trays[0], "a summary", summarise):
            self._allowance.summarised(self._clock())

    def _remind(self, pager: Pager) -> None:
        now = self._clock()
        if now < self._next_reminder or self._crowded or not (room := self._room()):
            return
        due = (item for item in self._passing("sent") if self._reminder_time(item[2]) <= now)
        for tray, name, alert in heapq.nsmallest(room, due, key=lambda item: item[2].since):
            self._gate.look()
            if self._gate.stops(self._address, alert.firing, name[1]):
                continue
            remind = partial(pager.remind, alert.firing, alert.payload, alert.reminders + 1)
            if not self._sender.try_once(tray, f"a reminder of firing {alert.firing.id}", remind):
                return
            self._spend()
            tray.book.put(name, replace(alert, since=self._clock(), reminders=alert.reminders + 1))
            tray.book.count(REMINDERS)
        self._next_reminder = min((self._reminder_time(item[2]) for item in self._passing("sent")), default=math.inf)

    def _refresh(self, pager: Pager) -> None:
        """Muted alerts too, or the receiver would take them for resolved."""
        now = self._clock()
        if pager.refresh_seconds is None or now < self._next_refresh:
            return
        for tray in self._trays:
            alerts = [(alert.firing, alert.payload) for alert in tray.book.stages["sent"].values()]
            for start in range(0, len(alerts), _AT_ONCE):
                refresh = partial(pager.refresh, alerts[start : start + _AT_ONCE])
                if not self._sender.try_once(tray, "a refresh", refresh):
                    return
        self._next_refresh = now + pager.refresh_seconds

    def _passing(self, stage: Stage) -> Iterator[tuple[Tray, Name, Alert]]:
        for tray in self._trays:
            alerts = tray.book.stages[stage].items()
            yield from ((tray, n, a) for n, a in alerts if not self._gate.stops(self._address, a.firing, n[1]))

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
