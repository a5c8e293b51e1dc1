"""A merge is the receiving side of the shuffle. It releases all senders' rows in the order of their watermarks.

Rows that wait are never saved. They are read again from the shuffle topic, so the state is only a place in it. No step
does Python work for a sender that has no rows here.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tocsin.engine.shuffle.batches import ShuffleBatch
from tocsin.engine.shuffle.channels import InputChannel, RowPlace, WaitingBatch
from tocsin.engine.shuffle.rows import NO_ROWS, Rows, side_by_side
from tocsin.engine.shuffle.sender_reports import DRAINED, LAST_RANK, WATERMARK, Senders, SenderStatus
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.language.model.plan import Plan
from tocsin.language.model.stages import Stage


class Progress(NamedTuple):
    """How far a merge has come. Between two of these, it took its rows in their natural order."""

    watermark: int
    taken: dict[str, dict[int, int]]
    """For each root, how many rows of each sender were taken. A sender is left out if its count hasn't changed."""

    def since(self, earlier: "Progress | None") -> "Progress":
        """Leaves out the senders whose counts were the same then."""
        if earlier is None:
            return self
        changes = {root: dict(counts.items() - earlier.taken[root].items()) for root, counts in self.taken.items()}
        return Progress(self.watermark, changes)

    def agrees_with(self, goal: "Progress") -> bool:
        counts = ((self.taken.get(root, {}), each) for root, senders in goal.taken.items() for each in senders.items())
        return self.watermark == goal.watermark and all(own.get(sender, 0) == count for own, (sender, count) in counts)


@dataclass
class _Root:
    name: str
    first_rank: int
    nulls: dict[str, Any]
    """The NULL of each carried column, by its id."""
    taken: dict[int, int] = field(default_factory=dict)
    last: dict[int, RowPlace] = field(default_factory=dict)
    """The place of each sender's last row that was taken."""
    unsaved: set[int] = field(default_factory=set)
    read_to: int = 0
    """The rows before this offset are in hand or taken, but for those of `places`."""
    places: dict[int, Sequence[int]] = field(default_factory=dict)
    """After a restore, for each sender whose rows are being read again: an offset, and how many there are taken."""
    stops: Sequence[RowPlace] = ()


class Merge:
    """A merge serves one shuffled task. `receive` takes batches, and `release` returns the rows whose turn has come."""

    def __init__(self, plan: Plan, stage: Stage, partitions: int) -> None:
        self.watermark = NO_WATERMARK
        self.epoch = 0
        """Rows for later stored rules wait until every sender has come to those, and all earlier rows are through."""
        self.channels: dict[int, InputChannel] = {}
        """The input channels in which rows wait, by their sender's rank."""
        self.went_back = False
        """Whether the last release began before the one before it ended, for a sender that had been left out."""
        self.stopped_at: int | None = None
        """If the last release stopped for a table's change: the time as of which the next row sees the tables."""
        self._partitions, self._roster_roots = partitions, plan.roster_roots
        self._roots = [
            _Root(root.name, n * partitions, plan.row_nulls(root, stage)) for n, root in enumerate(stage.roots)
        ]
        self._by_name = {root.name: root for root in self._roots}
        self._senders = Senders(len(self._roots) * partitions)
        self._passed = (NO_WATERMARK, -1)
        self._table_changes: list[tuple[int, int, int]] = []
        """The watermark, the arrival and the offset of each batch that only says where the tables have changed."""

    @property
    def progress(self) -> Progress:
        return Progress(self.watermark, {root.name: root.taken.copy() for root in self._roots})

    @property
    def last_rows(self) -> dict[str, list[RowPlace]]:
        """For each root, the last row taken of each sender. For one that has had none, the watermark stands in."""
        senders = range(self._partitions)
        return {root.name: [root.last.get(sender, (self.watermark, 0)) for sender in senders] for root in self._roots}

    def stop_at(self, last_rows: Mapping[str, Sequence[RowPlace]]) -> None:
        """Takes no row past these for now. A backfill uses this to stop where the app stood."""
        for root in self._roots:
            root.stops = last_rows.get(root.name, ())

    @property
    def oldest_held(self) -> int | None:
        """The offset to read again from."""
        return min([*(held.offset for held in self._heads()), *(at for _, _, at in self._table_changes)], default=None)

    @property
    def holds_rows(self) -> bool:
        return bool(self.channels)

    @property
    def next_epoch(self) -> int:
        if (least := self._senders.summary.least.epoch) <= self.epoch:
            return self.epoch
        return max(self.epoch, min([least, *(held.epoch for held in self._heads())]))

    @property
    def present(self) -> int:
        """How far idle time has brought all senders."""
        return self._senders.summary.reach[0]

    @property
    def limit(self) -> int:
        """How far the next release will take the watermark."""
        return self._limit()[0]

    @property
    def ceiling(self) -> int:
        """How far records have brought all senders. Rows go on past that in idle time, and windows must not close."""
        held = (held.ceiling for channel in self.channels.values() for held in channel.held)
        return min([self._senders.summary.ceiling, *held])

    def status(self, now: int) -> SenderStatus:
        """Returns the status that the task reports as a sender to the stages after it."""
        senders = self._senders.summary
        # Rows that wait for a watermark hold have come as far as they can, until there is more input.
        pending = [held.drained for held in self._heads() if held.watermark < senders.watermark_hold]
        drained = min([senders.least.drained, *pending])
        if pending or not senders.are_all_idle:
            return SenderStatus(now, False, drained)
        return SenderStatus(senders.least.at, not self.is_held_up, drained, self.is_held_up)

    @property
    def is_held_up(self) -> bool:
        """Whether any sender has a watermark hold."""
        return bool(self._senders.summary.most.holds_watermark)

    def stop_waiting(self) -> None:
        """Lets all rows go on as if every sender were idle, until its next batch. No window closes for that."""
        self._senders.stop_waiting()

    def receive(self, batch: ShuffleBatch, offset: int) -> None:
        """Takes a batch. After a restore, all reports are heard again in order, and only rows already taken are
        skipped.
        """
        if (root := self._by_name.get(batch.root)) is None:
            return
        if batch.rows:
            self._hold(root, batch, offset)
        elif batch.arrival and root.name in self._roster_roots:
            self._table_changes.append((batch.report.watermark, batch.arrival, offset))
        self._senders.hear(root.first_rank, batch.reports)
        if not batch.rows:
            self._senders.remember()
        if offset >= root.read_to:
            root.read_to, root.places = offset + 1, {}

    def release(self, script: Progress | None = None, due: int = END_OF_TIME) -> Rows:
        """Returns the rows whose turn has come. A replay passes the live run's progress as `script`, and stops there.

        It stops before the first row that is to see the tables as of `due` or later.
        """
        senders = self._senders.summary
        limit = self._scripted_limit(script) if script else self._limit()
        epoch = END_OF_TIME if script else self.epoch
        reach = (END_OF_TIME, LAST_RANK) if senders.least.epoch > epoch else limit
        self.stopped_at = None
        if (stop := self._first_as_of(due)) and stop[:2] <= reach:
            reach, limit, self.stopped_at = stop[:2], min(limit, stop[:2]), stop[2]
        runs = {rank: run for rank in sorted(self.channels) if (run := self._take(rank, reach, epoch, due, script))}
        if senders.most.epoch > epoch:
            # The watermark stays behind the rows that wait, unless earlier ones take it past them.
            waiting = [(held.watermark, -1) for held in self._heads()]
            limit = max([min([limit, *waiting]), *((int(run[-1].watermarks[-1]), rank) for rank, run in runs.items())])
        self.went_back = any((int(run[0].watermarks[0]), rank) < self._passed for rank, run in runs.items())
        self._passed = limit if self.went_back else max(self._passed, limit)
        self.watermark = max(self.watermark, limit[0])
        if self._table_changes and self.stopped_at is None:
            self._table_changes = [change for change in self._table_changes if change[0] > self.watermark]
        return self._in_order(runs) if runs else NO_ROWS

    def save(self) -> list[Any]:
        """Returns its watermark and its place in the shuffle. The senders' reports are not saved, but heard again."""
        places = {root.name: dict(root.places) for root in self._roots}
        for rank, channel in self.channels.items():
            root, sender = self._sender_of(rank)
            places[root.name][sender] = channel.held[0].offset, channel.held[0].next
        roots = {root.name: {"read to": root.read_to, "places": places[root.name]} for root in self._roots}
        return [self.watermark, roots]

    def save_counts(self) -> Iterator[tuple[str, int, list[int]]]:
        """Yields the root, the partition and the counts of each sender that has had rows taken since the last call."""
        for root in self._roots:
            yield from ((root.name, sender, [root.taken[sender], *root.last[sender]]) for sender in root.unsaved)
            root.unsaved.clear()

    def load(self, saved: Sequence[Any]) -> None:
        self.watermark, self._passed = saved[0], (saved[0], LAST_RANK if saved[0] > NO_WATERMARK else -1)
        for root in self._roots:
            if isinstance(own := saved[1].get(root.name), dict):
                root.read_to, root.places = own["read to"], own["places"]
            elif own:
                self._load_version_1(root, own)

    def load_counts(self, name: str, sender: int, counts: Sequence[int]) -> bool:
        """Restores one sender's counts. Returns whether the plan still has that root."""
        if root := self._by_name.get(name):
            root.taken[sender], root.last[sender] = counts[0], (counts[1], counts[2])
        return root is not None

    def _load_version_1(self, root: _Root, senders: Sequence[Sequence[int]]) -> None:
        """Loads version 1 of the state, which has each sender's watermark, count and place, but not its last row."""
        for sender, (_, taken, offset, done) in enumerate(senders):
            root.places[sender], root.read_to = (offset, done), max(root.read_to, offset)
            if taken:
                self.load_counts(root.name, sender, [taken, self.watermark, LAST_RANK])
                root.unsaved.add(sender)

    def _heads(self) -> list[WaitingBatch]:
        """Returns the first waiting batch of each channel."""
        return [channel.held[0] for channel in self.channels.values()]

    def _sender_of(self, rank: int) -> tuple[_Root, int]:
        return self._roots[rank // self._partitions], rank % self._partitions

    def _hold(self, root: _Root, batch: ShuffleBatch, offset: int) -> None:
        said = batch.report
        sender, rank = said.sender, root.first_rank + said.sender
        first, done = root.places.get(sender, (root.read_to, 0))
        if offset < first:
            return
        if sender in root.places:
            root.places[sender] = offset + 1, 0
        if (done := done if offset == first else 0) < len(batch.rows):
            if rank not in self.channels:
                self.channels[rank] = InputChannel(root.taken.get(sender, 0), root.last.get(sender, (NO_WATERMARK, 0)))
            rows, drained = _fitted(batch, root.nulls), self._senders.get(DRAINED, rank)
            waiting = WaitingBatch(offset, rows, done, drained, said.epoch, said.ceiling, batch.arrival)
            self.channels[rank].held.append(waiting)

    def _take(self, rank: int, reach: tuple[int, int], epoch: int, due: int, script: Progress | None) -> list[Rows]:
        if (channel := self.channels[rank]).held[0].watermark > reach[0]:
            return []
        root, sender = self._sender_of(rank)
        most = script.taken.get(root.name, {}).get(sender, channel.taken) if script else None
        run = channel.release(reach[0], rank <= reach[1], epoch, due, most, root.stops[sender] if root.stops else None)
        if run:
            root.taken[sender], root.last[sender] = channel.taken, channel.last
            root.unsaved.add(sender)
        if not channel.held:
            del self.channels[rank]
        return run

    def _in_order(self, runs: Mapping[int, Sequence[Rows]]) -> Rows:
        """Merges the runs. Of rows with equal watermarks, those of the lower rank come first."""
        by_root: list[list[Rows]] = [[] for _ in self._roots]
        for rank, run in runs.items():
            by_root[rank // self._partitions] += run
        parts = list(map(Rows.joined, by_root))
        rows = side_by_side(parts, [[*root.nulls.values()] for root in self._roots]) if parts[1:] else parts[0]
        return rows.take(rows.watermarks.argsort(kind="stable")) if len(runs) > 1 else rows

    def _first_as_of(self, due: int) -> tuple[int, int, int] | None:
        """Returns the watermark, rank and arrival of the first row that is to see the tables as of `due` or later."""
        if due >= END_OF_TIME:
            return None
        firsts = [(watermark, -1, arrival) for watermark, arrival, _ in self._table_changes if arrival >= due]
        for rank, channel in self.channels.items():
            if held := next((held for held in channel.held if held.arrival >= due), None):
                firsts.append((held.watermark, rank, held.arrival))
        return min(firsts, default=None)

    def _limit(self) -> tuple[int, int]:
        """Returns the last watermark and rank whose rows may go on. It is never past every sender's watermark."""
        senders = self._senders.summary
        return min(senders.reach, (senders.most.watermark, LAST_RANK))

    def _scripted_limit(self, script: Progress) -> tuple[int, int]:
        """Returns the script's limit, or less while rows that the script counts on have yet to come."""
        limit = script.watermark, LAST_RANK
        for root in self._roots:
            for sender, count in script.taken.get(root.name, {}).items():
                rank = root.first_rank + sender
                channel = self.channels.get(rank)
                if root.taken.get(sender, 0) + (channel.waiting if channel else 0) < count:
                    limit = min(limit, (self._senders.get(WATERMARK, rank), rank))
        return limit


def _fitted(batch: ShuffleBatch, nulls: Mapping[str, Any]) -> Rows:
    """Returns the batch's rows with this plan's columns, since it may have been sent under an earlier plan."""
    rows = batch.rows
    if list(batch.ids) == list(nulls):
        return rows
    sent = dict(zip(batch.ids, rows.columns, strict=True))
    return replace(rows, columns=[sent[id] if id in sent else [null] * len(rows) for id, null in nulls.items()])
