"""Counts what went wrong. The partitions keep the counts in their checkpoints, so that one worker can see them all."""

from collections import Counter
from collections.abc import Mapping

RECORDS, JUDGED, DEAD_LETTERS = "records", "judged", "dead_letters"
PLUGIN_FAULTS, FAILING, STUCK, GIVEN_UP = "plugin_faults", "failing", "stuck", "given_up"
MOVED, DELETED = "moved", "deleted"
"""With the causes of a gap, these are the kinds that are about an input."""


def tally_name(kind: str, subject: str = "") -> str:
    """Returns the stored name of a tally. Its kind has no space, so the first one parts it from the subject."""
    return f"{kind} {subject}".strip()


class Tallies:
    """Holds one partition's counts. They only rise, and only their sum over all partitions has a meaning."""

    def __init__(self, saved: Mapping[str, int]) -> None:
        self.changed = False
        self._counts = Counter(saved)

    def add(self, counts: Mapping[str, int]) -> None:
        self._counts.update(counts)
        self.changed |= bool(counts)

    def save(self) -> dict[str, int]:
        self.changed = False
        return dict(self._counts)
