"""This module defines what a shuffle's senders report of their time, and what a receiver concludes from it.

A shuffled task has a sender in every partition, and takes their rows in order of watermark. So it has to know how long
to wait for a sender that sends nothing. `Summary` draws two bounds from the latest reports:

- Rows may go on up to the `reach`: the least of the senders' presents. Idle time counts here, so a quiet partition
  doesn't delay the others' alerts.
- Windows may close up to the `ceiling`: the least of their watermarks. Idle time doesn't count here, so the quiet
  partition's next records aren't late. The task gets this bound as a *hold*.

A sender that reports itself `idle` is left out of both, as in Flink. That is one that has had no record at all, or is
at its end under `--until-end`. An idle sender with open windows reports a *watermark hold* instead, and is waited for.

A merely quiet sender stops holding the others back by raising its own watermark, with a `follow` tick. Only it knows
that nothing is left to read. If its worker dies, its reports stop and the receivers wait.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tocsin.columns.flat import Array
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK

LAST_RANK = 2**31
_MOST_SNAPSHOTS = 16


class SenderStatus(NamedTuple):
    """What a sender says of itself. The times are by the wall clock or, in a backtest, by any counter."""

    at: int
    idle: bool = False
    """Whether it need not be waited for, as of `at`."""
    drained: int = 0
    """The sender has sent all that comes of the input which existed at this time."""
    holds_watermark: bool = False
    """Whether it would be idle but for open windows. It is waited for, or their flushes would be late.

    It doesn't keep a run from finishing.
    """


class SenderReport(NamedTuple):
    """All that one sender says. Several are held as an array of int64, with a row for each sender."""

    sender: int
    watermark: int = NO_WATERMARK
    """None of the sender's later rows has an earlier watermark."""
    epoch: int = 0
    """None of the sender's later rows is for earlier stored rules."""
    present: int = NO_WATERMARK
    """How far idle time has brought it. Other senders' rows up to there need not wait for it."""
    ceiling: int = END_OF_TIME
    """Rows may yet come through it that are dated just after this, so no window may close past it."""
    newest: int = NO_WATERMARK
    """How far records have brought the declared stream that its rows come from, for slower partitions to follow."""
    at: int = 0
    """This field and those after it are the sender's `SenderStatus`."""
    idle: int = False
    drained: int = 0
    holds_watermark: int = False


_FIELDS = len(SenderReport._fields)
SENDER, WATERMARK, EPOCH, PRESENT, CEILING, NEWEST, AT, IDLE, DRAINED, HOLDS_WATERMARK = range(_FIELDS)
"""The place of each field of a report."""


def as_table(*reports: SenderReport) -> Array:
    return np.array(reports, np.int64)


class Senders:
    """The latest report of each of a merge's senders. They go by *rank*: by their root first, and then by partition."""

    def __init__(self, count: int) -> None:
        self._table = as_table(SenderReport(0)).T.repeat(count, axis=1)
        """The reports, with a row for each field and a column for each rank."""
        self._snapshots: list[tuple[Array, Array]] = []
        """From the oldest on: when each sender had last reported, and its reach then."""
        self._summary: Summary | None = None

    def hear(self, first_rank: int, reports: Array) -> None:
        """Takes the reports of one root's senders. A watermark never goes back."""
        ranks, table = reports[:, SENDER] + first_rank, self._table
        watermarks = np.maximum(table[WATERMARK][ranks], reports[:, WATERMARK])
        table[:, ranks] = reports.T
        table[WATERMARK][ranks] = watermarks
        self._summary = None

    def remember(self) -> None:
        """Notes where all senders stand, in case one reports later that it was idle at this time."""
        snapshots = self._snapshots
        snapshots.append((self._table[AT].copy(), np.maximum(self._table[WATERMARK], self._table[PRESENT])))
        while len(snapshots) > 1 and snapshots[1][0].max() <= self.summary.least.at:
            del snapshots[0]
        if len(snapshots) > _MOST_SNAPSHOTS:  # To forget one can only make rows wait for a later report.
            del snapshots[_MOST_SNAPSHOTS // 2]

    def stop_waiting(self) -> None:
        """Moves every sender's present past all watermarks, until it reports again."""
        self._table[PRESENT] = np.maximum(self._table[PRESENT], self.summary.most.watermark + 1)
        self._summary = None

    def get(self, field: int, rank: int) -> int:
        return int(self._table[field, rank])

    @property
    def summary(self) -> "Summary":
        """What follows from the reports. It is valid until the next change."""
        if self._summary is None:
            self._summary = Summary(self._table, self._snapshots)
        return self._summary


class Summary:
    """What follows from all senders' reports. Each answer is worked out once, when it is first needed."""

    def __init__(self, table: Array, snapshots: list[tuple[Array, Array]]) -> None:
        self._table, self._snapshots = table, snapshots
        self.least, self.most = SenderReport(*table.min(axis=1).tolist()), SenderReport(*table.max(axis=1).tolist())
        """The least and the greatest value of each field."""

    @cached_property
    def ceiling(self) -> int:
        """The time up to which windows may close: how far records have brought the senders that aren't idle."""
        if not self.most.idle:
            return min(self.least.watermark, self.least.ceiling)
        return int(self._table[[WATERMARK, CEILING]].min(initial=END_OF_TIME, where=self._table[IDLE] == 0))

    @cached_property
    def watermark_hold(self) -> int:
        """The least watermark of the senders that hold theirs."""
        if not self.most.holds_watermark:
            return END_OF_TIME
        return int(self._table[WATERMARK].min(initial=END_OF_TIME, where=self._table[HOLDS_WATERMARK] != 0))

    @property
    def are_all_idle(self) -> bool:
        """Whether every sender is idle, with or without a watermark hold."""
        if self.least.idle or not self.most.holds_watermark:
            return bool(self.least.idle)
        return bool((self._table[IDLE] | self._table[HOLDS_WATERMARK]).all())

    @cached_property
    def reach(self) -> tuple[int, int]:
        """The last watermark, and within it the last rank, up to which rows need wait for no sender."""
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
        """Returns how far each sender is known to have come by that time."""
        reaches = np.full(len(latest), NO_WATERMARK)
        for said_at, said in (*self._snapshots, (self._table[AT], latest)):
            np.copyto(reaches, said, where=said_at <= time)
        return reaches


def _lowest(values: Array) -> tuple[int, int]:
    rank = int(values.argmin())
    return int(values[rank]), rank
