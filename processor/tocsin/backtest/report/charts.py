"""A report's charts are made here. Their values come from a second replay, once it is known what to draw."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tocsin.backtest.figures.backtest import Backtest, Candidate
from tocsin.backtest.figures.compare import Change, spell_episode
from tocsin.backtest.figures.tally import Episode, KeyValues, has_ends
from tocsin.backtest.probes import watched_key
from tocsin.backtest.report.comparison import OTHER, with_other_plan
from tocsin.backtest.report.drawn_firings import DrawnFirings
from tocsin.backtest.report.panels import panels_of, undrawn_tests
from tocsin.backtest.report.selection import ChartSpec, spec_of_change
from tocsin.backtest.report.traces import Trace, Tracer
from tocsin.backtest.wording import counted, spell_key, spell_span
from tocsin.language.model.rules import Rule
from tocsin.language.wording import Wording
from tocsin.plugin import MILLISECOND, Firing, format_time, show

_BUCKETS, _WIDER_IN_WHOLE, _WIDER_IN_FIRST, _MOST_BUCKETS_IN_ALL = 220, 3, 10, 30_000
_MOST_SPANS = 1000
_MOST_DETAILS, _LONGEST_DETAIL = 24, 200


class Charts:
    """This makes a chart for each spec. Replay its `tracers`, with `firings` watching the first, before `to_json`."""

    def __init__(self, backtest: Backtest, specs: Sequence[ChartSpec], ranges: Sequence[Episode], first: int) -> None:
        """The page opens on the chart at `first`, which gets the most detail to zoom in on."""
        self._backtest, self._specs, self.firings = backtest, specs, DrawnFirings(specs)
        self._own = _Side(backtest.main, specs)
        self._other = backtest.baseline and _Side(backtest.baseline, specs if backtest.may_draw_baseline else ())
        sides = [side for side in (self._own, self._other) if side]
        widths = [_WIDER_IN_WHOLE if spec.kind == "whole" else 1 for spec in specs]
        widths[first : first + 1] = [_WIDER_IN_FIRST] * bool(specs)
        lines = sum(width * side.line_count(spec) for width, spec in zip(widths, specs, strict=True) for side in sides)
        buckets = min(_BUCKETS, _MOST_BUCKETS_IN_ALL // max(1, lines))
        for spec, width, times in zip(specs, widths, ranges, strict=True):
            for side in sides:
                side.trace(spec, Trace(*times, buckets * width))
        self.tracers = [side.tracer for side in sides if side.tracer.is_needed]

    def to_json(self) -> list[dict[str, Any]]:
        backtest = self._backtest
        changes = {spec.place: change for change in backtest.changes if (spec := spec_of_change(backtest, change))}
        subjects: dict[tuple[str, KeyValues], int] = {}
        return [
            _caption(backtest, spec, changes.get(spec.place))
            | self._values(spec)
            | {"subject": subjects.setdefault((spec.label, spec.values), len(subjects))}
            for spec in self._specs
        ]

    def _values(self, spec: ChartSpec) -> dict[str, Any]:
        own, other = self._own, self._other
        lead = own if spec in own.traces or not other else other
        trace = lead.traces[spec]
        times = trace.start, trace.end
        lanes = [lane("firing", "firing", own.episodes(spec), *times)]
        lanes += [lane("baseline", OTHER, other.episodes(spec), *times)] if other else []
        chart = {"start": trace.start / MILLISECOND, "end": trace.end / MILLISECOND, **trace.thinning()}
        chart |= {"text": lead.text(spec), "panels": lead.panels(spec), "details": details(self.firings.get(spec))}
        chart["left_out"] = lead.left_out(spec)
        if lead is other:
            chart["finding"] = "Only the other plan has this rule under this key, so the chart has that plan's values."
        elif other and spec in other.traces:
            chart["panels"] = with_other_plan(own.panels(spec), other.panels(spec))
            chart["thinned"] = chart["thinned"] or other.traces[spec].thinning()["thinned"]
            chart["other_text"] = other.text(spec) != own.text(spec) and f"{OTHER}: {other.text(spec)}"
        return chart | {"lanes": [*lanes, *incident_lanes(self._backtest, spec.label, spec.key, *times)]}


class _Side:
    """A side is one plan's part in the charts. It has those of the specs' rules that it has under the same key."""

    def __init__(self, candidate: Candidate, specs: Sequence[ChartSpec]) -> None:
        self._candidate, self._plan = candidate, candidate.trial.plan
        self.tracer, self.traces = Tracer(candidate.trial), dict[ChartSpec, Trace]()
        self._specs: set[ChartSpec] = set()
        self._rules: dict[str, Rule] = {}
        for spec in specs:
            if (rule := candidate.tally.rules.get(spec.label)) and list(rule.stream.keys) == list(spec.key):
                self._specs.add(spec)
                self._rules[spec.label] = rule
        self._panels = {label: panels_of(self._plan, rule) for label, rule in self._rules.items()}

    def line_count(self, spec: ChartSpec) -> int:
        return sum(len(panel.lines) for panel in self._panels[spec.label]) if spec in self._specs else 0

    def trace(self, spec: ChartSpec, trace: Trace) -> None:
        if spec in self._specs:
            rule = self._rules[spec.label]
            self.tracer.add_lines(rule, self._panels[spec.label])
            with suppress(ValueError):  # The other plan's key may be of a type that has no such value.
                self.tracer.add_trace(rule, spec.values, trace)
                self.traces[spec] = trace

    def text(self, spec: ChartSpec) -> str:
        rule = self._rules[spec.label]
        return Wording(self._plan, rule.stream).rule(rule)

    def left_out(self, spec: ChartSpec) -> str:
        return undrawn_tests(self._rules[spec.label], self._panels[spec.label])

    def panels(self, spec: ChartSpec) -> list[dict[str, Any]]:
        rule, trace = self._rules[spec.label], self.traces[spec]
        return [
            panel.to_json(lambda line: {"points": trace.points(self.tracer.place_of(rule, line))})
            for panel in self._panels[spec.label]
        ]

    def episodes(self, spec: ChartSpec) -> list[Episode]:
        found = episodes_of(self._candidate, spec.label, spec.values)
        if spec in self.traces and (rule := self._rules[spec.label]).episodic and not rule.alerts:
            place = rule.stream.name, rule.name, watched_key(self._plan.masker, rule.stream, spec.values)
            return [(start, self.tracer.ends.get((*place, start), end)) for start, end in found]
        return found


def episodes_of(candidate: Candidate, label: str, key: KeyValues) -> list[Episode]:
    track = candidate.whole.tracks.get(label, {}).get(key)
    return list(zip(track.starts, track.ends, strict=True)) if track else []


def lane(
    kind: str, name: str, episodes: Iterable[Episode], start: int, end: int, most: int = _MOST_SPANS
) -> dict[str, Any]:
    """Returns a chart's row of episodes. If there are more than `most`, those that are close together are joined."""
    shown = [episode for episode in episodes if episode[0] <= end and start <= episode[1]]
    is_joined = len(shown) > most
    gap = (end - start) / most if is_joined else 0
    return {"kind": kind, "name": name, "spans": spans(shown, start, end, gap), "joined": is_joined}


def incident_lanes(backtest: Backtest, label: str, key: dict[str, Any], start: int, end: int) -> list[dict[str, Any]]:
    """Returns the row of a key's incidents, if the backtest was given incidents."""
    if backtest.incidents is None:
        return []
    return [lane("incident", "incidents", [(i.start, i.end) for i in backtest.incidents.of(label, key)], start, end)]


def details(firing: Firing | None) -> list[tuple[str, str]]:
    """Returns the firing's annotations and fields as text, to show beside its chart."""
    values = [*firing.annotations.items(), *firing.record.items()] if firing else []
    left_out = [("not shown", counted(len(values) - _MOST_DETAILS, "more field"))] if values[_MOST_DETAILS:] else []
    return [(name, shorten(show(value))) for name, value in values[:_MOST_DETAILS]] + left_out


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}..."


def spans(episodes: Iterable[Episode], start: int, end: int, gap: float | None = None) -> list[list[float]]:
    """Returns the episodes that touch [start, end], cut to it, in milliseconds. Those nearer than `gap` are joined."""
    gap = (end - start) / _MOST_SPANS if gap is None else gap
    joined: list[list[int]] = []
    for first, last in sorted(episode for episode in episodes if episode[0] <= end and start <= episode[1]):
        if joined and first - joined[-1][1] < gap:
            joined[-1][1] = max(joined[-1][1], min(last, end))
        else:
            joined.append([max(first, start), min(last, end)])
    return [[time / MILLISECOND for time in span] for span in joined]


def _caption(backtest: Backtest, spec: ChartSpec, change: Change | None) -> dict[str, Any]:
    start, end = spec.episode
    track = backtest.main.tally.tracks.get(spec.label, {}).get(spec.values)
    badges, about = [], spell_episode(spec.episode) if has_ends(spec.rule) and end > start else ""
    if spec.kind == "whole":
        about, change = counted(len(track.starts) if track else 0, "firing"), None
    elif spec.incident:
        badges, about, change = [str(spec.kind)], f"an incident of {spell_span(end - start)}", None
    elif spec.kind == "firing" and backtest.incidents is not None:
        hit = any(i.is_caught_by(spec.episode) for i in backtest.incidents.of(spec.label, spec.key))
        badges = ["true alarm" if hit else "false alarm"]
    if spec.kind == "firing" and track and (together := len(track.places(start))) > 1:
        about = " · ".join(filter(None, [f"{spec.repeat + 1:,} of {together:,} at this time", about]))
    return {
        "kind": spec.kind,
        "rule": spec.label,
        "key": shorten(spell_key(spec.key)),
        "time": None if spec.kind == "whole" else format_time(start),
        "focus": start / MILLISECOND if spec.kind in ("firing", "removed") else None,
        "about": about,
        "badges": [*badges, *([change.kind] if change else [])],
        "change": change.detail if change and change.kind == "moved" else "",
    }
