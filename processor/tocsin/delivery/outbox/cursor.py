"""Tracks how far one band of a delivery queue has been written, read and settled."""

from collections import OrderedDict, deque
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

PRIORITIES = 8
BAND_SIZE = 2**48
"""An effect's sequence is its band's priority times this, plus its number in that band."""
UNQUEUED = -1
"""This is the sequence of an effect that is for the correlator. It is in no band, so its destination passes over it."""
FAR = 1000
"""A reader would rather jump over this many messages than read through them."""

_MOST_JUMPS = 200

Saved = Mapping[str, Any]


class Cursor:
    """A cursor is the position in one band: one partition's effects of one priority for one destination.

    The effects are numbered, so a repeat is skipped and a gap is seen. They are read in order, and settled in any
    order. The caller must hold `OutboxCursors.lock`.
    """

    def __init__(self, saved: Saved, end: int) -> None:
        """`saved` is what `save` returned, and `end` is the offset at which the outbox ends."""
        self.emitted: int = saved["emitted"]
        self.committed = self.emitted
        """This many effects are known to be in the outbox, all of them before `committed_end`."""
        self.committed_end = end
        self.inherited = self.emitted
        """An earlier reader may have delivered any effect with a lower number than this."""
        self._last_emitted_at = 0
        self._load(saved)

    def _load(self, saved: Saved) -> None:
        self.read: int = saved["settled"]
        """This is the number of the next effect to read."""
        self.read_offset: int = saved["offset"]
        """That effect does not lie before this offset."""
        self.pending: OrderedDict[int, tuple[int, int]] = OrderedDict()
        """This has the offset and the size of each effect that is read but not settled, by its number."""
        self.pending_bytes = 0
        self._settled_ahead = deque((run["first"], run["end"]) for run in saved.get("also_settled", ()))
        # A jump (stored as a "mark") is the number and the offset of an effect that lies far after the one before it.
        self._jumps = [(m["number"], m["offset"]) for m in saved.get("marks", ()) if m["number"] < self.emitted]

    @property
    def backlog(self) -> int:
        unread = self.emitted - self.read - sum(end - first for first, end in self._settled_ahead)
        return unread + len(self.pending)

    @property
    def first_unsettled(self) -> int:
        return next(iter(self.pending), self.read)

    def emit(self, offset: int) -> int:
        """Returns the number of a new effect, which will not lie before the offset."""
        if self.read == self.emitted:
            self.read_offset = offset
        elif offset - self._last_emitted_at > FAR:
            self._jumps[_MOST_JUMPS - 1 :] = []
            self._jumps.append((self.emitted, offset))
        self._last_emitted_at = offset
        self.emitted += 1
        return self.emitted - 1

    def take(self, offset: int, size: int) -> None:
        """Notes that the next effect has been read, at that offset or later."""
        self.pending[self.read] = offset, size
        self.pending_bytes += size
        self.skip_to(self.read + 1)

    def skip_to(self, number: int) -> int:
        """Goes on to the first unsettled effect from that number, and returns how many unsettled ones it has passed."""
        passed = max(0, number - self.read)
        self.read += passed
        while self._settled_ahead and self._settled_ahead[0][0] <= self.read:
            first, end = self._settled_ahead.popleft()
            passed -= max(0, min(end, number) - first)
            self.read = max(self.read, end)
        while self._jumps and self._jumps[0][0] <= self.read:
            self.read_offset = max(self.read_offset, self._jumps.pop(0)[1])
        return passed

    def settle(self, number: int) -> None:
        self.pending_bytes -= self.pending.pop(number)[1]

    def rewind(self) -> None:
        """Forgets what has been read but not settled, so that it is read again."""
        self.inherited = max(self.inherited, self.read)
        self._load(self.save())

    def save(self) -> dict[str, Any]:
        """Returns the cursor as a checkpoint stores it."""
        numbers = [*self.pending, self.read]
        between = [(earlier + 1, later) for earlier, later in pairwise(numbers)]
        jumps = [(self.read, self.read_offset), *self._jumps] if self.pending else self._jumps
        return {
            "emitted": self.emitted,
            "settled": numbers[0],
            "offset": self.pending[numbers[0]][0] if self.pending else self.read_offset,
            "also_settled": [{"first": a, "end": b} for a, b in [*between, *self._settled_ahead] if a < b],
            "marks": [{"number": number, "offset": offset} for number, offset in jumps],
        }
