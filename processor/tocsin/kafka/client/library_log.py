"""This module passes on librdkafka's own log, without repeats or secrets."""

import logging
import re
import time
from collections.abc import Mapping
from typing import Any

_SECONDS_BETWEEN_FAILURES = 30
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config")


class LogFilter(logging.Filter):
    """The filter of the `librdkafka` logger, which all clients share."""

    def __init__(self) -> None:
        super().__init__()
        self.last_failure = ""
        """This says why a connection of any client last failed."""
        self._quiet_until = 0.0
        self._secrets: set[str] = set()

    def hide(self, properties: Mapping[str, Any]) -> None:
        """Remembers the secret properties, since librdkafka quotes a token endpoint's answer, which may echo them."""
        self._secrets |= {str(value) for name, value in properties.items() if _SECRET.search(name) and value}

    def censor(self, text: str) -> str:
        """Returns the text without the secrets, and without the logins and queries of URLs."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "...")
        return re.sub(r"(https?://)(?:[^/@\s]*@)?([^?\s\"]*)(?:\?[^\s\"]*)?", r"\1\2", text)

    def filter(self, record: logging.LogRecord) -> bool:
        message = self.censor(record.getMessage())
        record.msg, record.args = message, ()
        facility = message.partition(" ")[0]  # Each line begins with librdkafka's code for its kind.
        # While a broker is away, each client reports some twenty failed connections a second.
        if facility in ("FAIL", "OIDC"):
            self.last_failure = re.sub(r"^\w+ \[.*?\] \[thrd:.*?\]: ", "", message)
            if record.levelno < logging.WARNING or time.monotonic() < self._quiet_until:
                return False
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_FAILURES
        # The user's properties go to every client, and each warns of those that are meant for another kind.
        return facility != "CONFWARN" and record.levelno >= logging.WARNING


log_filter = LogFilter()
library_log = logging.getLogger("librdkafka")
library_log.addFilter(log_filter)
library_log.setLevel(logging.INFO)  # A listener of another protocol hangs up, which is logged at this level.
