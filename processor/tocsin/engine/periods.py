"""GROUP BY ... EVERY: each key's open periods, and their flushes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, Self

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.departures import Row
from tocsin.engine.failures import place_of
from tocsin.engine.keys import KeyTable
from tocsin.engine.lifetimes import Lifetimes
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import NO_CLOCK, Chunks
from tocsin.engine.rows import Rows
from tocsin.engine.timers import Timers, in_key_order
from tocsin.engine.totals import fitted, fold_result, may_fail, null_of, whole_results
from tocsin.engine.version1 import upgraded_summary
from tocsin.language.expressions import Total
from tocsin.language.relations import Inlet, Periods
from tocsin.plugin import TIME_MAX, TIME_MIN, Fold, Sketch, Tally
from tocsin.plugin_failures import Listening

LATE = "late"
_AT_ONCE = 512

Period = list[Any]
"""For each total, its number of values and their summary. Last, the totals that an edit added too late for it."""


class Shown(NamedTuple):
    """A key's periods that idle time has passed, for the rules to judge ahead of the flushes."""

    after: int
    """How many of the sender's rows come before this."""
    clock: int
    """That of the flushes at this point."""
    key: Key
    rows: list[tuple[Any, ...]]
    horizon: int
    """The start of the first period that idle time has not passed."""


class _Grown(Cell):
    """When to show a key's periods again, since one that idle time had passed has had another record."""

    def __init__(self, name: str, show: Callable[[list[Key], int], None], table: KeyTable) -> None:
        super().__init__(name)
        self._show, self._table = show, table

    def deadline(self, number: int) -> int | None:
        return self.values[number]  # type: ignore[no-any-return]

    def ring(self, number: int, present: int) -> None:
        self.values[self._table.touch(key := self._table.keys[number])] = None
        self._show([key], present)


class OpenPeriods(Cell):
    """Holds each key's periods by their start. It sends the flushes, and is the alarm for a key with none open.

    A period is flushed once, when the clock has passed it. If idle time gets there first, it is only shown.
    """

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
        self.shown_before = NO_CLOCK
        """Idle time has passed the periods before this, at some point."""
        self.is_watched = False
        """Whether anything has a use for the periods that are shown."""
        self._shown: list[Shown] = []
        self._kind = timers.add(self)
        self._grown = table.add_cell(_Grown(f"grown:{self._periods.owner}:{self._periods.every}", self._show, table))
        self._grown_kind = timers.add(self._grown, in_idle_time=True)
        self._baselined = [
            (2 * n, total.fingerprint, total.aggregate)
            for n, total in enumerate(self._totals)
            if isinstance(total.aggregate, Fold) and total.aggregate.baseline
        ]
        self.baselines = Cell(f"{self.name}:baselines")
        """For each key, the last value of its flushed periods, by the fingerprint of the total that starts from it."""

    def begin(self, number: int, start: int, time: int, clock: int, present: int, row: Sequence[Any]) -> Period | None:
        key = self._table.keys[number]
        if start + self._open_for < min(clock, self._timers.limit) or start < self.closed_before:
            self._outputs.refuse(self._periods.owner, LATE, self._periods.inputs[0], key, time, row, self._known)
            self._timers.set(clock, key, self._kind)  # Or a key with nothing open would stay.
            return None
        period = self.values[number][start] = self._blank.copy()
        for place, total in self._sketched:
            period[place] = _load(total, None)
        if start + self._open_for < present:
            self.shown_before = max(self.shown_before, start + self._periods.every)
        self._keys_in(start).append(key)
        return period

    def grown(self, number: int, start: int, present: int) -> None:
        """For a record in a period before `shown_before`."""
        deadline = max(start + self._open_for, present)
        if self._grown.values[number] is None or deadline < self._grown.values[number]:
            self._grown.values[number] = deadline
            self._timers.set(deadline, self._table.keys[number], self._grown_kind)

    def deadline(self, number: int) -> int | None:
        return TIME_MIN if self._lifetimes.drops_keys and not self.values[number] else None

    def ring(self, number: int, clock: int) -> None:
        self._lifetimes.release(number)

    def close_to(self, clock: int) -> None:
        """Flushes and closes what this clock would, though the flow's own has not come so far."""
        for start in sorted(start for start in self._members if start + self._open_for < clock):
            self._flush(start)
        self.closed_before = self.opens_from(clock)

    def so_far(self, periods: Mapping[int, Period], baselines: Mapping[str, Any] | None) -> list[tuple[Any, ...]]:
        """The records that one key's periods would give if they were flushed now, oldest first."""
        baselines, rows = dict(baselines or {}), []
        for start in sorted(periods):
            columns = self._columns(start, [self._from_baselines(periods[start], baselines)])
            rows.append(tuple(column[0] for column in columns))
        return rows

    def _from_baselines(self, period: Period, baselines: dict[str, Any]) -> Period:
        """Gives the period with the baselines folded in, and moves those on to its last values."""
        period = period.copy()
        for place, name, fold in self._baselined:
            if (count := period[place]) and fold.baseline:
                before, baselines[name] = baselines.get(name), fold.baseline(period[place + 1])
                if before is not None:
                    period[place : place + 2] = count + 1, fold.combine(before, period[place + 1])
        return period

    def _columns(self, start: int, periods: Sequence[Period], counted: bool = False) -> list[list[Any]]:
        """The bounds of these periods, then their totals."""
        bounds = max(start, TIME_MIN), min(start + self._periods.every, TIME_MAX)
        return [
            *([bound] * len(periods) for bound in bounds),
            *map(partial(self._results, periods, counted), range(len(self._totals))),
        ]

    def _results(self, periods: Sequence[Period], counted: bool, n: int) -> list[Any]:
        total, no_result = self._totals[n], self._outputs.no_result if counted else lambda: None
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
            if start >= self.shown_before:
                self._timers.set_shared(start + self._open_for, partial(self._pass, start), in_idle_time=True)
        return self._members[start]

    def _pass(self, start: int) -> None:
        """The present has passed the period. If the clock has too, it has been flushed just before."""
        if start in self._members and start >= self.shown_before:
            self.shown_before = start + self._periods.every
            self._show(in_key_order(self._members[start]), start + self._open_for + 1)

    def _show(self, keys: list[Key], present: int) -> None:
        horizon, clock = self.opens_from(present), self.clock(min(self._timers.reached, present))
        for key in keys:
            number = self._table.numbers[key]
            passed = {start: period for start, period in self.values[number].items() if start < horizon}
            if passed and self.is_watched:
                with self._listening(key):
                    rows = self.so_far(passed, self.baselines.values[number] if self._baselined else None)
                self._shown.append(Shown(len(self._rows), clock, key, rows, horizon))
            if later := [start for start in self.values[number] if horizon <= start < self.shown_before]:
                self.grown(self._table.touch(key), min(later), present)

    def _flush(self, start: int) -> None:
        members = in_key_order(self._members.pop(start, []))
        at_once = 1 if any(map(may_fail, self._totals)) else _AT_ONCE  # So that a failure can name its key.
        for first in range(0, len(members), at_once):
            with self._listening(members[first], max(start, TIME_MIN)):
                self._flush_keys(start, members[first : first + at_once])

    def _flush_keys(self, start: int, keys: list[Key]) -> None:
        numbers = self._table.numbers
        periods = [self.values[numbers[key]].pop(start) for key in keys]
        for n, number in enumerate(map(numbers.__getitem__, keys) if self._baselined else ()):
            self.baselines.values[number] = self.baselines.values[number] or {}
            periods[n] = self._from_baselines(periods[n], self.baselines.values[number])
        bounds, *rest = self._columns(start, periods, counted=True)
        self._rows += zip(repeat(start), bounds, keys, bounds, *rest)
        for key in keys:
            self._lifetimes.release(numbers[key])

    def _listening(self, key: Key, start: int | None = None) -> Listening:
        owner, outputs = self._periods.owner, self._outputs
        return outputs.failures.listening(lambda: place_of(owner, outputs.masker.key(self.inlet, key), start))

    @property
    def has_open(self) -> bool:
        return any(self.values)

    def take(self) -> Rows:
        rows, self._rows = self._rows, []
        return Rows.of(rows)

    def take_shown(self) -> list[Shown]:
        """To be called along with `take`."""
        shown, self._shown = self._shown, []
        return shown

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
            self.values[number][start] = self.restored(start, totals)
            self._keys_in(start).append(key)

    def graft(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        """A total that has had more values here is kept, since the other engine's history may have been short."""
        own = self.values[number]
        for start, totals in saved:
            if start in own:
                longer = {name: t for name, t in self._saved(own[start]).items() if t[0] > totals.get(name, [-1])[0]}
                own[start] = self.restored(start, totals | longer)
            else:
                self.load(number, key, [(start, totals)], chunks)

    def restored(self, start: int, totals: dict[str, Any]) -> Period:
        period: Period = []
        for total in self._totals:
            count, summary, *version = totals.get(total.fingerprint, (0, None))
            if count and not version:
                summary = upgraded_summary(total, start, summary)
            period += count, _load(total, summary)
        return [*period, [n for n, total in enumerate(self._totals) if total.fingerprint not in totals]]

    def _saved(self, period: Period) -> dict[str, Any]:
        saved = {}
        for n, total in enumerate(self._totals):
            count, summary = period[2 * n : 2 * n + 2]
            if n not in period[-1]:
                saved[total.fingerprint] = count, summary if isinstance(total.aggregate, Fold) else summary.save(), 2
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
