"""What one rule does for one key. Both interpreters use it. Times and durations are in microseconds.

An interpreter works out the rule's conditions, and says when time has passed. This module decides the rest: when the
rule fires, when an episode ends, and at which moments a quiet key is judged again.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

SECOND = 10**6
DAY = 86_400 * SECOND
WINDOW_GRACE = 30 * SECOND
"""A time window counts as emptied this long after the key's newest record has left it."""


@dataclass(frozen=True)
class Terms:
    """What a rule says, and what kind of stream it is on. A duration that the rule doesn't have is 0."""

    episodic: bool
    hold: int
    has_until: bool
    until_hold: int
    throttle: int
    widths: frozenset
    """The widths of the time windows in its conditions, and in the SELECTs that lead to it."""
    stream: str = "plain"
    """Or `index`, `live` or `periods`, for a SELECT over one too; or `flushes`, if it is made from periods."""
    every: int = 0
    """The length of a period, on a stream of periods."""


class Reading(NamedTuple):
    """The rule's conditions on one record. Each is True, False or None."""

    when: bool | None
    until: bool | None
    record: Any
    """Whatever the interpreter needs to describe a firing."""


NOTHING = Reading(None, None, None)


class Outcome(NamedTuple):
    status: str
    time: int
    rule_time: int
    """Ids and throttles go by this time, which never goes back."""
    record: Any
    """None for an end that carries the record which opened the episode."""
    reason: str | None = None


class Judge:
    """`latest` is always the key's latest time, and `present` is the partition's. Methods give an Outcome or None."""

    def __init__(self, terms):
        self.terms = terms
        self.stands = terms.stream in ("index", "live")
        self.since = None
        """When WHEN began to hold, if the rule has a FOR."""
        self.started = None
        """When the open episode started."""
        self.ending = None
        """When UNTIL began to hold, if it has a FOR and an episode is open."""
        self.newest = None
        """The time of the newest record of the rule's stream."""
        self.judged = None
        """The last moment that was judged: the newest record's time, or a quiet moment after it."""
        self.waiting = None
        """On a standing stream: the deadline, the time and the record of a firing that a timer will complete."""
        self.in_run = False
        """Whether the last record was out of order, and opened an episode or came straight after one that did."""
        self._fired_at = self._rule_time = self._heard = self._lags = None

    @property
    def is_open(self):
        return self.started is not None

    @property
    def is_pending(self):
        return self.since is not None and not self.is_open

    def is_in_order(self, time):
        return self.newest is None or time >= self.newest

    def record(self, reading, time, latest, present, idle_until=0, empty=False):
        """`idle_until` is how far idle time went just before the record. `empty` marks a live group with no entries."""
        in_order, now = self.is_in_order(time), self._now(latest)
        self._heard = present
        was_in_run, self.in_run = self.in_run, False
        if in_order:
            self.newest = self.judged = time
            self._note_lag(time, max(present, idle_until) - time)
        if self.stands:
            return self._standing_record(reading, time, now, present, in_order, empty)
        if not in_order:
            return self._older_record(reading, time, now, was_in_run)
        self._note_when(reading, time)
        if self.is_open:
            return self._end(time, now, reading.record) if self._is_over(reading, time) else None
        return self._fire(time, now, reading.record) if self._may_fire(reading, time, now) else None

    def _older_record(self, reading, time, now, was_in_run):
        """It can raise an alert, and never clears one. If it opens an episode, judge the key again at `newest`."""
        if reading.when is False and self.since is not None and self.since < time:
            self.since = self.newest
        if reading.until is False and self.ending is not None and self.ending < time:
            self.ending = self.newest
        self.in_run = was_in_run and bool(reading.when) and not self.is_open
        if self.is_open or self.in_run or not self._may_fire(reading, time, now):
            return None
        self.in_run = self.terms.episodic
        return self._fire(time, now, reading.record)

    def _standing_record(self, reading, time, now, present, in_order, empty):
        """On an index, a record that is dated before an expiry doesn't show that the key is back."""
        self._note_when(reading, now)
        self.waiting, outcome = None, None
        if not self.is_open:
            if self._may_fire(reading, now, now):
                return self._fire(time, now, reading.record)
        elif not in_order and self.terms.stream == "index":
            return None
        elif self._is_over(reading, now):
            outcome = self._end(time, now, reading.record)
        elif empty and not reading.when and (reading.when is None or (self.terms.has_until and reading.until is None)):
            outcome = self._end(time, now, reading.record, "empty")
        if reading.when and not self.is_open and (due := self._due()) > now:
            self.waiting = present + due - now, due, reading.record
        return outcome

    def complete(self, latest):
        """The deadline in `waiting` has passed."""
        (_, due, record), self.waiting = self.waiting, None
        return self._fire(due, self._now(latest, due), record)

    def dismiss(self, time, latest, reason):
        """The key was retired or forgotten, or a WHERE has hidden a record of a standing stream from the rule."""
        self.since = self.waiting = None
        return self._end(time, self._now(latest), None, reason) if self.is_open else None

    def next_moment(self, latest):
        """The time at which the key is judged again if it stays quiet, or None."""
        terms, newest = self.terms, self.newest
        if not terms.episodic or not (self.is_pending or self.is_open):
            return None
        moments = [newest + width + WINDOW_GRACE for width in terms.widths]
        if self.ending is not None:
            counts_from = max(newest, self.ending) if terms.stream in ("plain", "flushes") else self.ending
            moments.append(counts_from + terms.until_hold)
        if terms.stream == "periods":
            moments += [newest + terms.every] + ([self._due()] if self.is_pending else [])
        elif terms.stream == "plain" and terms.hold:
            moments.append(max(newest + terms.hold, self._due() if self.is_pending else 0))
        moment = min((moment for moment in moments if moment > self.judged), default=None)
        if moment is None or terms.stream != "periods":
            return moment
        return max(moment + -moment % terms.every, latest + terms.every)

    def deadline(self, moment):
        """The moment is judged once the clock is past this. A key whose records come late is given that much longer."""
        return max(moment + (0 if self.terms.stream == "periods" else max(self._lags[:2])), self._heard)

    def quiet(self, reading, moment, latest):
        """Judges the key again, with no new record. That can end an episode or complete a FOR, and starts neither."""
        self.judged, now = moment, self._now(latest, moment)
        is_empty_period = self.terms.stream == "periods"
        if reading.when is False or (reading.when is None and is_empty_period):
            self.since = self.waiting = None
        if not self.is_open:
            fires = self.is_pending and not self.stands and self._may_fire(reading, moment, now)
            return self._fire(moment, now, reading.record) if fires else None
        if self.terms.has_until and reading.until is None and not is_empty_period:
            return None
        return self._end(moment, now, reading.record) if self._is_over(reading, moment) else None

    def _note_when(self, reading, time):
        if not (reading.when and self.terms.hold):
            self.since = None
        elif self.since is None:
            self.since = time

    def _is_over(self, reading, time):
        over = reading.until if self.terms.has_until else reading.when is False
        if not (over and self.terms.until_hold):
            self.ending = None
            return over
        if self.ending is None:
            self.ending = time
        return time - self.ending >= self.terms.until_hold

    def _may_fire(self, reading, time, now):
        held = not self.terms.hold or (self.since is not None and time - self.since >= self.terms.hold)
        return reading.when and held and (self._fired_at is None or now - self._fired_at >= self.terms.throttle)

    def _due(self):
        """When both FOR and THROTTLE will have run out."""
        waits = [(self.since, self.terms.hold), (self._fired_at, self.terms.throttle)]
        return max((start + wait for start, wait in waits if start is not None and wait), default=0)

    def _now(self, *times):
        return max(*times, self._rule_time or 0)

    def _fire(self, time, now, record):
        self._fired_at = self._rule_time = now
        self.started = time if self.terms.episodic else None
        return Outcome("firing" if self.terms.episodic else "fired", time, now, record)

    def _end(self, time, now, record, reason=None):
        outcome = Outcome("resolved", max(time, self.started), now, record, reason)
        self.started, self.ending, self._rule_time = None, None, now
        return outcome

    def _note_lag(self, time, behind):
        """Keeps the most that records were behind in two spans of time, each as long as that lag itself."""
        older, newer, start = self._lags or (behind, behind, time)
        span = min(max(older, newer, 0), DAY)
        if time > start + 2 * span:
            self._lags = behind, behind, time
        elif time > start + span:
            self._lags = newer, behind, time
        else:
            self._lags = older, max(newer, behind), start
