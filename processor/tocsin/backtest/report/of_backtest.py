"""This module makes the content of a backtest's page."""

from pathlib import PurePath
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.tables import (
    totals_table,
)
from tocsin.backtest.history import IN_RANGE
from tocsin.backtest.report.cards import cards
from tocsin.backtest.report.drawings import drawings
from tocsin.backtest.report.sections import section, tables
from tocsin.backtest.report.selection import choose_charts, left_out
from tocsin.backtest.report.timeline import timeline
from tocsin.diagnostics.summary import Summary
from tocsin.plugin import format_time

_ON_CARDS = ("firings", "pages", "pages at night", IN_RANGE)


def backtest_report(backtest: Backtest, summary: Summary) -> dict[str, Any]:
    """Returns the JSON that `report.js` draws. The backtest must have run, and its history is replayed once more."""
    main, extent = backtest.main, backtest.history.extent
    specs = choose_charts(backtest)
    facts = [f"{format_time(extent.first)} to {format_time(extent.last)}"] if extent else []
    facts += [f"?{name} = {value}" for name, value in main.overrides.items()]
    facts += [f"against {backtest.baseline.name}"] if backtest.baseline else []
    totals = totals_table(backtest, [main, *([backtest.baseline] if backtest.baseline else [])])
    faults = [f"{what}: {count:,}" for what, count in summary.figures.items() if count and what not in _ON_CARDS]
    return {
        "kind": "Backtest",
        "title": PurePath(main.name).name,
        "facts": facts,
        "cards": cards(backtest, summary),
        "totals": section("Rules", totals),
        "timeline": timeline(backtest) if extent else None,
        **drawings(backtest, specs, summary),
        "drawn": left_out(backtest, specs),
        "tables": tables(backtest, specs),
        "notes": [*backtest.history.notes, *summary.warnings, *faults],
        "plan": main.trial.plan.text,
    }
