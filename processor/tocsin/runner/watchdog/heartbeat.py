"""Pings a dead man's switch, which pages someone once the pings stop."""

import logging
import math

from tocsin.common.errors import UsageError
from tocsin.plugin import Endpoint, Reject, Retry

log = logging.getLogger(__name__)

SECONDS_BETWEEN_PINGS = 30.0


class Heartbeat:
    def __init__(self, url: str) -> None:
        try:
            self._endpoint = Endpoint("the heartbeat's address", url)
        except ValueError:
            raise UsageError("[app] heartbeat must be an http:// or https:// address") from None
        self._pinged_at = -math.inf
        self._has_news = False

    def is_due(self, judged: bool, is_sound: bool, now: float) -> bool:
        """Takes what a look has found, and returns whether to ping. That needs a record judged since the last ping."""
        self._has_news |= judged
        if not (self._has_news and is_sound and now >= self._pinged_at + SECONDS_BETWEEN_PINGS):
            return False
        self._has_news, self._pinged_at = False, now
        return True

    def ping(self) -> None:
        """Pings the switch, which blocks for up to the endpoint's time-out. A failure is only logged."""
        try:
            self._endpoint.ping()
        except (Retry, Reject) as error:
            self._has_news = True
            log.warning("the heartbeat failed: %s", error)
