"""This module makes the headline figures of a backtest's page."""

from collections import Counter

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.compare import KINDS
from tocsin.backtest.history import IN_RANGE
from tocsin.backtest.wording import counted, spell_rate, spell_seconds, spell_span
from tocsin.diagnostics.summary import Summary


def cards(backtest: Backtest, summary: Summary) -> list[dict[str, str]]:
    """Returns the headline figures."""
    extent, tally = backtest.history.extent, backtest.main.tally
    records, about = summary.records, [f"over {spell_span(extent.last - extent.first)}"] if extent else []
    if backtest.history.period.is_bounded:
        records, about = summary.counts[IN_RANGE], [*about, f"of {records:,} read"]
    found = [("records", f"{records:,}", ", ".join(about))]
    for totals in backtest.totals(backtest.main)[-1:]:
        keyed = any(rule.stream.keys for rule in tally.rules.values())
        lasting = f"{spell_seconds(totals['seconds_firing'])} open in all" if totals["seconds_firing"] else ""
        detail = f"for {counted(totals['keys'], 'key')}" if keyed else lasting
        found.append(("firings", f"{totals['firings']:,}", detail))
        if totals.get("pages") is not None:
            at_night = totals["pages_at_night"]
            found.append(("pages", f"{totals['pages']:,}", "" if at_night is None else f"{at_night:,} at night"))
        if "caught" in totals:
            caught, missed = totals["caught"], totals["missed"]
            detail = f"{missed:,} missed" if missed else "none missed"
            detail = f"{totals['standing']:,} by a standing alert; {detail}" if totals["standing"] else detail
            found.append(("incidents caught", f"{caught:,} of {caught + missed:,}", detail))
            rate, delay = totals["false_alarms_a_day"], totals["seconds_to_detect"]
            daily = "" if rate is None else f"{spell_rate(rate)} a day"
            found.append(("false alarms", f"{totals['false_alarms']:,}", daily))
            if delay is not None:
                found.append(("time to detect", spell_seconds(delay), "the median"))
        elif len(tally.rules) > 1:
            fired = sum(map(bool, tally.tracks.values()))
            detail = f"most often {max(tally.rules, key=tally.count)}" if fired else ""
            found.append(("rules that fired", f"{fired:,} of {len(tally.rules):,}", detail))
    if backtest.baseline:
        kinds = Counter(change.kind for change in backtest.changes)
        detail = ", ".join(f"{kinds[kind]:,} {kind}" for kind in KINDS if kinds[kind])
        found.append(("changes", f"{len(backtest.changes):,}", detail))
    return [{"name": name, "value": value, "detail": detail} for name, value, detail in found]
