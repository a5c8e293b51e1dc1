"""This module gathers all that a backtest's page draws from records, so that one more replay serves it all."""

from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.history import QuietSummary
from tocsin.backtest.report.charts import Charts, lane, shorten
from tocsin.backtest.report.near_misses import NOT_EXPIRED, NearMiss, near_misses
from tocsin.backtest.report.selection import ChartSpec, time_ranges
from tocsin.backtest.report.sweep import Sweep
from tocsin.backtest.wording import counted, spell_key
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.plugin import MILLISECOND, format_time

_MOST_NEAR_CHARTS = 40


def drawings(backtest: Backtest, specs: list[ChartSpec], summary: Summary) -> dict[str, Any]:
    """Returns the page's charts, its sweep and its near misses. The charts start with one for each spec."""
    misses, unmeasured = near_misses(backtest, summary.records)
    drawn = [miss for miss in misses if miss.key is not None][:_MOST_NEAR_CHARTS]
    added = [ChartSpec("whole", miss.label, miss.rule, miss.key or {}, miss.around) for miss in drawn]
    first = _first(backtest, specs, bool(drawn))
    charts = Charts(backtest, [*specs, *added], [*time_ranges(backtest, specs), *(m.around for m in drawn)], first)
    sweep = Sweep(backtest, summary.records, misses) if backtest.variants and backtest.main.tally.rules else None
    tracers = [*charts.tracers, *(sweep.tracers if sweep else ())]
    if trials := [tracer.trial(may_skip_keys=not summary.counts[OVER_A_CAP]) for tracer in tracers]:
        for _ in backtest.history.replay(trials, QuietSummary(), watch=charts.firings.watch):
            pass
    made, places = charts.to_json(), {miss.label: n for n, miss in enumerate(drawn, start=len(specs))}
    for miss in drawn:
        _caption(made[places[miss.label]], miss)
    near = {
        "rules": [_entry(miss) | {"chart": places.get(miss.label)} for miss in misses],
        "leads": not any(map(backtest.main.tally.count, backtest.main.tally.rules)),
        "left_out": f"Not measured, as that would take long: {counted(unmeasured, 'more rule')}." * bool(unmeasured),
    }
    return {"charts": made, "opens_on": first, "sweep": sweep and sweep.to_json(), "near": near if misses else None}


def _first(backtest: Backtest, specs: list[ChartSpec], has_near_miss: bool) -> int:
    """Returns the chart to open on: the whole history of the noisiest key, or else the first near miss."""

    def noise(spec: ChartSpec) -> tuple[int, int]:
        track = backtest.main.tally.tracks[spec.label].get(spec.values) if spec.kind == "whole" else None
        return (len(track.starts), track.time_firing(backtest.history.extent.last)) if track else (0, 0)

    noisiest = max(specs, key=noise, default=None)
    if noisiest and noise(noisiest)[0]:
        return specs.index(noisiest)
    return len(specs) if has_near_miss else 0


def _entry(miss: NearMiss) -> dict[str, Any]:
    entry = {"rule": miss.label, "outcome": miss.outcome, "text": miss.text}
    if miss.key is None or not miss.is_nearest:
        return entry
    return entry | {"key": shorten(spell_key(miss.key)), "time": format_time(miss.held[0])}


def _caption(chart: dict[str, Any], miss: NearMiss) -> None:
    chart |= {"kind": "near", "about": "", "badges": [miss.outcome], "finding": miss.text}
    start, end = miss.held
    if miss.is_nearest:
        chart |= {"time": format_time(start), "focus": start / MILLISECOND}
    if start < end:
        name = "silence" if miss.outcome == NOT_EXPIRED else "held"
        chart["lanes"].insert(0, lane("near", name, [miss.held], *miss.around))
