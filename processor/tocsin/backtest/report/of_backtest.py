"""This module makes the content of a backtest's page."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from pathlib import PurePath
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.compare import KINDS
from tocsin.backtest.figures.tables import (
    Table,
    changes_table,
    hours_table,
    hours_title,
    incidents_table,
    sinks_table,
    totals_table,
)
from tocsin.backtest.figures.tally import has_ends
from tocsin.backtest.report.charts import draw, shorten, spans
from tocsin.backtest.report.selection import MOST_CHARTS, ChartSpec, choose_charts
from tocsin.backtest.wording import counted, spell_key, spell_length, spell_rate, spell_seconds
from tocsin.diagnostics.summary import Summary
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND, format_time

_MOST_ROWS, _MOST_KEYS, _MOST_TIMELINES, _MOST_BARS = 200, 15, 12, 120
_ON_CARDS = ("firings", "pages", "pages at night")
_STEPS = [
    *(n * MILLISECOND for n in (1, 10, 100)),
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 365, 36_500)),
]


def backtest_report(backtest: Backtest, summary: Summary) -> dict[str, Any]:
    """Returns the JSON that `report.js` draws. The backtest must have run, and its history is replayed once more."""
    main, extent = backtest.main, backtest.history.extent
    specs = choose_charts(backtest)
    facts = [f"{format_time(extent.first)} to {format_time(extent.last)}"] if extent else []
    facts += [f"?{name} = {value}" for name, value in main.overrides.items()]
    facts += [f"against {backtest.baseline.name}"] if backtest.baseline else []
    drawn, firings = sum(spec.kind == "firing" for spec in specs), sum(map(main.tally.count, main.tally.rules))
    some_left = drawn < firings and len(specs) == MOST_CHARTS
    totals = totals_table(backtest, [main, *([backtest.baseline] if backtest.baseline else [])])
    faults = [f"{what}: {count:,}" for what, count in summary.counts.items() if count and what not in _ON_CARDS]
    return {
        "kind": "Backtest",
        "title": PurePath(main.name).name,
        "facts": facts,
        "cards": _cards(backtest, summary),
        "totals": _section("Rules", totals),
        "timeline": _timeline(backtest) if extent else None,
        "charts": draw(backtest, specs, summary),
        "drawn": f"{drawn} of {firings:,} firings are drawn; tocsin explain shows any other." if some_left else "",
        "tables": _tables(backtest, specs),
        "notes": [*backtest.history.notes, *summary.warnings, *faults],
        "plan": main.trial.plan.text,
    }


def _cards(backtest: Backtest, summary: Summary) -> list[dict[str, str]]:
    """Returns the headline figures."""
    extent, tally = backtest.history.extent, backtest.main.tally
    length = f"over {spell_length(extent.last - extent.first)}" if extent else ""
    cards = [("records", f"{summary.records:,}", length)]
    for totals in backtest.totals(backtest.main)[-1:]:
        keyed = any(rule.stream.keys for rule in tally.rules.values())
        lasting = f"open for {spell_seconds(totals['seconds_firing'])} in all" if totals["seconds_firing"] else ""
        detail = f"for {counted(totals['keys'], 'key')}" if keyed else lasting
        cards.append(("firings", f"{totals['firings']:,}", detail))
        if totals.get("pages") is not None:
            cards.append(("pages", f"{totals['pages']:,}", f"{totals['pages_at_night']:,} at night"))
        if "caught" in totals:
            caught, missed = totals["caught"], totals["missed"]
            cards.append(("incidents caught", f"{caught:,} of {caught + missed:,}", f"{missed or 'none'} missed"))
            rate, delay = totals["false_alarms_a_day"], totals["seconds_to_detect"]
            daily = "" if rate is None else f"{spell_rate(rate)} a day"
            cards.append(("false alarms", f"{totals['false_alarms']:,}", daily))
            if delay is not None:
                cards.append(("time to detect", spell_seconds(delay), "the median"))
        elif len(tally.rules) > 1:
            fired = sum(map(bool, tally.tracks.values()))
            detail = f"most often {max(tally.rules, key=tally.count)}" if fired else ""
            cards.append(("rules that fired", f"{fired:,} of {len(tally.rules):,}", detail))
    if backtest.baseline:
        kinds = Counter(change.kind for change in backtest.changes)
        detail = ", ".join(f"{kinds[kind]:,} {kind}" for kind in KINDS if kinds[kind])
        cards.append(("changes", f"{len(backtest.changes):,}", detail))
    return [{"name": name, "value": value, "detail": detail} for name, value, detail in cards]


def _timeline(backtest: Backtest) -> dict[str, Any]:
    extent, tally = backtest.history.extent, backtest.main.tally
    step = next(step for step in _STEPS if (extent.last - extent.first) // step < _MOST_BARS)
    start, count = extent.first // step * step, extent.last // step - extent.first // step + 1
    rows = []
    for label in nlargest(_MOST_TIMELINES, tally.rules, key=tally.count):
        bars = Counter((time - start) // step for track in tally.tracks[label].values() for time in track.starts)
        counts = [bars.pop(n, 0) for n in range(count)]
        for n, beyond in bars.items():  # A flush is dated before its records, and an expiry may be after them.
            counts[0 if n < 0 else -1] += beyond
        rows.append({"name": label, "counts": counts})
    incidents = [(incident.start, incident.end) for incident in backtest.incidents.all] if backtest.incidents else []
    return {
        "start": start / MILLISECOND,
        "step": step / MILLISECOND,
        "unit": spell_length(step),
        "rows": rows,
        "incidents": spans(incidents, start, start + count * step),
    }


def _tables(backtest: Backtest, specs: Sequence[ChartSpec]) -> list[dict[str, Any]]:
    charts: dict[tuple[object, ...], int] = {(s.kind, s.label, s.values, s.episode[0]): n for n, s in enumerate(specs)}
    by_time = {(s.label, s.episode[0]): n for n, s in enumerate(specs) if s.kind == "firing"}
    missed = {spec.incident: n for n, spec in enumerate(specs) if spec.incident}
    changes = backtest.changes[:_MOST_ROWS]
    changed = (("firing" if c.now else "removed", c.rule, tuple(c.key.values()), c.episode[0]) for c in changes)
    incidents, caught = backtest.incidents.all if backtest.incidents else (), backtest.caught
    incident_links = [by_time.get(caught[i][::-1]) if i in caught else missed.get(i) for i in incidents]
    paging = [*(backtest.variants or [backtest.main]), *([backtest.baseline] if backtest.baseline else [])]
    sections = [
        _section("Sweep", totals_table(backtest, backtest.variants)),
        _section("Pages", sinks_table(backtest, paging)),
        _section(hours_title(backtest), hours_table(backtest, paging)),
        _section("Incidents", incidents_table(backtest), incident_links),
        _section("Changes", changes_table(changes), [charts.get(each) for each in changed], len(backtest.changes)),
        _noisiest_keys(backtest, specs),
    ]
    return [section for section in sections if section["rows"]]


def _noisiest_keys(backtest: Backtest, specs: Sequence[ChartSpec]) -> dict[str, Any]:
    tally, last = backtest.main.tally, backtest.history.extent.last
    tracks = ((label, track) for label, by_key in tally.tracks.items() for track in by_key.values() if track.key)
    noisiest = nlargest(_MOST_KEYS, tracks, key=lambda pair: len(pair[1].starts))
    counts = {label: tally.count(label) for label in tally.rules}
    rows = [
        {
            "key": spell_key(track.key),
            "rule": label,
            "firings": f"{len(track.starts):,}",
            "share": f"{len(track.starts) / counts[label]:.1%}",
            "time firing": spell_length(track.time_firing(last)) if has_ends(tally.rules[label]) else "",
        }
        for label, track in noisiest
    ]
    first_charts = {(spec.label, spec.values): n for n, spec in reversed(list(enumerate(specs)))}
    links = [first_charts.get((label, tuple(track.key.values()))) for label, track in noisiest]
    return _section("Noisiest keys", Table.of(rows), links)


def _section(title: str, table: Table, links: Sequence[int | None] = (), count: int = 0) -> dict[str, Any]:
    more = max(count, len(table.rows)) - _MOST_ROWS
    return {
        "title": title,
        "header": table.header,
        "rows": [list(map(shorten, row)) for row in table.rows[:_MOST_ROWS]],
        "links": links[:_MOST_ROWS],
        "more": f"and {more:,} more" if more > 0 else "",
    }
