"""GROUP BY ... EVERY: each key's open periods, and their flushes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any, Self

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.departures import Row
from tocsin.engine.keys import KeyTable
from tocsin.engine.lifetimes import Lifetimes
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import NO_CLOCK, Chunks
from tocsin.engine.timers import Timers, in_key_order
from tocsin.engine.totals import fitted, fold_result, null_of, whole_results
from tocsin.language.expressions import Total
from tocsin.language.relations import Inlet, Periods
from tocsin.plugin import TIME_MAX, TIME_MIN, Fold, Sketch, Tally

LATE = "late"
_AT_ONCE = 512

Period = list[Any]
"""For each total, its number of values and their summary. Last, the totals that an edit added too late for it."""


class OpenPeriods(Cell):
    """Holds each key's periods by their start. It sends the flushes, and is the alarm for a key with none open."""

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
        self._members: dict[int, list[Key]] = {}
        """The keys that have each period open."""
        self.closed_before = NO_CLOCK
        """As restored. Neither a raised GRACE nor a new partition's slower clock may open what has been flushed."""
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
        self._keys_in(start).append(key)
        return period

    def deadline(self, number: int) -> int | None:
        return TIME_MIN if self._lifetimes.drops_keys and not self.values[number] else None

    def ring(self, number: int, clock: int) -> None:
        self._lifetimes.release(number)

    def flush(self, clock: int) -> None:
        """What would be due at a clock that will never come, since the input is over."""
        for start in sorted(start for start in self._members if start + self._open_for < clock):
            self._flush(start)

    def columns(self, start: int, periods: Sequence[Period]) -> list[list[Any]]:
        """The bounds of these periods, then their totals."""
        bounds = max(start, TIME_MIN), min(start + self._periods.every, TIME_MAX)
        return [
            *([bound] * len(periods) for bound in bounds),
            *map(partial(self._results, periods), range(len(self._totals))),
        ]

    def _results(self, periods: Sequence[Period], n: int) -> list[Any]:
        total, no_result = self._totals[n], self._outputs.no_result
        counts, summaries, lacking = (list(map(itemgetter(place), periods)) for place in (2 * n, 2 * n + 1, -1))
        if not any(lacking) and (usual := whole_results(total, summaries, counts)):
            return usual
        return [
            null_of(total) if n in lacks else fitted(total, partial(_result, total, summary, count), no_result)
            for count, summary, lacks in zip(counts, summaries, lacking, strict=True)
        ]

    def _keys_in(self, start: int) -> list[Key]:
        if start not in self._members:
            self._members[start] = []
            self._timers.set_shared(start + self._open_for, partial(self._flush, start))
        return self._members[start]

    def _flush(self, start: int) -> None:
        members, numbers = in_key_order(self._members.pop(start, [])), self._table.numbers
        for first in range(0, len(members), _AT_ONCE):
            keys = members[first : first + _AT_ONCE]
            bounds, *rest = self.columns(start, [self.values[numbers[key]].pop(start) for key in keys])
            self._rows += zip(repeat(start), bounds, keys, bounds, *rest)
            for key in keys:
                self._lifetimes.release(numbers[key])

    def take(self) -> list[Row]:
        rows, self._rows = self._rows, []
        return rows

    def clock(self, own: int) -> int:
        """The start of the earliest period that may yet be flushed. A key that has moved here may bring an old one."""
        return min([self.opens_from(own), *self._members])

    def opens_from(self, own: int) -> int:
        """The start of the earliest period that a key may yet open."""
        return max(self.closed_before, -((self._open_for - own) // self._periods.every) * self._periods.every)

    def retire(self, key: Key, clock: int) -> None:
        """A tombstone doesn't undo what was counted."""

    def add(self) -> None:
        self.values.append({})

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        self.closed_before = old.closed_before
        for start, keys in old._members.items():
            self._keys_in(start).extend(keys)

    def reset(self, number: int, key: Key) -> None:
        self.values[number] = {}

    def holds(self, number: int) -> bool:
        return bool(self.values[number])

    def save(self, number: int, key: Key) -> Any:
        return [(start, self._saved(period)) for start, period in self.values[number].items()] or None

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        for start, totals in saved:
            self.values[number][start] = self.restored(totals)
            self._keys_in(start).append(key)

    def restored(self, totals: dict[str, Any]) -> Period:
        period: Period = []
        for total in self._totals:
            count, summary = totals.get(total.fingerprint, (0, None))
            period += count, _load(total, summary)
        return [*period, [n for n, total in enumerate(self._totals) if total.fingerprint not in totals]]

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


def _result(total: Total, summary: Any, count: int) -> Any:
    return fold_result(total.aggregate, summary, count) if isinstance(total.aggregate, Fold) else summary.result()


def _load(total: Total, saved: Any) -> Any:
    aggregate = total.aggregate
    if isinstance(aggregate, Fold):
        return saved
    return aggregate.load(saved) if isinstance(aggregate, Sketch) else _AllValues(aggregate, saved)
