"""The sending side of the shuffle: rows sorted by the partition of their key, with the sender's clock."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tocsin import avro
from tocsin.engine.message_keys import partitions_of
from tocsin.engine.packed_rows import pack_rows, unpack_rows
from tocsin.engine.records import END_OF_TIME, NO_CLOCK
from tocsin.engine.rows import NO_ROWS, Rows
from tocsin.language.streams import Stream

MOST_AHEAD = 200_000
"""Rows of one sender that may wait at their receivers for a slower sender."""
ROWS_A_PARCEL = 4096
_MOST_UNSORTED = 2**17


class SenderStatus(NamedTuple):
    """What a sender says of itself. The times are the wall's or, in a backtest, those of any counter."""

    at: int
    resting: bool = False
    """As of then, it was idle and need not be waited for."""
    drained: int = 0
    """It has sent all that comes of the input which existed at this time."""
    holding: bool = False
    """It is idle, but has open periods. It is waited for, or their flushes would be late; and it holds up no finish."""


class SenderTimes(NamedTuple):
    """What a sender knows of time, besides its clock."""

    present: int | None = None
    """How far idle time has brought it. Other senders' rows up to there need not wait for it."""
    ceiling: int | None = None
    """Rows may yet come through it that are dated just after this, so no period may close past it."""
    newest: int | None = None
    """How far records have brought the declared stream that its rows come from, for slower partitions to follow."""


@dataclass(slots=True)
class Parcel:
    flow: str
    root: str
    sender: int
    clock: int
    """None of the sender's later rows has an earlier one."""
    status: SenderStatus
    ids: Sequence[str] = ()
    """Of the carried columns."""
    rows: Rows = NO_ROWS
    epoch: int = 0
    """Of the stored rules that its rows are for. None of the sender's later rows is for an earlier one."""
    times: SenderTimes = SenderTimes()  # noqa: RUF009
    arrival: int = 0
    """Its rows are to see the tables as of this time."""


class Post:
    """What one partition sends to one root of a shuffled flow."""

    def __init__(self, flow: str, root: Stream, carried: Sequence[int], sender: int, partitions: int) -> None:
        self.root = root
        self.clock = NO_CLOCK
        self.ceiling = END_OF_TIME
        """The lowest that its flow has had since the last parcels were taken."""
        self.waiting = 0
        self.sent: deque[tuple[int, int]] = deque()
        """The last clock and the number of rows of each lot that the receivers may still be holding."""
        self._flow, self._sender, self._partitions = flow, sender, partitions
        self._ids = [root.column_ids[place] for place in carried]
        self._unsorted: list[Rows] = []
        self._unsorted_rows = 0
        self._epoch = self._arrival = 0
        self._sealed: list[tuple[int, Parcel]] = []

    def add(self, rows: Rows, clock: int) -> None:
        if rows:
            if rows.clocks[0] < self.clock:  # It has followed a partition that is further on.
                rows = replace(rows, clocks=np.maximum(rows.clocks, self.clock))
            self.waiting += len(rows)
            self.sent.append((int(rows.clocks[-1]), len(rows)))
            self._unsorted.append(rows)
            self._unsorted_rows += len(rows)
        self.advance(clock)
        if self._unsorted_rows >= min(ROWS_A_PARCEL * self._partitions, _MOST_UNSORTED):
            self._seal()

    def advance(self, clock: int) -> None:
        self.clock = max(self.clock, clock)

    def ahead_of(self, clock: int) -> int:
        """About how many of its rows are past the clock."""
        while self.sent and self.sent[0][0] <= clock:
            self.sent.popleft()
        return sum(map(itemgetter(1), self.sent))

    def begin_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._seal()
            self._epoch = epoch

    def arrive(self, arrival: int) -> None:
        if arrival > self._arrival:
            self._seal()
            self._arrival = arrival

    def take(self, status: SenderStatus, times: SenderTimes) -> list[tuple[int, Parcel]]:
        """Every receiver gets at least one parcel, for the sake of the clock."""
        self._seal()
        parcels, self._sealed, self.waiting = self._sealed, [], 0
        for _, parcel in parcels:
            parcel.status, parcel.times = SenderStatus(status.at), SenderTimes(ceiling=times.ceiling)
        last = self._parcel(NO_ROWS, self.clock)
        last.status, last.times = status, times
        return [*parcels, *((receiver, last) for receiver in range(self._partitions))]

    def _seal(self) -> None:
        """Sorts the rows so far into parcels, so that later rows go into others."""
        if not self._unsorted:
            return
        rows, self._unsorted, self._unsorted_rows = Rows.joined(self._unsorted), [], 0
        ends = [len(rows)]
        if self._partitions > 1:
            receivers = partitions_of(self.root, rows.keys, self._partitions)
            # NumPy sorts small whole numbers in linear time.
            rows = rows.take(receivers.astype(np.min_scalar_type(self._partitions)).argsort(kind="stable"))
            ends = np.bincount(receivers).cumsum().tolist()
        for receiver, (first, end) in enumerate(pairwise([0, *ends])):
            for start in range(first, end, ROWS_A_PARCEL):
                part = rows[start : min(start + ROWS_A_PARCEL, end)]
                self._sealed.append((receiver, self._parcel(part, int(part.clocks[-1]))))

    def _parcel(self, rows: Rows, clock: int) -> Parcel:
        ids, status = self._ids if rows else (), SenderStatus(0)
        return Parcel(
            self._flow, self.root.name, self._sender, clock, status, ids, rows, self._epoch, arrival=self._arrival
        )


def split(parcel: Parcel, size: int) -> list[Parcel]:
    """Only the last part says all that the whole did."""
    if len(parcel.rows) <= size:
        return [parcel]
    *runs, last = (parcel.rows[start : start + size] for start in range(0, len(parcel.rows), size))
    part = replace(parcel, status=SenderStatus(parcel.status.at), times=SenderTimes(ceiling=parcel.times.ceiling))
    parts = [replace(part, clock=int(rows.clocks[-1]), rows=rows) for rows in runs]
    return [*parts, replace(parcel, rows=last)]


def encode_parcel(parcel: Parcel) -> bytes:
    return avro.encode(
        "parcel",
        flow=parcel.flow,
        root=parcel.root,
        sender=parcel.sender,
        clock=parcel.clock,
        ids=parcel.ids,
        length=len(parcel.rows),
        rows=pack_rows(parcel.rows),
        epoch=parcel.epoch,
        arrival=parcel.arrival,
        **parcel.status._asdict(),
        **parcel.times._asdict(),
    )


def decode_parcel(data: bytes) -> Parcel:
    record = avro.decode("parcel", data)
    status = SenderStatus(record["at"], record["resting"], record["drained"], record["holding"])
    rows = unpack_rows(record["rows"], record["length"], record["version"])
    return Parcel(
        record["flow"],
        record["root"],
        record["sender"],
        record["clock"],
        status,
        record["ids"],
        rows,
        record["epoch"],
        SenderTimes(record["present"], record["ceiling"], record["newest"]),
        record["at"] if record["arrival"] is None else record["arrival"],
    )
