"""One effect, tried until it is delivered or set aside."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from tocsin.engine.outputs import Address
from tocsin.plugin import Reject, Retry

log = logging.getLogger(__name__)

DELIVERED = "effects delivered"
SET_ASIDE = "effects set aside"

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.25, 30.0, 3600.0
_TRIES_AFTER_A_CRASH = 5


class Abandoned(Exception):
    """The effect is no longer ours to deliver."""


@dataclass(frozen=True)
class Attempt:
    address: Address
    subject: str
    """What the log calls the effect."""
    deliver: Callable[[], None]

    def run(self, await_turn: Callable[[float], None]) -> str | None:
        """Gives None once delivered, or the reason for setting the effect aside.

        `await_turn` returns when we may deliver, but not before the given monotonic time. It may
        raise Abandoned.
        """
        wait, crashes, not_before = _FIRST_WAIT, 0, 0.0
        while True:
            await_turn(not_before)
            try:
                self.deliver()
                return None
            except Reject as error:
                return self._set_aside(str(error))
            except (Retry, OSError) as error:
                reason, asked = str(error), getattr(error, "after", None) or 0
            except (Exception, SystemExit) as error:
                reason, asked = f"its plugin raised {error!r}", 0
                if (crashes := crashes + 1) == _TRIES_AFTER_A_CRASH:
                    return self._set_aside(reason)
            pause = max(wait, min(asked, _LONGEST_ASKED_WAIT))
            log.warning("%s: %s; trying %s again in %.3g s", self.address, reason, self.subject, pause)
            not_before, wait = time.monotonic() + pause, min(wait * 2, _LONGEST_WAIT)

    def _set_aside(self, reason: str) -> str:
        log.error("%s: %s is set aside: %s", self.address, self.subject, reason)
        return reason
