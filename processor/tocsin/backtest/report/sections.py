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
)
from tocsin.backtest.figures.tally import has_ends
from tocsin.backtest.report.selection import ChartSpec, spec_of_catch, spec_of_change
from tocsin.backtest.wording import spell_key, spell_rate, spell_span

MOST_ROWS, _MOST_KEYS = 10_000, 100


def tables(backtest: Backtest, specs: Sequence[ChartSpec]) -> list[dict[str, Any]]:
    charts = {spec.place: n for n, spec in enumerate(specs)}
    missed = {spec.incident: n for n, spec in enumerate(specs) if spec.kind == "missed"}
    changes = backtest.changes[:MOST_ROWS]
    changed = (spec_of_change(backtest, change) for change in changes)
    change_links = [charts.get(spec.place) if spec else None for spec in changed]
    incidents, caught = backtest.incidents.all if backtest.incidents else (), backtest.caught
    incident_links = [
        charts.get(spec_of_catch(backtest, each, caught[each]).place) if each in caught else missed.get(each)
        for each in incidents
    ]
    paging = backtest.compared
    the_rest = "tocsin backtest prints them all" + (" if there is no sweep" if backtest.variants else "")
    sections = [
        section("Pages", sinks_table(backtest, paging)),
        section(hours_title(backtest), hours_table(backtest, paging)),
        section("Incidents", incidents_table(backtest), incident_links, the_rest=the_rest),
        section("Changes", changes_table(changes), change_links, len(backtest.changes), the_rest),
        _noisiest_keys(backtest, specs),
    ]
    return [each for each in sections if each["rows"]]


def _noisiest_keys(backtest: Backtest, specs: Sequence[ChartSpec]) -> dict[str, Any]:
    tally, last = backtest.main.tally, backtest.history.extent.last
    tracks = [(label, track) for label, by_key in tally.tracks.items() for track in by_key.values() if track.key]
    noisiest = nlargest(_MOST_KEYS, tracks, key=lambda pair: len(pair[1].starts))
    counts = {label: tally.count(label) for label in tally.rules}
    rows = [
        {
            "key": spell_key(track.key),
            "rule": label,
            "firings": f"{len(track.starts):,}",
            "share": f"{spell_rate(100 * len(track.starts) / counts[label])}%",
            "time firing": spell_span(track.time_firing(last)) if has_ends(tally.rules[label]) else "",
        }
        for label, track in noisiest
    ]
    first_charts = {(spec.label, spec.values): n for n, spec in reversed(list(enumerate(specs)))}
    links = [first_charts.get((label, tuple(track.key.values()))) for label, track in noisiest]
    return section("Noisiest keys", Table.of(rows), links, len(tracks), "a backtest with --out writes every firing")


def section(
    title: str,
    table: Table,
    links: Sequence[int | None] = (),
    count: int = 0,
    the_rest: str = "tocsin backtest prints them all",
) -> dict[str, Any]:
    """Returns the JSON of a table. `count` is its number of rows, if it has been cut already.

    `the_rest` tells the reader how to get the rows that are left out.
    """
    rows, count = table.rows[:MOST_ROWS], max(count, len(table.rows))
    return {
        "title": title,
        "header": table.header,
        "rows": rows,
        "links": links[:MOST_ROWS],
        "more": f"the first {len(rows):,} of {count:,}; {the_rest}" if count > len(rows) else "",
    }
