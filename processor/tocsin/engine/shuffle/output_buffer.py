"""An output buffer is the sending side of the shuffle. It sorts rows into batches by the partition of their key."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter

import numpy as np

from tocsin.engine.shuffle.batches import EVERYONE, ShuffleBatch
from tocsin.engine.shuffle.message_keys import Partitioner
from tocsin.engine.shuffle.rows import BEGINNING, NO_ROWS, Rows
from tocsin.engine.shuffle.sender_reports import SenderReport, SenderStatus, as_table
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.language.model.streams import Stream

MOST_AHEAD = 200_000
"""How many rows of one sender may wait at their receivers for a slower sender."""
ROWS_A_BATCH = 4096
_MOST_UNSORTED = 2**17


class OutputBuffer:
    """A buffer holds what one partition is to send to one root of a shuffled stage, until the next commit."""

    def __init__(self, stage: str, root: Stream, ids: Sequence[str], sender: int, partitions: int) -> None:
        self.root, self.ids = root, ids
        self.watermark = NO_WATERMARK
        self.ceiling = END_OF_TIME
        """The lowest ceiling that the sending task has had since the last `take`."""
        self.tells_all = False
        """Whether every receiver is to hear where the input begins and where tables change, even one that gets no row.

        A roster needs that, since it is about the keys that have no records.
        """
        self.is_cut_off = False
        """Whether its input has had records before the first that is read."""
        self._untold: dict[int, int] = {}
        self.waiting = 0
        self.sent: deque[tuple[int, int]] = deque()
        """The last watermark and the number of rows of each lot that the receivers may still be holding."""
        self._stage, self._sender, self._partitions = stage, sender, partitions
        self._partitioner = Partitioner(root, partitions)
        self._unsorted: list[Rows] = []
        self._unsorted_rows = 0
        self._epoch = self._arrival = 0
        self._sealed: list[tuple[int, Rows, int, int, int]] = []
        """The receiver, rows, last watermark, epoch and arrival of each batch that is yet to be taken."""

    def add(self, rows: Rows, watermark: int) -> None:
        if self.tells_all and (rows or watermark > self.watermark):
            self._tell_all(max(int(rows.watermarks[0]) if rows else watermark, self.watermark))
        if rows:
            if rows.watermarks[0] < self.watermark:  # It has followed a partition that is further on.
                rows = replace(rows, watermarks=np.maximum(rows.watermarks, self.watermark))
            self.waiting += len(rows)
            self.sent.append((int(rows.watermarks[-1]), len(rows)))
            self._unsorted.append(rows)
            self._unsorted_rows += len(rows)
        self.advance(watermark)
        if self._unsorted_rows >= min(ROWS_A_BATCH * self._partitions, _MOST_UNSORTED):
            self._seal()

    def advance(self, watermark: int) -> None:
        self.watermark = max(self.watermark, watermark)

    def forget_up_to(self, watermark: int) -> None:
        """Drops from `sent` the lots that the receivers have taken by this watermark."""
        while self.sent and self.sent[0][0] <= watermark:
            self.sent.popleft()

    @property
    def ahead(self) -> int:
        """About how many of its rows the receivers are still holding."""
        return sum(map(itemgetter(1), self.sent))

    def begin_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._seal()
            self._epoch = epoch

    def arrive(self, arrival: int, changes: Mapping[int, int]) -> None:
        """`changes` has when some changes of tables were due, and how long that was before the next record arrived."""
        if arrival > self._arrival:
            self._seal()
            self._untold = dict(list(self._untold.items())[:1]) | dict(changes)
            self._arrival = arrival

    def take(
        self, status: SenderStatus, present: int, ceiling: int, newest: int, asks: bool
    ) -> Iterator[tuple[int, ShuffleBatch]]:
        """Yields each batch with its receiver. The last is for everyone, and has the sender's report."""
        self._seal()
        sealed, self._sealed, self.waiting = self._sealed, [], 0
        stage, root, sender = self._stage, self.root.name, self._sender
        present = present if present > self.watermark else NO_WATERMARK
        ceiling = ceiling if ceiling < self.watermark else END_OF_TIME
        for receiver, rows, watermark, epoch, arrival in sealed:
            so_far = SenderReport(sender, watermark, epoch, ceiling=ceiling, at=status.at)
            yield receiver, ShuffleBatch(stage, root, as_table(so_far), self.ids, rows, arrival)
        report = SenderReport(sender, self.watermark, self._epoch, present, ceiling, newest, *status)
        yield EVERYONE, ShuffleBatch(stage, root, as_table(report), asks=asks)

    def _tell_all(self, reached: int) -> None:
        """Tells every receiver what has happened on the way to the watermark of the next record.

        A beginning is a row, which a replay of the app makes again. A table's change is a batch with no rows, since a
        replay takes those from the journal.
        """
        untold, self._untold = self._untold, {}
        told = [(NO_ROWS, max(reached - lag, self.watermark), due) for due, lag in untold.items()]
        if self.watermark == NO_WATERMARK < reached:
            # If the input is cut off, the receivers need to know before they take any other sender's rows.
            places = [NO_WATERMARK, reached] if self.is_cut_off else [reached]
            told = [(Rows.of([(at, BEGINNING, reached, *[None] * len(self.ids))]), at, self._arrival) for at in places]
        for rows, watermark, arrival in told:
            self._sealed += [(receiver, rows, watermark, self._epoch, arrival) for receiver in range(self._partitions)]
            self.waiting += 1

    def _seal(self) -> None:
        """Sorts the rows so far into batches, so that later rows go into others."""
        if not self._unsorted:
            return
        rows = Rows.joined(self._unsorted)
        self._unsorted, self._unsorted_rows = [], 0
        counts = np.array([len(rows)])
        if self._partitions > 1:
            receivers = self._partitioner.partitions_of(rows.keys)
            # NumPy sorts small whole numbers in linear time.
            rows = rows.take(receivers.astype(np.min_scalar_type(self._partitions)).argsort(kind="stable"))
            counts = np.bincount(receivers)
        [having] = counts.nonzero()
        bounds = pairwise([0, *counts[having].cumsum().tolist()])
        for receiver, (first, end) in zip(having.tolist(), bounds, strict=True):
            for start in range(first, end, ROWS_A_BATCH):
                part = rows[start : min(start + ROWS_A_BATCH, end)]
                self._sealed.append((receiver, part, int(part.watermarks[-1]), self._epoch, self._arrival))
