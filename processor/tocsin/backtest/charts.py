"""A report's charts. Their values come from a second read, once it is known which firings to draw."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tocsin.backtest.compare import Change, spell_episode
from tocsin.backtest.history import Unheard
from tocsin.backtest.panels import Panel, panels_of
from tocsin.backtest.probes import engine_key
from tocsin.backtest.scenes import Scene, stretches
from tocsin.backtest.study import Entry, Study
from tocsin.backtest.tally import Episode, KeyValues, has_ends
from tocsin.backtest.traces import Trace, Tracer
from tocsin.backtest.wording import Wording, counted, spell_key, spell_length
from tocsin.language.rules import Rule
from tocsin.plugin import MILLISECOND, Firing, Type, format_time, show

_BUCKETS, _WIDER_IN_WHOLE, _MOST_CELLS = 220, 3, 30_000
_MOST_SPANS = 400
_MOST_DETAILS, _LONGEST_DETAIL = 24, 200


def draw(study: Study, scenes: Sequence[Scene]) -> list[dict[str, Any]]:
    if not scenes:
        return []
    trial = study.main.trial
    panels = {rule: panels_of(trial.plan, rule) for rule in dict.fromkeys(scene.rule for scene in scenes)}
    widths = [_WIDER_IN_WHOLE if scene.kind == "whole" else 1 for scene in scenes]
    lines = sum(w * len(panel.lines) for w, scene in zip(widths, scenes, strict=True) for panel in panels[scene.rule])
    buckets = min(_BUCKETS, _MOST_CELLS // max(1, lines))
    traces = [Trace(*times, buckets * w) for w, times in zip(widths, stretches(study, scenes), strict=True)]
    wanted: dict[Rule, dict[KeyValues, list[Trace]]] = {}
    for scene, trace in zip(scenes, traces, strict=True):
        wanted.setdefault(scene.rule, {}).setdefault(engine_key(scene.rule.stream, scene.values), []).append(trace)
    tracer = Tracer(trial.plan, panels, wanted)
    by_firing = {(s.rule.stream.name, s.rule.name, s.values, s.episode[0]): s for s in scenes if s.kind == "firing"}
    firings: dict[Scene, Firing] = {}
    for _, outputs in study.history.replay(
        [replace(trial, plan=tracer.watches.plan, taps=(), probe=tracer)], Unheard()
    ):
        for firing in (fired.firing for fired in outputs.firings if fired.firing.status != "resolved"):
            if found := by_firing.get((firing.stream, firing.rule, tuple(firing.key.values()), firing.time)):
                firings.setdefault(found, firing)
    changes = {(c.rule, tuple(c.key.values()), c.episode[0], c.now is None): c for c in study.changes}
    return [
        _caption(study, scene, changes.get((scene.label, scene.values, scene.episode[0], scene.kind == "removed")))
        | _marks(study, scene, trace, tracer)
        | {"panels": _panels(panels[scene.rule], trace), "details": details(firings.get(scene))}
        for scene, trace in zip(scenes, traces, strict=True)
    ]


def details(firing: Firing | None) -> list[tuple[str, str]]:
    values = [*firing.annotations.items(), *firing.record.items()][:_MOST_DETAILS] if firing else []
    return [(name, shorten(f"{value:.8g}" if isinstance(value, float) else show(value))) for name, value in values]


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}..."


def spans(episodes: Iterable[Episode], start: int, end: int) -> list[list[float]]:
    """Those that touch [start, end], cut to it, in milliseconds. Those too close to tell apart are joined."""
    joined: list[list[int]] = []
    for first, last in sorted(episode for episode in episodes if episode[0] <= end and start <= episode[1]):
        if joined and first - joined[-1][1] < (end - start) / _MOST_SPANS:
            joined[-1][1] = max(joined[-1][1], min(last, end))
        else:
            joined.append([max(first, start), min(last, end)])
    return [[time / MILLISECOND for time in span] for span in joined]


def _caption(study: Study, scene: Scene, change: Change | None) -> dict[str, Any]:
    start, end = scene.episode
    track = study.main.tally.tracks[scene.label].get(scene.values)
    badges, about = [], spell_episode(scene.episode) if has_ends(scene.rule) and end > start else ""
    if scene.kind == "whole":
        about, change = counted(len(track.starts) if track else 0, "firing"), None
    elif scene.kind == "missed":
        badges, about, change = ["missed"], f"an incident of {spell_length(end - start)}", None
    elif scene.kind == "firing" and study.incidents is not None:
        hit = any(i.is_caught_by(scene.episode) for i in study.incidents.of(scene.label, scene.key))
        badges = ["true alarm" if hit else "false alarm"]
    return {
        "kind": scene.kind,
        "rule": scene.label,
        "key": shorten(spell_key(scene.key)),
        "text": Wording(study.main.trial.plan, scene.rule.stream).rule(scene.rule),
        "time": None if scene.kind == "whole" else format_time(start),
        "focus": start / MILLISECOND if scene.kind in ("firing", "removed") else None,
        "about": about,
        "badges": [*badges, *([change.kind] if change else [])],
        "change": change.detail if change and change.kind == "moved" else "",
    }


def _marks(study: Study, scene: Scene, trace: Trace, tracer: Tracer) -> dict[str, Any]:
    def episodes(entry: Entry) -> list[Episode]:
        track = entry.tally.tracks.get(scene.label, {}).get(scene.values)
        return list(zip(track.starts, track.ends, strict=True)) if track else []

    rule, own = scene.rule, episodes(study.main)
    if rule.episodic and not rule.alerts:
        place = rule.stream.name, rule.name, engine_key(rule.stream, scene.values)
        own = [(start, tracer.ends.get((*place, start), end)) for start, end in own]
    lanes = [("firing", "firing", own)]
    if study.rival:
        lanes.append(("rival", "other plan", episodes(study.rival)))
    if study.incidents is not None:
        lanes.append(("incident", "incidents", [(i.start, i.end) for i in study.incidents.of(scene.label, scene.key)]))
    return {
        "start": trace.start / MILLISECOND,
        "end": trace.end / MILLISECOND,
        "lanes": [
            {"kind": kind, "name": name, "spans": spans(all, trace.start, trace.end)} for kind, name, all in lanes
        ],
    }


def _panels(panels: Sequence[Panel], trace: Trace) -> list[dict[str, Any]]:
    numbers = iter(range(sum(len(panel.lines) for panel in panels)))
    return [
        {
            "limits": panel.limits,
            "lines": [
                {
                    "name": line.name,
                    "behind": line.behind,
                    "truth": line.expression.type is Type.BOOLEAN,
                    "points": trace.points(next(numbers)),
                }
                for line in panel.lines.values()
            ],
        }
        for panel in panels
    ]
