"""How far one queue of the outbox has been written, read and settled."""

from collections import OrderedDict, deque
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

PRIORITIES = 8
QUEUE_SIZE = 2**48
"""An effect's sequence is its queue's priority times this, plus its number in that queue."""
FAR = 1000
"""A reader would rather jump over this many messages than read through them."""

_MOST_MARKS = 200


class Cursor:
    """A queue holds one partition's effects of one priority for one destination.

    Its effects are numbered, so a repeat is skipped and a gap is seen. They are read in order, and settled in any
    order. The ledger's lock guards every call.
    """

    def __init__(self, saved: Mapping[str, Any], end: int) -> None:
        """`saved` is what `save` gave, and `end` is the offset at which the outbox ends."""
        self.emitted: int = saved["emitted"]
        self.committed = self.emitted
        """This many are known to be in the outbox, all of them before `committed_end`."""
        self.committed_end = end
        self.inherited = self.emitted
        """An earlier reader may have delivered any of this many."""
        self._last_emitted_at = 0
        self._load(saved)

    def _load(self, saved: Mapping[str, Any]) -> None:
        self.read: int = saved["settled"]
        """The number of the next effect to read."""
        self.read_offset: int = saved["offset"]
        """That effect does not lie before this offset."""
        self.pending: OrderedDict[int, tuple[int, int]] = OrderedDict()
        """The offset and the size of each effect that is read but not settled."""
        self.pending_bytes = 0
        self._settled_ahead = deque((run["first"], run["end"]) for run in saved.get("also_settled", ()))
        # A mark lets the reader jump to an effect that lies far behind the one before it.
        self._marks = [(m["number"], m["offset"]) for m in saved.get("marks", ()) if m["number"] < self.emitted]

    @property
    def backlog(self) -> int:
        unread = self.emitted - self.read - sum(end - first for first, end in self._settled_ahead)
        return unread + len(self.pending)

    @property
    def first_unsettled(self) -> int:
        return next(iter(self.pending), self.read)

    def emit(self, offset: int) -> int:
        """Numbers a new effect, which will not lie before the offset."""
        if self.read == self.emitted:
            self.read_offset = offset
        elif offset - self._last_emitted_at > FAR:
            self._marks[_MOST_MARKS - 1 :] = []
            self._marks.append((self.emitted, offset))
        self._last_emitted_at = offset
        self.emitted += 1
        return self.emitted - 1

    def take(self, offset: int, size: int) -> None:
        """Notes that the next effect has been read, at that offset or later."""
        self.pending[self.read] = offset, size
        self.pending_bytes += size
        self.skip_to(self.read + 1)

    def skip_to(self, number: int) -> int:
        """Goes on to the first unsettled effect from that number. Gives how many unsettled ones it has passed."""
        passed = max(0, number - self.read)
        self.read += passed
        while self._settled_ahead and self._settled_ahead[0][0] <= self.read:
            first, end = self._settled_ahead.popleft()
            passed -= max(0, min(end, number) - first)
            self.read = max(self.read, end)
        while self._marks and self._marks[0][0] <= self.read:
            self.read_offset = max(self.read_offset, self._marks.pop(0)[1])
        return passed

    def settle(self, number: int) -> None:
        self.pending_bytes -= self.pending.pop(number)[1]

    def rewind(self) -> None:
        """Forgets what has been read but not settled, so that it is read again."""
        self.inherited = max(self.inherited, self.read)
        self._load(self.save())

    def save(self) -> dict[str, Any]:
        numbers = [*self.pending, self.read]
        between = [(earlier + 1, later) for earlier, later in pairwise(numbers)]
        marks = [(self.read, self.read_offset), *self._marks] if self.pending else self._marks
        return {
            "emitted": self.emitted,
            "settled": numbers[0],
            "offset": self.pending[numbers[0]][0] if self.pending else self.read_offset,
            "also_settled": [{"first": a, "end": b} for a, b in [*between, *self._settled_ahead] if a < b],
            "marks": [{"number": number, "offset": offset} for number, offset in marks],
        }
