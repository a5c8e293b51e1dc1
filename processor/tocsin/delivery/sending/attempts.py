"""Decides what follows from a failed try: when to try again, and when to give up on a notice."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.engine.outputs import Address
from tocsin.plugin import Reject, Retry

log = logging.getLogger(__name__)

DELIVERED = "effects delivered"
PLUGIN_RAISED = "its plugin raised"
SET_ASIDE = "effects set aside"
failed_tries: Counter[Address] = Counter()
"""This counts the failed tries of the whole process, for its metrics."""

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.25, 30.0, 3600.0
_LONGEST_WAIT_FOR_A_FIRST_TRY = 2.0
_FAILURES_IN_AN_OUTAGE = 3
_TRIES_AFTER_A_CRASH = 5
_REFUSALS = 5
_LONG_REFUSAL = 30.0


@dataclass(slots=True)
class Tries:
    """This records what has become of one job's tries. Times are monotonic."""

    began_at: float = 0.0
    """The latest try began at this time."""
    first_failed_at: float = 0.0
    failed_at: float | None = None
    promising: bool = True
    """A try is promising if it is the job's first, or if the destination has taken something else since the job failed.
    """
    may_have_arrived: bool = False
    suspect: bool = False
    """The job has had a failure that may be its own fault."""
    failures: int = 0
    """This many of the job's promising tries have failed."""
    refusals: int = 0
    """This many of those failures count towards setting the job aside."""
    recoveries: int = 0
    """The destination had recovered this often when `refusals` began to count."""
    crashes: int = 0
    was_turned_down: bool = False
    """The latest try got a clear no, such as a 403, and not an error of the destination's own."""
    is_condemned: bool = False
    """The job was turned down until it was set aside, or is next in a long line behind such a job and gets one try."""

    def is_stuck(self, now: float) -> bool:
        """Returns whether the job has failed for long and was turned down just now, so the destination has not
        recovered.
        """
        failed_at = self.failed_at or 0.0
        is_fresh = self.was_turned_down and not self.promising and now < failed_at + _FIRST_WAIT
        return is_fresh and failed_at >= self.first_failed_at + _LONG_REFUSAL

    @property
    def due_at(self) -> float:
        """Returns the earliest time for the next promising try. The destination's backoff decides on any other."""
        if self.failed_at is None or not self.promising:
            return 0.0
        return self.failed_at + min(_FIRST_WAIT * 2 ** min(self.failures, 10), _LONGEST_WAIT)


@dataclass
class _Backoff:
    """A backoff is a wait between tries, which doubles with each try."""

    longest: float = _LONGEST_WAIT
    wait: float = _FIRST_WAIT
    not_before: float = 0.0

    def began(self, now: float) -> None:
        self.wait = min(2 * self.wait, self.longest)
        self.failed(now)

    def failed(self, now: float) -> None:
        self.not_before = now + min(self.wait, self.longest)


class _Success(NamedTuple):
    began_at: float
    ended_at: float


def reason_of(error: BaseException) -> str:
    reason = str(error) if isinstance(error, Retry | Reject | OSError) else f"{PLUGIN_RAISED} {error!r}"
    return reason.encode(errors="backslashreplace").decode()  # No commit could hold a lone surrogate.


class Health:
    """Tells a destination that fails from a notice that it refuses. Times are monotonic.

    Only other notices can tell the two apart. So while nothing gets through, there is one try at a time, ever more
    slowly, and nothing is given up. `_is_at_fault` has the cases in which a notice is set aside. If any notice gets
    through after failing, the destination is merely unsteady, and the evidence against all others is dropped.
    """

    def __init__(self, address: Address, sets_aside: bool) -> None:
        self.failing_since: float | None = None
        """This is when the first try failed since the destination last took something."""
        self.rejecting_since: float | None = None
        """This is when the destination first rejected an effect since it last took something."""
        self._address, self._sets_aside = address, sets_aside
        self._asked_until = 0.0
        self._recoveries = 0
        self._last_success: _Success | None = None
        """This is None if the last success was a recovery, which is a notice that got through after failing."""
        self._in_a_row = 0
        self._seems_away = False
        self._probes, self._retries = _Backoff(), _Backoff()

    @property
    def is_down(self) -> bool:
        """Returns whether several new notices have failed in a row."""
        return self._in_a_row >= _FAILURES_IN_AN_OUTAGE

    @property
    def is_away(self) -> bool:
        """Returns whether the destination is down, and surely not because of those notices."""
        return self.is_down and self._seems_away

    def allows(self, promising: bool, now: float) -> bool:
        """Returns whether a promising try, or else a retry, may begin now."""
        backoff = self._backoff(promising)
        return now >= self._asked_until and (backoff is None or now >= backoff.not_before)

    def began(self, tries: Tries, now: float) -> None:
        tries.began_at = now
        if backoff := self._backoff(tries.promising):
            backoff.began(now)

    def succeeded(self, tries: Tries, now: float) -> None:
        self._recoveries += tries.suspect
        self._last_success = None if tries.suspect else _Success(tries.began_at, now)
        self.failing_since, self.rejecting_since, self._in_a_row = None, None, 0
        if self._probes.not_before or self._retries.not_before:
            self._probes, self._retries = _Backoff(), _Backoff()

    def failed(self, tries: Tries, subject: str, error: BaseException, now: float) -> str | None:
        """Notes a failed try. Returns the reason to set the job aside, or None if it is to be tried again."""
        if isinstance(error, Reject):
            self._in_a_row = 0  # The destination is there, so the next ones need not wait.
            self.rejecting_since = self.rejecting_since or now
            return self._give_up(subject, reason_of(error))
        crashed = not isinstance(error, Retry | OSError)
        reason = reason_of(error)
        asked = min(max(error.after or 0, 0), _LONGEST_ASKED_WAIT) if isinstance(error, Retry) else 0
        away = isinstance(error, Retry) and (error.away or asked > 0)
        refused = isinstance(error, Retry) and error.refused
        is_new = tries.failed_at is None
        if is_new:
            tries.first_failed_at = now
        tries.may_have_arrived |= not refused
        tries.was_turned_down = refused and not away
        tries.crashes += crashed
        if tries.crashes == _TRIES_AFTER_A_CRASH:
            return self._give_up(subject, reason)
        if tries.recoveries != self._recoveries:
            tries.refusals, tries.recoveries = 0, self._recoveries
        tries.refusals += tries.promising and not (is_new or away or crashed)
        if self._sets_aside and self._is_at_fault(tries, now):
            tries.is_condemned = tries.was_turned_down
            return self._give_up(subject, f"{reason}, again and again, while other notices got through")

        if is_new or away:
            self._in_a_row += tries.promising
            self._seems_away = away
            self._probes.longest = _LONGEST_WAIT if away else _LONGEST_WAIT_FOR_A_FIRST_TRY
        tries.is_condemned = False
        if tries.promising:
            self._probes.failed(now)
        if not tries.promising or not self._retries.not_before:
            self._retries.failed(now)
        self._asked_until = max(self._asked_until, now + asked)
        self.failing_since = now if self.failing_since is None else self.failing_since
        tries.failures += tries.promising
        tries.failed_at, tries.promising, tries.suspect = now, crashed, tries.suspect or not away
        failed_tries[self._address] += 1
        pause = max(asked, (tries.due_at or self._retries.not_before) - now, 0)
        log.warning("%s: %s; trying %s again in %.3g s or later", self._address, reason, subject, pause)
        return None

    def _is_at_fault(self, tries: Tries, now: float) -> bool:
        """Returns whether the notice is to blame for its failures.

        Against a notice that is turned down, one other that got through is enough, since a quiet sink may get no more.
        """
        if tries.refusals == _REFUSALS or (tries.was_turned_down and tries.is_condemned):
            return True
        if not tries.was_turned_down or self._in_a_row or (success := self._last_success) is None:
            return False
        return tries.first_failed_at <= success.began_at and now >= success.ended_at + _LONG_REFUSAL

    def _backoff(self, promising: bool) -> _Backoff | None:
        if not promising:
            return self._retries
        return self._probes if self.is_down else None

    def _give_up(self, subject: str, reason: str) -> str:
        log.error("%s: %s is set aside: %s", self._address, subject, reason)
        return reason
