"""Talks to one Alertmanager of a cluster, and reads what it says about its own timing."""

import contextlib
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from tocsin.plugin import Endpoint, Reject, Retry

DEFAULT_WAITS = {"group_wait": 30.0, "group_interval": 300.0}
"""These are Alertmanager's own defaults, in seconds."""

_API = "/api/v2"
_SECONDS_BETWEEN_LOOKS = 300.0
_UNITS = {"y": 31_536_000, "w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_ROUTES = re.compile(r"^route:\n((?: .*\n)*)", re.MULTILINE)
_WAIT = re.compile(r"^([ -]+)(group_wait|group_interval): (\w+)$", re.MULTILINE)


class Member:
    """A member is one Alertmanager. Several threads may post to it at once."""

    def __init__(self, title: str, url: str, headers: Mapping[str, str], timeout: float) -> None:
        base, separator, query = url.partition("?")
        base = base.rstrip("/").removesuffix(f"{_API}/alerts")
        self.alerts = Endpoint(title, f"{base}{_API}/alerts{separator}{query}", headers, timeout)
        self._status = Endpoint(title, f"{base}{_API}/status{separator}{query}", headers, timeout)
        self.longest_wait: float | None = None
        """The member may keep a new alert for this many seconds before it notifies anyone. None means not known yet."""
        self.behind = 0.0
        """The member's clock is at least this many seconds behind ours."""
        self.skipped_until = 0.0
        """After a failure, the member is left out until this monotonic time, as long as another one works."""
        self._next_look = 0.0

    def read_status(self) -> None:
        """Reads the member's status, unless that was done lately. A proxy may forbid that, so a failure is ignored."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look, asked_at = now + _SECONDS_BETWEEN_LOOKS, time.time()
        with contextlib.suppress(Retry, Reject, ValueError, LookupError, TypeError):
            status, headers = self._status.get()
            self.longest_wait = longest_wait(status["config"]["original"])
            # The header has whole seconds.
            self.behind = max(0.0, asked_at - parsedate_to_datetime(headers["date"]).timestamp() - 1)


def longest_wait(configuration: str) -> float:
    """Returns the longest wait of any route. Alertmanager prints its configuration anew, so the layout is always the
    same.

    A new group notifies after its `group_wait`, and one that exists at its next `group_interval`.
    """
    routes = _ROUTES.search(configuration)
    found = _WAIT.findall(routes[1] if routes else "")
    of_the_root = {name for indent, name, _ in found if indent == "  "}
    waits = [sum(int(n) * _UNITS[unit] for n, unit in re.findall(r"(\d+)(ms|[ywdhms])", text)) for *_, text in found]
    return max([*waits, *(seconds for name, seconds in DEFAULT_WAITS.items() if name not in of_the_root)])
