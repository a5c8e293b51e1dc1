"""This module makes the tables of a backtest's page, whose rows lead to charts."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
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
from tocsin.backtest.report.charts import shorten
from tocsin.backtest.report.selection import ChartSpec
from tocsin.backtest.wording import spell_key, spell_length

_MOST_ROWS, _MOST_KEYS = 200, 15


def tables(backtest: Backtest, specs: Sequence[ChartSpec]) -> list[dict[str, Any]]:
    charts: dict[tuple[object, ...], int] = {(s.kind, s.label, s.values, s.episode[0]): n for n, s in enumerate(specs)}
    by_time = {(s.label, s.episode[0]): n for n, s in enumerate(specs) if s.kind == "firing"}
    missed = {spec.incident: n for n, spec in enumerate(specs) if spec.incident}
    changes = backtest.changes[:_MOST_ROWS]
    changed = (("firing" if c.now else "removed", c.rule, tuple(c.key.values()), c.episode[0]) for c in changes)
    incidents, caught = backtest.incidents.all if backtest.incidents else (), backtest.caught
    incident_links = [by_time.get(caught[i][::-1]) if i in caught else missed.get(i) for i in incidents]
    paging = [*(backtest.variants or [backtest.main]), *([backtest.baseline] if backtest.baseline else [])]
    sections = [
        section("Sweep", totals_table(backtest, backtest.variants)),
        section("Pages", sinks_table(backtest, paging)),
        section(hours_title(backtest), hours_table(backtest, paging)),
        section("Incidents", incidents_table(backtest), incident_links),
        section("Changes", changes_table(changes), [charts.get(each) for each in changed], len(backtest.changes)),
        _noisiest_keys(backtest, specs),
    ]
    return [each for each in sections if each["rows"]]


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
    return section("Noisiest keys", Table.of(rows), links)


def section(title: str, table: Table, links: Sequence[int | None] = (), count: int = 0) -> dict[str, Any]:
    more = max(count, len(table.rows)) - _MOST_ROWS
    return {
        "title": title,
        "header": table.header,
        "rows": [list(map(shorten, row)) for row in table.rows[:_MOST_ROWS]],
        "links": links[:_MOST_ROWS],
        "more": f"and {more:,} more" if more > 0 else "",
    }
