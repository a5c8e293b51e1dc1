"""A trace holds a chart's values over a stretch of time, thinned so that no peak is lost."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.history import Trial
from tocsin.backtest.probes import Watch, Watches, Witness, watched_key
from tocsin.backtest.report.panels import Line, Panel
from tocsin.backtest.wording import spell_span
from tocsin.columns import Key
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import RuleState
from tocsin.language.model.expressions import Expression
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import MILLISECOND

_ROWS_AT_ONCE = 4096

Extremes = tuple[tuple[float, int], tuple[float, int]]
"""These are the least and the greatest value, each with its time."""


@dataclass
class Trace:
    """A trace keeps several lines over [start, end]: all of a few records, or else the extremes of equal buckets."""

    start: int
    end: int
    buckets: int
    extremes: dict[tuple[int, int], Extremes | None] = field(default_factory=dict)
    """These are by line and bucket. They are None where there were only NULLs."""
    records: int = 0
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    """These are the records, each with its time first, as long as they take no more room than the extremes could."""

    @property
    def is_thinned(self) -> bool:
        return self.records > 2 * self.buckets

    def add(self, times: Sequence[int], columns: Sequence[Sequence[Any]]) -> None:
        """Adds a column of values for each line. The times must be in order."""
        length = self.end - self.start + 1
        first, stop = bisect_left(times, self.start), bisect_left(times, self.end + 1)
        self._count(stop - first, zip(times[first:stop], *(column[first:stop] for column in columns), strict=True))
        while first < stop:
            bucket = (times[first] - self.start) * self.buckets // length
            after = bisect_left(times, self.start - (-(bucket + 1) * length // self.buckets), first, stop)
            for line, column in enumerate(columns):
                values = column[first:after]
                known = [value for value in values if value is not None] if None in values else values
                peaks = (min(known), max(known)) if known else ()
                dated = [(value, times[first + values.index(value)]) for value in peaks]
                self._merge((line, bucket), (dated[0], dated[1]) if dated else None)
            first = after

    def absorb(self, other: "Trace") -> None:
        """Adds what a trace of the same lines and buckets has seen."""
        self._count(other.records, other.rows)
        for place, found in other.extremes.items():
            self._merge(place, found)

    def take(self) -> "Trace":
        """Returns what the trace has seen, and leaves it empty."""
        taken = replace(self)
        self.extremes, self.records, self.rows = {}, 0, []
        return taken

    def thinning(self) -> dict[str, Any]:
        """Returns the part of a chart's JSON that says how many records there were, and how they were thinned."""
        step = (self.end - self.start + 1) / self.buckets
        thinned = {"step": step / MILLISECOND, "unit": spell_span(round(step))} if self.is_thinned else None
        return {"records": self.records, "thinned": thinned}

    def _count(self, records: int, rows: Iterable[tuple[Any, ...]]) -> None:
        self.records += records
        self.rows = [] if self.is_thinned else sorted([*self.rows, *rows], key=itemgetter(0))

    def _merge(self, place: tuple[int, int], new: Extremes | None) -> None:
        old = self.extremes.get(place)
        self.extremes[place] = (min(old[0], new[0]), max(old[1], new[1])) if old and new else old or new

    def points(self, line: int) -> list[float | None]:
        """Returns the line as a flat list, in which milliseconds from the start alternate with values."""
        points: list[float | None] = []
        if not self.is_thinned:
            return [_short(n) for row in self.rows for n in ((row[0] - self.start) / MILLISECOND, row[1 + line])]
        for bucket in (bucket for bucket in range(self.buckets) if (line, bucket) in self.extremes):
            if (found := self.extremes[line, bucket]) is None:
                points += [points[-2], None] if points and points[-1] is not None else []
            for value, time in sorted(set(found or ()), key=itemgetter(1)):
                points += [_short((time - self.start) / MILLISECOND), _short(value)]
        return points


def _short(number: float | None) -> float | None:
    """Returns the same number, in the form that JSON spells most briefly."""
    return int(number) if number is not None and abs(number) < 1e15 and number == int(number) else number


class Tracer:
    """This probe fills traces with the lines of their rules. Add all of those, and then replay its `trial`."""

    def __init__(self, trial: Trial) -> None:
        self.ends: dict[tuple[str, str, KeyValues, int], int] = {}
        """This has the ends of episodes whose rules report none, by stream, rule, key and start."""
        self._trial = trial
        self._lines: defaultdict[Rule, dict[str, Expression]] = defaultdict(dict)
        self._traces: dict[Rule, dict[KeyValues, list[Trace]]] = {}
        self._all: list[Trace] = []
        self._rows: defaultdict[tuple[Rule, KeyValues], list[tuple[Any, ...]]] = defaultdict(list)
        self._watches = Watches([])
        self._opened: dict[tuple[Rule, KeyValues], int] = {}

    @property
    def is_needed(self) -> bool:
        return bool(self._all)

    def add_lines(self, rule: Rule, panels: Iterable[Panel]) -> None:
        """Has each trace of the rule keep these panels' lines."""
        lines = (line.expression for panel in panels for line in panel.lines.values())
        self._lines[rule] |= {line.fingerprint: line for line in lines}

    def add_trace(self, rule: Rule, key: KeyValues, trace: Trace) -> None:
        """`key` is as a firing has it. Raises ValueError if the rule can't have such a key."""
        held = watched_key(self._trial.plan.masker, rule.stream, key)
        self._traces.setdefault(rule, {}).setdefault(held, []).append(trace)
        self._all.append(trace)

    def place_of(self, rule: Rule, line: Line) -> int:
        """Returns the line's number in the rule's traces."""
        return list(self._lines[rule]).index(line.expression.fingerprint)

    def trial(self, may_skip_keys: bool) -> Trial:
        """Returns the trial to replay. Other keys' records can't be skipped if they have pushed keys over a cap."""
        plan, traces = self._trial.plan, self._traces
        lines = {rule: list(self._lines[rule].values()) for rule in traces}
        self._watches = Watches([Watch(plan.masker, rule, rule.stream, traces[rule], lines[rule]) for rule in traces])
        only = _keys_that_matter(plan, traces) if may_skip_keys else None
        return replace(self._trial, plan=self._watches.added_to(plan), taps=(), probe=self, only=only)

    def attach(self, engine: Engine) -> None:
        self._watches.attach(engine, self._witness)
        for rule, quiet in (pair for task in engine.tasks for pair in task.state.quiet.items()):
            if rule in self._traces and _hides_ends(rule):
                quiet.witness = partial(self._at_quiet_moment, quiet.state)

    def findings(self) -> Any:
        for rule, key in self._rows:
            self._flush(rule, key)
        return [trace.take() for trace in self._all], self.ends

    def absorb(self, findings: Any) -> None:
        self.ends |= findings[1]
        for trace, found in zip(self._all, findings[0], strict=True):
            trace.absorb(found)

    def _witness(self, watch: Watch, state: RuleState) -> Witness:
        rule, width = watch.rule, len(watch.stream.keys)
        hides_ends = _hides_ends(rule)

        def witness(slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            key = values[:width]
            rows = self._rows[rule, key]
            rows.append((time, values))
            if len(rows) == _ROWS_AT_ONCE:
                self._flush(rule, key)
            if hides_ends:
                self._follow_episode(state, slot, key, time)

        return witness

    @contextmanager
    def _at_quiet_moment(self, state: RuleState, slot: int, moment: int, *_: object) -> Iterator[None]:
        yield
        if (key := state.key_of(slot)) in self._traces[state.rule]:
            self._follow_episode(state, slot, key, moment)

    def _follow_episode(self, state: RuleState, slot: int, key: KeyValues, time: int) -> None:
        rule = state.rule
        if episode := state.episodes[slot]:
            self._opened[rule, key] = episode.opening.time
        elif (start := self._opened.pop((rule, key), None)) is not None:
            is_drawn = any(start <= trace.end and trace.start <= time for trace in self._traces[rule][key])
            if is_drawn:
                self.ends[rule.stream.name, rule.name, key, start] = time

    def _flush(self, rule: Rule, key: KeyValues) -> None:
        if rows := self._rows[rule, key]:
            rows.sort(key=itemgetter(0))
            times, values = zip(*rows, strict=True)
            columns = list(zip(*values, strict=True))[len(key) :]
            for trace in self._traces[rule][key]:
                trace.add(times, columns)
            rows.clear()


def _hides_ends(rule: Rule) -> bool:
    return rule.episodic and not rule.alerts


def _keys_that_matter(plan: Plan, wanted: Mapping[Rule, Collection[KeyValues]]) -> dict[str, set[Key]] | None:
    """Returns the keys of each source whose records these rules need, to judge these keys as they did.

    That is known where a rule's records come straight from one source. Then all state is the key's own, and other keys
    only move the watermark, which the key's next record does as well. Otherwise it returns None.
    """
    only: dict[str, set[Key]] = {source.name: set() for source in plan.sources}
    for stage in plan.stages:
        root, *others = stage.roots
        for rule in (rule for rule in stage.rules if rule in wanted):
            has_own_key = root.keys and list(rule.stream.keys) == list(root.keys) and not root.masked_keys
            if others or stage.tick or root.name not in only or not has_own_key:
                return None
            only[root.name].update(key[0] if len(key) == 1 else key for key in wanted[rule])
    return only
