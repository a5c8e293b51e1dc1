"""A trace holds a chart's values over a stretch of time, thinned so that no peak is lost."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.probes import Watch, Watches, Witness
from tocsin.backtest.report.panels import Panel
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import RuleState
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import MILLISECOND

_ROWS_AT_ONCE = 4096

Extremes = tuple[tuple[float, int], tuple[float, int]]
"""These are the least and the greatest value, each with its time."""


@dataclass
class Trace:
    """A trace keeps the extremes of several lines over [start, end], in equal buckets."""

    start: int
    end: int
    buckets: int
    extremes: dict[tuple[int, int], Extremes | None] = field(default_factory=dict)
    """These are by line and bucket. They are None where there were only NULLs."""

    def add(self, times: Sequence[int], columns: Sequence[Sequence[Any]]) -> None:
        """Adds a column of values for each line. The times must be in order."""
        length = self.end - self.start + 1
        first, stop = bisect_left(times, self.start), bisect_left(times, self.end + 1)
        while first < stop:
            bucket = (times[first] - self.start) * self.buckets // length
            after = bisect_left(times, self.start - (-(bucket + 1) * length // self.buckets), first, stop)
            for line, column in enumerate(columns):
                values = column[first:after]
                known = [value for value in values if value is not None] if None in values else values
                peaks = (min(known), max(known)) if known else ()
                dated = [(value, times[first + values.index(value)]) for value in peaks]
                self.merge((line, bucket), (dated[0], dated[1]) if dated else None)
            first = after

    def merge(self, place: tuple[int, int], new: Extremes | None) -> None:
        old = self.extremes.get(place)
        self.extremes[place] = (min(old[0], new[0]), max(old[1], new[1])) if old and new else old or new

    def points(self, line: int) -> list[float | None]:
        """Returns the line as a flat list, in which milliseconds from the start alternate with values."""
        points: list[float | None] = []
        for bucket in (bucket for bucket in range(self.buckets) if (line, bucket) in self.extremes):
            if (found := self.extremes[line, bucket]) is None:
                points += [points[-2], None] if points and points[-1] is not None else []
            for value, time in sorted(set(found or ()), key=itemgetter(1)):
                points += [_short((time - self.start) / MILLISECOND, 15), _short(value, 8)]
        return points


def _short(number: float, digits: int) -> float:
    rounded = float(f"{number:.{digits}g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


class Tracer:
    """This probe fills traces with the lines of their rules' panels."""

    def __init__(
        self, plan: Plan, panels: Mapping[Rule, Sequence[Panel]], traces: Mapping[Rule, Mapping[KeyValues, list[Trace]]]
    ) -> None:
        self.ends: dict[tuple[str, str, KeyValues, int], int] = {}
        """This has the ends of episodes whose rules report none, by stream, rule, key and start."""
        self._traces = traces
        self._all = [trace for by_key in traces.values() for some in by_key.values() for trace in some]
        self._rows: defaultdict[tuple[Rule, KeyValues], list[tuple[Any, ...]]] = defaultdict(list)
        lines = {rule: [line.expression for panel in panels[rule] for line in panel.lines.values()] for rule in traces}
        self._watches = Watches([Watch(plan.masker, rule, rule.stream, traces[rule], lines[rule]) for rule in traces])
        self.plan = self._watches.added_to(plan)
        self._opened: dict[tuple[Rule, KeyValues], int] = {}

    def attach(self, engine: Engine) -> None:
        self._watches.attach(engine, self._witness)
        for rule, quiet in (pair for task in engine.tasks for pair in task.state.quiet.items()):
            if rule in self._traces:
                quiet.witness = partial(self._at_quiet_moment, quiet.state)

    def findings(self) -> Any:
        for rule, key in self._rows:
            self._flush(rule, key)
        return [dict(trace.extremes) for trace in self._all], self.ends

    def absorb(self, findings: Any) -> None:
        self.ends |= findings[1]
        for trace, extremes in zip(self._all, findings[0], strict=True):
            for place, found in extremes.items():
                trace.merge(place, found)

    def _witness(self, watch: Watch, state: RuleState) -> Witness:
        rule, width = watch.rule, len(watch.stream.keys)

        def witness(slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            key = values[:width]
            rows = self._rows[rule, key]
            rows.append((time, values))
            if len(rows) == _ROWS_AT_ONCE:
                self._flush(rule, key)
            self._follow_episode(state, slot, key, time)

        return witness

    @contextmanager
    def _at_quiet_moment(self, state: RuleState, slot: int, moment: int, *_: object) -> Iterator[None]:
        yield
        if (key := state.key_of(slot)) in self._traces[state.rule]:
            self._follow_episode(state, slot, key, moment)

    def _follow_episode(self, state: RuleState, slot: int, key: KeyValues, time: int) -> None:
        if (rule := state.rule).alerts or not rule.episodic:
            return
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
