"""GROUP BY ... EVERY: each key's open periods, and their flushes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.departures import Row
from tocsin.engine.keys import KeyTable
from tocsin.engine.lifetimes import Lifetimes
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import NO_CLOCK, Chunks
from tocsin.engine.timers import Timers, key_order
from tocsin.engine.totals import fitted, fold_result, null_of
from tocsin.language.expressions import Total
from tocsin.language.relations import Inlet, Periods
from tocsin.plugin import TIME_MAX, TIME_MIN, Fold, Sketch, Tally

LATE = "late"

Period = list[Any]
"""For each total, its number of values and their summary. Last, the totals that an edit added too late for it."""


class OpenPeriods(Cell):
    """Holds each key's periods by their start. It is the alarm for the earliest, and the sender of the flushes."""

    def __init__(
        self,
        inlet: Inlet,
        known: Sequence[int],
        table: KeyTable,
        timers: Timers,
        lifetimes: Lifetimes,
        outputs: Outputs,
    ) -> None:
        """`known` are the columns that a late record can be shown with."""
        assert isinstance(inlet.outlet, Periods)
        self.inlet, self._periods, self._known = inlet, inlet.outlet, known
        super().__init__(f"periods:{self._periods.owner}:{self._periods.every}")
        self._table, self._timers, self._lifetimes, self._outputs = table, timers, lifetimes, outputs
        self._totals = self._periods.totals
        self._blank: Period = [*(0, None) * len(self._totals), ()]
        self._sketched = [(2 * n + 1, t) for n, t in enumerate(self._totals) if not isinstance(t.aggregate, Fold)]
        self._open_for = self._periods.every + self._periods.grace
        self._rows: list[Row] = []
        self._flushed_to = NO_CLOCK
        self.closed_before = NO_CLOCK
        """As restored. An edit that raises GRACE must not open again what has been flushed."""
        self._kind = timers.add(self)

    def begin(self, number: int, start: int, time: int, clock: int, row: Sequence[Any]) -> Period | None:
        key = self._table.keys[number]
        if start + self._open_for < clock or start < self.closed_before:
            self._outputs.refuse(self._periods.owner, LATE, self._periods.inputs[0], key, time, row, self._known)
            self._timers.set(clock, key, self._kind)  # Or a key with nothing open would stay.
            return None
        period = self.values[number][start] = self._blank.copy()
        for place, total in self._sketched:
            period[place] = _load(total, None)
        self._timers.set(start + self._open_for, key, self._kind)
        return period

    def deadline(self, number: int) -> int | None:
        if self.values[number]:
            return int(min(self.values[number]) + self._open_for)
        return TIME_MIN if self._lifetimes.drops_keys else None

    def ring(self, number: int, clock: int) -> None:
        key, periods = self._table.keys[number], self.values[number]
        if periods:
            start = min(periods)
            self._rows.append((start, max(start, TIME_MIN), key, *self.record(start, periods.pop(start))))
        if periods:
            self._timers.set(min(periods) + self._open_for, key, self._kind)
        self._lifetimes.release(number)

    def flush(self, clock: int) -> None:
        """What would be due at a clock that will never come, since the input is over."""
        if clock > self._flushed_to:
            self._flushed_to, numbers = clock, self._table.numbers
            periods = [(start, *key_order(key)) for key, number in numbers.items() for start in self.values[number]]
            for _, _, key in sorted(period for period in periods if period[0] + self._open_for < clock):
                self.ring(numbers[key], clock)

    def record(self, start: int, period: Period) -> list[Any]:
        """The period's bounds, then its totals."""
        record: list[Any] = [max(start, TIME_MIN), min(start + self._periods.every, TIME_MAX)]
        for n, total in enumerate(self._totals):
            count, summary, fold = period[2 * n], period[2 * n + 1], total.aggregate
            result = partial(fold_result, fold, summary, count) if isinstance(fold, Fold) else summary.result
            record.append(null_of(total) if n in period[-1] else fitted(total, result, self._outputs.no_result))
        return record

    def take(self) -> list[Row]:
        rows, self._rows = self._rows, []
        return rows

    def clock(self, own: int) -> int:
        """The start of the earliest period that may yet be flushed."""
        return max(self.closed_before, -((self._open_for - own) // self._periods.every) * self._periods.every)

    def retire(self, key: Key, clock: int) -> None:
        """A tombstone doesn't undo what was counted."""

    def add(self) -> None:
        self.values.append({})

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        self.closed_before = old.closed_before

    def reset(self, number: int, key: Key) -> None:
        self.values[number] = {}

    def holds(self, number: int) -> bool:
        return bool(self.values[number])

    def save(self, number: int, key: Key) -> Any:
        return [(start, self._saved(period)) for start, period in self.values[number].items()] or None

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        for start, totals in saved:
            period: Period = []
            self.values[number][start] = period
            for total in self._totals:
                count, summary = totals.get(total.fingerprint, (0, None))
                period += count, _load(total, summary)
            period.append([n for n, total in enumerate(self._totals) if total.fingerprint not in totals])

    def _saved(self, period: Period) -> dict[str, Any]:
        saved = {}
        for n, total in enumerate(self._totals):
            count, summary = period[2 * n : 2 * n + 2]
            if n not in period[-1]:
                saved[total.fingerprint] = count, summary if isinstance(total.aggregate, Fold) else summary.save()
        return saved


class _AllValues:
    """For an aggregate that has no sketch."""

    def __init__(self, tally: Tally, saved: list[Any] | None) -> None:
        self._tally = tally
        self._values = saved or []
        self.add: Callable[[Any], None] = self._values.append

    def result(self) -> Any:
        bag = self._tally.new_bag()
        for value in self._values:
            bag.add(value)
        return bag.result()

    def save(self) -> list[Any]:
        return self._values


def _load(total: Total, saved: Any) -> Any:
    aggregate = total.aggregate
    if isinstance(aggregate, Fold):
        return saved
    return aggregate.load(saved) if isinstance(aggregate, Sketch) else _AllValues(aggregate, saved)
