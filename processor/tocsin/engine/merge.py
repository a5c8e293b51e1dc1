"""The receiving side of the shuffle: all senders' rows in the order of their clocks.

Rows that wait are never saved. They are read again from the shuffle, so the state is only a place in it.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tocsin.engine.parcels import Parcel, SenderStatus
from tocsin.engine.records import END_OF_TIME, NO_CLOCK
from tocsin.engine.rows import NO_ROWS, Rows, side_by_side
from tocsin.language.flows import Flow
from tocsin.language.plan import Plan

_LAST = 2**31


class Progress(NamedTuple):
    """How far a merge has come. Between two of these, it took its rows in their natural order."""

    clock: int
    taken: dict[str, list[int]]
    """For each root, how many rows of each sender."""


@dataclass(slots=True)
class _Held:
    offset: int
    rows: Rows
    next: int
    drained: int
    """What the sender had said before this parcel."""
    epoch: int
    ceiling: int
    arrival: int

    @property
    def clock(self) -> int:
        """That of its next row."""
        return int(self.rows.clocks[self.next])

    def place_of(self, clock: int, inclusive: bool) -> int:
        """Where its rows before this clock end, or those up to it. Rows that are taken don't count."""
        return max(int(self.rows.clocks.searchsorted(clock, "right" if inclusive else "left")), self.next)


@dataclass
class Lane:
    """From one sender to one root."""

    root: int
    clock: int = NO_CLOCK
    present: int = NO_CLOCK
    ceiling: int = END_OF_TIME
    taken: int = 0
    epoch: int = 0
    held: deque[_Held] = field(default_factory=deque)
    history: deque[tuple[int, int]] = field(default_factory=deque)
    """When it sent each recent parcel, and its reach then."""
    status: SenderStatus = field(default_factory=lambda: SenderStatus(0))
    place: tuple[int, int] = (0, 0)
    """The rows before this offset, and this many of the parcel there, are in hand or taken."""
    last: tuple[int, int] = (NO_CLOCK, 0)
    """The clock of the last row taken, and how many had that clock. It finds the same row in a replay of the sender."""
    stop: tuple[int, int] | None = None
    """In such a replay: the last row to take for now."""

    @property
    def reach(self) -> int:
        """Other senders' rows up to here need not wait for this one."""
        return max(self.clock, self.present)

    def reach_at(self, time: int) -> int:
        while len(self.history) > 1 and self.history[1][0] <= time:
            self.history.popleft()
        return self.history[0][1] if self.history and self.history[0][0] <= time else NO_CLOCK

    def release(self, clock: int, inclusive: bool, epoch: int, due: int, most: int | None) -> list[Rows]:
        parts = []
        while self.held and self.held[0].epoch <= epoch and self.held[0].arrival < due:
            held = self.held[0]
            end = held.place_of(clock, inclusive)
            end = end if most is None else min(end, held.next + max(most - self.taken, 0))
            end = self._within_stop(held, end)
            if end > held.next:
                parts.append(held.rows[held.next : end])
                newest = int(held.rows.clocks[end - 1])
                self.last = newest, end - held.place_of(newest, False) + self._taken_at(newest)
                self.taken += end - held.next
            held.next = end
            if end < len(held.rows):
                break
            self.held.popleft()
        return parts

    def _taken_at(self, clock: int) -> int:
        return self.last[1] if self.last[0] == clock else 0

    def _within_stop(self, held: _Held, end: int) -> int:
        if self.stop is None:
            return end
        first, past = held.place_of(self.stop[0], False), held.place_of(self.stop[0], True)
        return min(end, past, first + max(self.stop[1] - self._taken_at(self.stop[0]), 0))


class Merge:
    def __init__(self, plan: Plan, flow: Flow, partitions: int) -> None:
        self.clock = NO_CLOCK
        self.epoch = 0
        """Rows for later stored rules wait until every sender has come to those, and all earlier rows are through."""
        self.lanes = {root.name: [Lane(n) for _ in range(partitions)] for n, root in enumerate(flow.roots)}
        self.went_back = False
        """Whether the last release began before the one before it ended, for a sender that had been left out."""
        self.stopped_at: int | None = None
        """If the last release stopped for a table's change: the time as of which the next row sees the tables."""
        self._ranked = [lane for lanes in self.lanes.values() for lane in lanes]
        self._columns = {r.name: {r.column_ids[n]: r.columns[n].null for n in plan.carried(r)} for r in flow.roots}
        self._passed = (NO_CLOCK, -1)

    @property
    def progress(self) -> Progress:
        return Progress(self.clock, {root: [lane.taken for lane in lanes] for root, lanes in self.lanes.items()})

    @property
    def oldest_held(self) -> int | None:
        """The offset to read again from."""
        return min((lane.held[0].offset for lane in self._ranked if lane.held), default=None)

    @property
    def holds_rows(self) -> bool:
        return any(lane.held for lane in self._ranked)

    @property
    def next_epoch(self) -> int:
        return max(self.epoch, min(lane.held[0].epoch if lane.held else lane.epoch for lane in self._ranked))

    @property
    def present(self) -> int:
        """How far idle time has brought all senders."""
        return self._reach()[0]

    @property
    def limit(self) -> int:
        """How far the next release will take the clock."""
        return self._limit()[0]

    @property
    def ceiling(self) -> int:
        """How far all senders have come by their records. Rows go on past that in idle time, and periods must not."""
        awake = [min(lane.clock, lane.ceiling) for lane in self._ranked if not lane.status.resting]
        return min([END_OF_TIME, *awake, *(held.ceiling for lane in self._ranked for held in lane.held)])

    def status(self, now: int) -> SenderStatus:
        """As a sender to the flows after it."""
        lanes = self._ranked
        # What waits for a sender that is holding has come as far as it can, until there is more input.
        bar = min((lane.clock for lane in lanes if lane.status.holding), default=END_OF_TIME)
        pending = [bool(lane.held) and lane.held[0].clock < bar for lane in lanes]
        drained = min(
            lane.held[0].drained if more else lane.status.drained for lane, more in zip(lanes, pending, strict=True)
        )
        if any(pending) or not all(lane.status.resting or lane.status.holding for lane in lanes):
            return SenderStatus(now, False, drained)
        return SenderStatus(min(lane.status.at for lane in lanes), not self.is_held_up, drained, self.is_held_up)

    @property
    def is_held_up(self) -> bool:
        return any(lane.status.holding for lane in self._ranked)

    def stop_waiting(self) -> None:
        """Lets all rows go on as if every sender were idle, until its next parcel. No period closes for that."""
        furthest = max(lane.clock for lane in self._ranked)
        for lane in self._ranked:
            lane.present = max(lane.present, furthest + 1)

    def receive(self, parcel: Parcel, offset: int) -> None:
        if parcel.root not in self.lanes or offset < (lane := self.lanes[parcel.root][parcel.sender]).place[0]:
            return
        done = lane.place[1] if offset == lane.place[0] else 0
        present, ceiling, _ = parcel.times
        lane.present, lane.ceiling = (
            NO_CLOCK if present is None else present,
            END_OF_TIME if ceiling is None else ceiling,
        )
        if len(parcel.rows) > done:
            rows = self._fitted(parcel)
            lane.held.append(_Held(offset, rows, done, lane.status.drained, parcel.epoch, lane.ceiling, parcel.arrival))
        lane.clock, lane.status, lane.place = max(lane.clock, parcel.clock), parcel.status, (offset + 1, 0)
        lane.epoch = parcel.epoch
        lane.history.append((parcel.status.at, lane.reach))

    def release(self, script: Progress | None = None, due: int = END_OF_TIME) -> Rows:
        """The rows whose turn has come. A replay gives the progress that the live run made, and stops there.

        It stops before the first row that is to see the tables as of `due` or later.
        """
        most: list[Any] = [None] * len(self._ranked)
        if script:
            most = [n for root, lanes in self.lanes.items() for n in script.taken.get(root, [0] * len(lanes))]
        limit = self._scripted_limit(script.clock, most) if script else self._limit()
        epoch = END_OF_TIME if script else self.epoch
        reach = (END_OF_TIME, _LAST) if all(lane.epoch > epoch for lane in self._ranked) else limit
        self.stopped_at = None
        if (stop := self._first_as_of(due)) and stop[:2] <= reach:
            reach, limit, self.stopped_at = stop[:2], min(limit, stop[:2]), stop[2]
        runs = [lane.release(reach[0], n <= reach[1], epoch, due, most[n]) for n, lane in enumerate(self._ranked)]
        if any(lane.epoch > epoch for lane in self._ranked):
            # The clock stays behind the rows that wait, unless earlier ones take it past them.
            waiting = [(lane.held[0].clock, -1) for lane in self._ranked if lane.held]
            lasts = [(int(run[-1].clocks[-1]), rank) for rank, run in enumerate(runs) if run]
            limit = max([min([limit, *waiting]), *lasts])
        firsts = [(int(run[0].clocks[0]), rank) for rank, run in enumerate(runs) if run]
        self.went_back = bool(firsts) and min(firsts) < self._passed
        self._passed, self.clock = limit if self.went_back else max(self._passed, limit), max(self.clock, limit[0])
        if not firsts:
            return NO_ROWS
        by_root: list[list[Rows]] = [[] for _ in self.lanes]
        for lane, run in zip(self._ranked, runs, strict=True):
            by_root[lane.root] += run
        parts = list(map(Rows.joined, by_root))
        rows = side_by_side(parts, [[*c.values()] for c in self._columns.values()]) if parts[1:] else parts[0]
        return rows.take(rows.clocks.argsort(kind="stable")) if len(firsts) > 1 else rows

    def save(self) -> list[Any]:
        return [self.clock, {root: list(map(_saved, lanes)) for root, lanes in self.lanes.items()}]

    def load(self, saved: Sequence[Any]) -> None:
        self.clock, self._passed = saved[0], (saved[0], _LAST if saved[0] > NO_CLOCK else -1)
        for root, lanes in self.lanes.items():
            for lane, (clock, taken, *place) in zip(lanes, saved[1].get(root, ()), strict=False):
                lane.clock, lane.taken, lane.place = clock, taken, (place[0], place[1])
                lane.last = (place[2], place[3]) if place[2:] else (self.clock, _LAST)  # Version 1 has none.

    def _first_as_of(self, due: int) -> tuple[int, int, int] | None:
        """The clock, the lane and the arrival of the first row that is to see the tables as of that time or later."""
        firsts = []
        for rank, lane in enumerate(self._ranked) if due < END_OF_TIME else ():
            if held := next((held for held in lane.held if held.arrival >= due), None):
                firsts.append((held.clock, rank, held.arrival))
        return min(firsts, default=None)

    def _limit(self) -> tuple[int, int]:
        """The last clock, and of that clock the last lane, whose rows may go on. Idle time moves no clock."""
        return min(self._reach(), (max(lane.clock for lane in self._ranked), _LAST))

    def _reach(self) -> tuple[int, int]:
        lanes = self._ranked
        sure = min((lane.reach, rank) for rank, lane in enumerate(lanes))
        # A sender is left out only of what was sent before it was last seen idle. One whose worker has
        # died says nothing more, and so is waited for.
        heard = min(lane.status.at for lane in lanes)
        clocks = [(lane.reach_at(heard), rank) for rank, lane in enumerate(lanes)]
        awake = [clock for clock, lane in zip(clocks, lanes, strict=True) if not lane.status.resting]
        return max(sure, min(awake) if awake else (max(clocks)[0], _LAST))

    def _scripted_limit(self, clock: int, most: Sequence[int]) -> tuple[int, int]:
        for lane in self._ranked:
            lane.history.clear()
        in_hand = (lane.taken + sum(len(held.rows) - held.next for held in lane.held) for lane in self._ranked)
        short = [(self._ranked[rank].clock, rank) for rank, count in enumerate(in_hand) if count < most[rank]]
        return min([(clock, _LAST), *short])

    def _fitted(self, parcel: Parcel) -> Rows:
        """A parcel may have been sent under an earlier plan."""
        rows, columns = parcel.rows, self._columns[parcel.root]
        if list(parcel.ids) == list(columns):
            return rows
        sent = dict(zip(parcel.ids, rows.columns, strict=True))
        return replace(rows, columns=[sent[id] if id in sent else [null] * len(rows) for id, null in columns.items()])


def _saved(lane: Lane) -> tuple[int, ...]:
    """Its clock is that of the place, since the rows after it will have to be read again."""
    if not lane.held:
        return lane.clock, lane.taken, *lane.place, *lane.last
    held = lane.held[0]
    return held.clock, lane.taken, held.offset, held.next, *lane.last
