"""This module logs what goes wrong for clients, seldom enough that they can't flood the log."""

import logging
import time

log = logging.getLogger(__name__)

_SECONDS_OF_QUIET = 10


class Troubles:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def tell(self, trouble: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_OF_QUIET
            log.warning("Riemann's clients: %s", trouble)
