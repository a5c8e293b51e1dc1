"""One effect, tried until it is delivered or set aside."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from tocsin.engine.outputs import Address
from tocsin.plugin import Reject, Retry

log = logging.getLogger(__name__)

DELIVERED = "effects delivered"
SET_ASIDE = "effects set aside"
failed_tries: Counter[Address] = Counter()
"""In this process, for its metrics."""

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.25, 30.0, 3600.0
_TRIES_AFTER_A_CRASH = 5


class Abandoned(Exception):
    """The effect is no longer ours to deliver."""


class Backoff:
    """The tries of one thing, and the growing waits between them."""

    def __init__(self, address: Address) -> None:
        self.not_before = 0.0
        """The monotonic time of the next try."""
        self.failure: str | None = None
        """Why it was given up."""
        self.may_have_arrived = False
        """In spite of a try's failure."""
        self._address = address
        self._wait, self._crashes = _FIRST_WAIT, 0

    def attempt(self, subject: str, deliver: Callable[[], None]) -> bool:
        """False if it should be tried again. `subject` is what the log calls it."""
        try:
            deliver()
            return True
        except Reject as error:
            return self._give_up(subject, str(error))
        except (Retry, OSError) as error:
            reason, asked = str(error), getattr(error, "after", None) or 0
            self.may_have_arrived |= not getattr(error, "refused", False)
        except (Exception, SystemExit) as error:
            reason, asked = f"its plugin raised {error!r}", 0
            self._crashes, self.may_have_arrived = self._crashes + 1, True
            if self._crashes == _TRIES_AFTER_A_CRASH:
                return self._give_up(subject, reason)
        failed_tries[self._address] += 1
        pause = max(self._wait, min(asked, _LONGEST_ASKED_WAIT))
        log.warning("%s: %s; trying %s again in %.3g s", self._address, reason, subject, pause)
        self.not_before, self._wait = time.monotonic() + pause, min(self._wait * 2, _LONGEST_WAIT)
        return False

    def _give_up(self, subject: str, reason: str) -> bool:
        log.error("%s: %s is set aside: %s", self._address, subject, reason)
        self.failure = reason
        return True
