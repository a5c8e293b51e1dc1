"""The sending side of the shuffle: rows sorted by the partition of their key, with the sender's clock."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter

import numpy as np

from tocsin.engine.shuffle.batches import EVERYONE, Parcel
from tocsin.engine.shuffle.message_keys import Partitioner
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.shuffle.sender_reports import SenderStatus, Watermark, as_table
from tocsin.engine.state.records import END_OF_TIME, NO_CLOCK
from tocsin.language.model.streams import Stream

MOST_AHEAD = 200_000
"""Rows of one sender that may wait at their receivers for a slower sender."""
ROWS_A_PARCEL = 4096
_MOST_UNSORTED = 2**17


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
        self._partitioner = Partitioner(root, partitions)
        self._unsorted: list[Rows] = []
        self._unsorted_rows = 0
        self._epoch = self._arrival = 0
        self._sealed: list[tuple[int, Rows, int, int]] = []
        """The receiver, the rows, the epoch and the arrival of each parcel to be."""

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

    def take(
        self, status: SenderStatus, present: int, ceiling: int, newest: int, asks: bool
    ) -> Iterator[tuple[int, Parcel]]:
        """Gives each parcel after its receiver. The last is for everyone, and has the watermark."""
        self._seal()
        sealed, self._sealed, self.waiting = self._sealed, [], 0
        flow, root, sender = self._flow, self.root.name, self._sender
        present = present if present > self.clock else NO_CLOCK
        ceiling = ceiling if ceiling < self.clock else END_OF_TIME
        for receiver, rows, epoch, arrival in sealed:
            so_far = Watermark(sender, rows.clocks[-1], epoch, ceiling=ceiling, at=status.at)
            yield receiver, Parcel(flow, root, as_table(so_far), self._ids, rows, arrival)
        watermark = Watermark(sender, self.clock, self._epoch, present, ceiling, newest, *status)
        yield EVERYONE, Parcel(flow, root, as_table(watermark), asks=asks)

    def _seal(self) -> None:
        """Sorts the rows so far into parcels, so that later rows go into others."""
        if not self._unsorted:
            return
        rows, self._unsorted, self._unsorted_rows = Rows.joined(self._unsorted), [], 0
        counts = np.array([len(rows)])
        if self._partitions > 1:
            receivers = self._partitioner.partitions_of(rows.keys)
            # NumPy sorts small whole numbers in linear time.
            rows = rows.take(receivers.astype(np.min_scalar_type(self._partitions)).argsort(kind="stable"))
            counts = np.bincount(receivers)
        [having] = counts.nonzero()
        bounds = pairwise([0, *counts[having].cumsum().tolist()])
        for receiver, (first, end) in zip(having.tolist(), bounds, strict=True):
            for start in range(first, end, ROWS_A_PARCEL):
                part = rows[start : min(start + ROWS_A_PARCEL, end)]
                self._sealed.append((receiver, part, self._epoch, self._arrival))
