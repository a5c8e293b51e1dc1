"""Decides when a partition sends its sender reports to the shuffle's receivers."""

from tocsin.plugin import MILLISECOND, SECOND

_FOR_EACH_PARTITION = 60 * MILLISECOND
_LONGEST_SILENCE = 30 * SECOND


class ReportPace:
    """A partition that has work reports at each commit, and asks all others to answer.

    While none has work, they only report that time passes. The more partitions there are, the more that costs, so the
    less often they do. All go by the same beat of the wall clock, so a worker's reports travel together.
    """

    def __init__(self, partitions: int) -> None:
        self.has_worked = True
        """Whether the partition has started, read records or taken other rules since its last report."""
        self._is_owed = False
        self._interval = min(partitions * _FOR_EACH_PARTITION, _LONGEST_SILENCE)
        self._beat = 0

    @property
    def is_due(self) -> bool:
        return self.has_worked or self._is_owed

    def note_asked(self) -> None:
        self._is_owed = True

    def note_look(self, wall: int) -> None:
        if (beat := wall // self._interval) != self._beat:
            self._beat, self._is_owed = beat, True

    def note_told(self) -> None:
        self.has_worked = self._is_owed = False
