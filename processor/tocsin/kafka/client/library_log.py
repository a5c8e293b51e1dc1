"""librdkafka's own log, without repeats or secrets."""

import logging
import re
import time
from collections.abc import Mapping
from typing import Any

_SECONDS_BETWEEN_FAILURES = 30
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config")


class LogFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.last_failure = ""
        """Why a connection last failed, of any client."""
        self._quiet_until = 0.0
        self._secrets: set[str] = set()

    def hide(self, properties: Mapping[str, Any]) -> None:
        """A token endpoint's answer is quoted whole, and may repeat what it was sent."""
        self._secrets |= {str(value) for name, value in properties.items() if _SECRET.search(name) and value}

    def censor(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "...")
        return re.sub(r"(https?://)(?:[^/@\s]*@)?([^?\s\"]*)(?:\?[^\s\"]*)?", r"\1\2", text)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = (message := self.censor(record.getMessage())), ()
        # While a broker is away, each client reports some twenty failed connections a second.
        if message.startswith(("FAIL ", "OIDC ")):
            self.last_failure = re.sub(r"^\w+ \[.*?\] \[thrd:.*?\]: ", "", message)
            if record.levelno < logging.WARNING or time.monotonic() < self._quiet_until:
                return False
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_FAILURES
        # The user's properties go to every client, and each warns of those that are meant for another kind.
        return "CONFWARN" not in message and record.levelno >= logging.WARNING


log_filter = LogFilter()
library_log = logging.getLogger("librdkafka")
library_log.addFilter(log_filter)
library_log.setLevel(logging.INFO)  # A listener of another protocol hangs up, and that is told at this level.
