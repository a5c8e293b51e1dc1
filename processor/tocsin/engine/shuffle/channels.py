"""An input channel holds the rows that one sender has sent to one root of a merge, until they are taken."""

from collections import deque
from dataclasses import dataclass

from tocsin.engine.shuffle.rows import Rows

RowPlace = tuple[int, int]
"""A row's watermark, and how many of the sender's rows had that watermark up to it. A replay finds the same."""


@dataclass(slots=True)
class WaitingBatch:
    """A shuffle batch whose rows from `next` on have yet to be taken."""

    offset: int
    rows: Rows
    next: int
    drained: int
    """The sender's `drained` as it had reported it before this batch."""
    epoch: int
    ceiling: int
    arrival: int

    @property
    def watermark(self) -> int:
        """The watermark of its next row."""
        return int(self.rows.watermarks[self.next])

    def place_of(self, watermark: int, inclusive: bool) -> int:
        """Returns where its rows before this watermark end, or those up to it. That is never before the next row."""
        return max(int(self.rows.watermarks.searchsorted(watermark, "right" if inclusive else "left")), self.next)


class InputChannel:
    """A channel exists only while rows wait in it."""

    def __init__(self, taken: int, last: RowPlace) -> None:
        self.held: deque[WaitingBatch] = deque()
        self.taken, self.last = taken, last
        """How many of the sender's rows have ever been taken, and the last of them."""

    def release(
        self, watermark: int, inclusive: bool, epoch: int, due: int, most: int | None, stop: RowPlace | None
    ) -> list[Rows]:
        """Takes the rows up to the watermark. It goes no further than `most` rows in all, or than the row at `stop`."""
        parts = []
        while self.held and (held := self.held[0]).epoch <= epoch and held.arrival < due:
            end = held.place_of(watermark, inclusive)
            if most is not None:
                end = min(end, held.next + max(most - self.taken, 0))
            if stop:
                first, past = held.place_of(stop[0], False), held.place_of(stop[0], True)
                end = min(end, past, first + max(stop[1] - self._taken_at(stop[0]), 0))
            if end > held.next:
                parts.append(held.rows if end - held.next == len(held.rows) else held.rows[held.next : end])
                newest = int(held.rows.watermarks[end - 1])
                self.last = newest, end - held.place_of(newest, False) + self._taken_at(newest)
                self.taken += end - held.next
                held.next = end
            if end < len(held.rows):
                break
            self.held.popleft()
        return parts

    @property
    def waiting(self) -> int:
        return sum(len(held.rows) - held.next for held in self.held)

    def _taken_at(self, watermark: int) -> int:
        return self.last[1] if self.last[0] == watermark else 0
