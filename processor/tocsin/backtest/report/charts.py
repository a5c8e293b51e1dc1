"""A report's charts are made here. Their values come from a second replay, once it is known what to draw."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from tocsin.backtest.figures.backtest import Backtest, Candidate
from tocsin.backtest.figures.compare import Change, spell_episode
from tocsin.backtest.figures.tally import Episode, KeyValues, has_ends
from tocsin.backtest.history import QuietSummary
from tocsin.backtest.probes import watched_key
from tocsin.backtest.report.drawn_firings import DrawnFirings
from tocsin.backtest.report.panels import Line, Panel, panels_of
from tocsin.backtest.report.selection import ChartSpec, spec_of_change, time_ranges
from tocsin.backtest.report.traces import Trace, Tracer
from tocsin.backtest.wording import Wording, counted, spell_key, spell_span
from tocsin.columns import Key
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import MILLISECOND, Firing, Type, format_time, show

_BUCKETS, _WIDER_IN_WHOLE, _MOST_BUCKETS_IN_ALL = 220, 3, 30_000
_MOST_SPANS = 400
_MOST_DETAILS, _LONGEST_DETAIL = 24, 200


def draw(backtest: Backtest, specs: Sequence[ChartSpec], summary: Summary) -> list[dict[str, Any]]:
    """Replays the history again, and returns the JSON of a chart for each spec."""
    if not specs:
        return []
    trial = backtest.main.trial
    panels = {rule: panels_of(trial.plan, rule) for rule in dict.fromkeys(spec.rule for spec in specs)}
    widths = [_WIDER_IN_WHOLE if spec.kind == "whole" else 1 for spec in specs]
    line_counts = {rule: sum(len(panel.lines) for panel in own) for rule, own in panels.items()}
    lines = sum(width * line_counts[spec.rule] for width, spec in zip(widths, specs, strict=True))
    buckets = min(_BUCKETS, _MOST_BUCKETS_IN_ALL // max(1, lines))
    traces = [Trace(*times, buckets * w) for w, times in zip(widths, time_ranges(backtest, specs), strict=True)]
    wanted: dict[Rule, dict[KeyValues, list[Trace]]] = {}
    for spec, trace in zip(specs, traces, strict=True):
        key = watched_key(trial.plan.masker, spec.rule.stream, spec.values)
        wanted.setdefault(spec.rule, {}).setdefault(key, []).append(trace)
    drawn = {rule: [line.expression for panel in own for line in panel.lines.values()] for rule, own in panels.items()}
    tracer = Tracer(trial.plan, drawn, wanted)
    firings = DrawnFirings(specs)
    only = None if summary.counts[OVER_A_CAP] else _keys_that_matter(trial.plan, wanted)
    traced = replace(trial, plan=tracer.plan, taps=(), probe=tracer, only=only)
    for _ in backtest.history.replay([traced], QuietSummary(), watch=firings.watch):
        pass
    changes = {spec.place: change for change in backtest.changes if (spec := spec_of_change(backtest, change))}
    charts = []
    subjects: dict[tuple[str, KeyValues], int] = {}
    for spec, trace in zip(specs, traces, strict=True):
        change = changes.get(spec.place)
        values = {"panels": _panels(panels[spec.rule], trace), "details": details(firings.get(spec))}
        values |= trace.thinning() | {"subject": subjects.setdefault((spec.label, spec.values), len(subjects))}
        charts.append(_caption(backtest, spec, change) | _spans_of(backtest, spec, trace, tracer) | values)
    return charts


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


def details(firing: Firing | None) -> list[tuple[str, str]]:
    """Returns the firing's annotations and fields as text, to show beside its chart."""
    values = [*firing.annotations.items(), *firing.record.items()] if firing else []
    left_out = [("not shown", counted(len(values) - _MOST_DETAILS, "more field"))] if values[_MOST_DETAILS:] else []
    return [(name, shorten(show(value))) for name, value in values[:_MOST_DETAILS]] + left_out


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}..."


def spans(episodes: Iterable[Episode], start: int, end: int) -> list[list[float]]:
    """Returns the episodes that touch [start, end], cut to it, in milliseconds. Those too close together are joined."""
    joined: list[list[int]] = []
    for first, last in sorted(episode for episode in episodes if episode[0] <= end and start <= episode[1]):
        if joined and first - joined[-1][1] < (end - start) / _MOST_SPANS:
            joined[-1][1] = max(joined[-1][1], min(last, end))
        else:
            joined.append([max(first, start), min(last, end)])
    return [[time / MILLISECOND for time in span] for span in joined]


def _caption(backtest: Backtest, spec: ChartSpec, change: Change | None) -> dict[str, Any]:
    start, end = spec.episode
    track = backtest.main.tally.tracks[spec.label].get(spec.values)
    badges, about = [], spell_episode(spec.episode) if has_ends(spec.rule) and end > start else ""
    if spec.kind == "whole":
        about, change = counted(len(track.starts) if track else 0, "firing"), None
    elif spec.incident:
        badges, about, change = [spec.kind], f"an incident of {spell_span(end - start)}", None
    elif spec.kind == "firing" and backtest.incidents is not None:
        hit = any(i.is_caught_by(spec.episode) for i in backtest.incidents.of(spec.label, spec.key))
        badges = ["true alarm" if hit else "false alarm"]
    if spec.kind == "firing" and track and (together := len(track.places(start))) > 1:
        about = " · ".join(filter(None, [f"{spec.repeat + 1:,} of {together:,} at this time", about]))
    return {
        "kind": spec.kind,
        "rule": spec.label,
        "key": shorten(spell_key(spec.key)),
        "text": Wording(backtest.main.trial.plan, spec.rule.stream).rule(spec.rule),
        "time": None if spec.kind == "whole" else format_time(start),
        "focus": start / MILLISECOND if spec.kind in ("firing", "removed") else None,
        "about": about,
        "badges": [*badges, *([change.kind] if change else [])],
        "change": change.detail if change and change.kind == "moved" else "",
    }


def _spans_of(backtest: Backtest, spec: ChartSpec, trace: Trace, tracer: Tracer) -> dict[str, Any]:
    """Returns the chart's range of time, and its rows of episodes and incidents."""

    def episodes(candidate: Candidate) -> list[Episode]:
        track = candidate.whole.tracks.get(spec.label, {}).get(spec.values)
        return list(zip(track.starts, track.ends, strict=True)) if track else []

    rule, own = spec.rule, episodes(backtest.main)
    if rule.episodic and not rule.alerts:
        place = rule.stream.name, rule.name, watched_key(tracer.plan.masker, rule.stream, spec.values)
        own = [(start, tracer.ends.get((*place, start), end)) for start, end in own]
    rows = [("firing", "firing", own)]
    if backtest.baseline:
        rows.append(("baseline", "other plan", episodes(backtest.baseline)))
    if backtest.incidents is not None:
        incidents = backtest.incidents.of(spec.label, spec.key)
        rows.append(("incident", "incidents", [(incident.start, incident.end) for incident in incidents]))
    drawn = [{"kind": kind, "name": name, "spans": spans(times, trace.start, trace.end)} for kind, name, times in rows]
    return {"start": trace.start / MILLISECOND, "end": trace.end / MILLISECOND, "lanes": drawn}


def _panels(panels: Sequence[Panel], trace: Trace) -> list[dict[str, Any]]:
    numbers = count()  # A trace numbers its lines through all the panels.

    def drawn(line: Line) -> dict[str, Any]:
        truth = line.expression.type is Type.BOOLEAN
        return {"name": line.name, "behind": line.behind, "truth": truth, "points": trace.points(next(numbers))}

    return [{"limits": panel.limits, "lines": [drawn(line) for line in panel.lines.values()]} for panel in panels]
