"""What a run has done, for its log and its last line."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field

from tocsin.engine.outputs import Outputs
from tocsin.errors import RunError

log = logging.getLogger(__name__)

BAD_RECORDS = "bad records"
_BAD_RECORDS_LOGGED = 10
"""A minute. The rest are only counted."""


@dataclass
class Summary:
    records: int = 0
    seconds: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)
    _logged: int = 0
    _logged_since: float = 0.0

    def add(self, outputs: Outputs) -> None:
        self.counts["firings"] += sum(fired.listed for fired in outputs.firings)
        self.counts.update(outputs.counts)

    def bad_record(self, where: str, reason: str) -> None:
        self.counts[BAD_RECORDS] += 1
        if time.monotonic() - self._logged_since > 60:
            self._logged, self._logged_since = 0, time.monotonic()
        self._logged += 1
        if self._logged <= _BAD_RECORDS_LOGGED:
            more = " (more are only counted, for a minute)" if self._logged == _BAD_RECORDS_LOGGED else ""
            log.warning("bad record at %s: %s%s", where, reason, more)

    def require_a_good_record(self) -> None:
        """A file without one is the wrong file, and "no firings" would be a false comfort."""
        if 0 < self.records == self.counts[BAD_RECORDS]:
            raise RunError("every record of the input was refused, for the reasons above")

    def __str__(self) -> str:
        counts = {"firings": 0} | +self.counts
        return "; ".join(
            [
                f"read {self.records:,} records in {self.seconds:.2f} s",
                *(f"{what}: {n:,}" for what, n in counts.items()),
            ]
        )
