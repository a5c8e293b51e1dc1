"""What the senders of a shuffle say of their time, and what a receiver concludes from all of them together."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tocsin.columns.flat import Array
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK

LAST_RANK = 2**31
_MOST_SNAPSHOTS = 16


class SenderStatus(NamedTuple):
    """What a sender says of itself. The times are the wall's or, in a backtest, those of any counter."""

    at: int
    idle: bool = False
    """As of then, it was idle and need not be waited for."""
    drained: int = 0
    """It has sent all that comes of the input which existed at this time."""
    holds_watermark: bool = False
    """It is idle, but has open periods. It is waited for, or their flushes would be late; and it holds up no finish."""


class SenderReport(NamedTuple):
    """All that one sender says. Several are held as an array of int64, with a row for each sender."""

    sender: int
    watermark: int = NO_WATERMARK
    """None of the sender's later rows has an earlier one."""
    epoch: int = 0
    """None of the sender's later rows is for earlier stored rules."""
    present: int = NO_WATERMARK
    """How far idle time has brought it. Other senders' rows up to there need not wait for it."""
    ceiling: int = END_OF_TIME
    """Rows may yet come through it that are dated just after this, so no period may close past it."""
    newest: int = NO_WATERMARK
    """How far records have brought the declared stream that its rows come from, for slower partitions to follow."""
    at: int = 0
    """This and the rest are its `SenderStatus`."""
    idle: int = False
    drained: int = 0
    holds_watermark: int = False


SENDER, WATERMARK, EPOCH, PRESENT, CEILING, NEWEST, AT, IDLE, DRAINED, HOLDS_WATERMARK = range(
    len(SenderReport._fields)
)


def as_table(*reports: SenderReport) -> Array:
    return np.array(reports, np.int64)


class Senders:
    """The latest watermark of each of a merge's senders, by its rank: its root's number, and then its own."""

    def __init__(self, count: int) -> None:
        self._table = as_table(SenderReport(0)).T.repeat(count, axis=1)
        """It has a row for each field."""
        self._snapshots: list[tuple[Array, Array]] = []
        """From the oldest on: when each sender had last spoken, and its reach then."""
        self._summary: Summary | None = None

    def hear(self, first_rank: int, reports: Array) -> None:
        ranks, table = reports[:, SENDER] + first_rank, self._table
        watermarks = np.maximum(table[WATERMARK][ranks], reports[:, WATERMARK])
        table[:, ranks], self._summary = reports.T, None
        table[WATERMARK][ranks] = watermarks

    def remember(self) -> None:
        """Notes where all senders stand, in case a resting one turns out to have been idle at this time."""
        snapshots = self._snapshots
        snapshots.append((self._table[AT].copy(), np.maximum(self._table[WATERMARK], self._table[PRESENT])))
        while len(snapshots) > 1 and snapshots[1][0].max() <= self.summary.least.at:
            del snapshots[0]
        if len(snapshots) > _MOST_SNAPSHOTS:  # To forget one can only make rows wait for a later watermark.
            del snapshots[_MOST_SNAPSHOTS // 2]

    def stop_waiting(self) -> None:
        self._table[PRESENT], self._summary = np.maximum(self._table[PRESENT], self.summary.most.watermark + 1), None

    def get(self, field: int, rank: int) -> int:
        return int(self._table[field, rank])

    @property
    def summary(self) -> "Summary":
        """It holds until the next change."""
        if self._summary is None:
            self._summary = Summary(self._table, self._snapshots)
        return self._summary


class Summary:
    """What follows from all senders' watermarks. Each answer is worked out once, when it is first needed."""

    def __init__(self, table: Array, snapshots: list[tuple[Array, Array]]) -> None:
        self._table, self._snapshots = table, snapshots
        self.least, self.most = SenderReport(*table.min(axis=1).tolist()), SenderReport(*table.max(axis=1).tolist())
        """The least and the greatest value of each field."""

    @cached_property
    def ceiling(self) -> int:
        """How far the senders that don't rest have come by their records."""
        if not self.most.idle:
            return min(self.least.watermark, self.least.ceiling)
        return int(self._table[[WATERMARK, CEILING]].min(initial=END_OF_TIME, where=self._table[IDLE] == 0))

    @cached_property
    def watermark_hold(self) -> int:
        """The least clock of the senders that are holding."""
        if not self.most.holds_watermark:
            return END_OF_TIME
        return int(self._table[WATERMARK].min(initial=END_OF_TIME, where=self._table[HOLDS_WATERMARK] != 0))

    @property
    def are_all_idle(self) -> bool:
        return bool(
            self.least.idle or (self.most.holds_watermark and (self._table[IDLE] | self._table[HOLDS_WATERMARK]).all())
        )

    @cached_property
    def reach(self) -> tuple[int, int]:
        """The last clock, and of that clock the last rank, up to which no sender need be waited for."""
        reaches = np.maximum(self._table[WATERMARK], self._table[PRESENT])
        sure = _lowest(reaches)
        if not self.most.idle:
            return sure
        # A sender is left out only of what was sent before it was last seen idle. One whose worker has
        # died says nothing more, and so is waited for.
        then = self._reaches_at(self.least.at, reaches)
        if self.least.idle:
            return max(sure, (int(then.max()), LAST_RANK))
        return max(sure, _lowest(np.where(self._table[IDLE], np.iinfo(np.int64).max, then)))

    def _reaches_at(self, time: int, latest: Array) -> Array:
        """Gives how far each sender is known to have come by that time."""
        reaches = np.full(len(latest), NO_WATERMARK)
        for said_at, said in (*self._snapshots, (self._table[AT], latest)):
            np.copyto(reaches, said, where=said_at <= time)
        return reaches


def _lowest(values: Array) -> tuple[int, int]:
    rank = int(values.argmin())
    return int(values[rank]), rank
