"""A backtest's figures are laid out here as tables of text, for the terminal and the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.backtest.figures.backtest import Backtest, Candidate
from tocsin.backtest.figures.compare import KINDS, Change
from tocsin.backtest.wording import spell_key, spell_rate, spell_seconds
from tocsin.plugin import format_time


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]

    @staticmethod
    def of(rows: Sequence[dict[str, str]]) -> "Table":
        """Makes a table of the rows, without the columns that are empty."""
        header = list(dict.fromkeys(name for row in rows for name in row))
        header = [name for name in header if any(row.get(name) for row in rows)]
        return Table(header, [[row.get(name, "") for name in header] for row in rows])


_count = "{:,}".format
_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "firings": ("firings", _count),
    "keys": ("keys", _count),
    "seconds_firing": ("time firing", spell_seconds),
    **{kind: (kind, _count) for kind in KINDS},
    "caught": ("caught", _count),
    "missed": ("missed", _count),
    "false_alarms": ("false alarms", _count),
    "false_alarms_a_day": ("a day", spell_rate),
    "seconds_to_detect": ("time to detect", spell_seconds),
}


def totals_table(backtest: Backtest, candidates: Sequence[Candidate]) -> Table:
    """Returns the totals of these candidates, with each rule's rows together."""
    keyed = any(rule.stream.keys for candidate in candidates for rule in candidate.tally.rules.values())
    names = dict.fromkeys(name for candidate in candidates for name in candidate.overrides)
    varied = [name for name in names if len({candidate.overrides.get(name) for candidate in candidates}) > 1]
    by_rule: dict[str, list[dict[str, str]]] = {}
    for candidate in candidates:
        for totals in backtest.totals(candidate):
            row = {"rule": totals["rule"], "plan": candidate.name if len({e.name for e in candidates}) > 1 else ""}
            row |= {f"?{name}": candidate.overrides.get(name, "as written") for name in varied}
            for name, (title, spell) in _FIGURES.items():
                shown = totals.get(name) is not None and (keyed or name != "keys")
                row[title] = spell(totals[name]) if shown else ""
            by_rule.setdefault(totals["rule"], []).append(row)
    return Table.of([row for rows in by_rule.values() for row in rows])


def changes_table(changes: Sequence[Change]) -> Table:
    rows = []
    for change in changes:
        time, key = format_time(change.episode[0]), spell_key(change.key)
        rows.append({"time": time, "change": change.kind, "rule": change.rule, "key": key, "how": change.detail})
    return Table.of(rows)


def incidents_table(backtest: Backtest) -> Table:
    return Table.of([_incident_row(outcome) for outcome in backtest.outcomes()])


def _incident_row(outcome: dict[str, Any]) -> dict[str, str]:
    return {
        "incident": outcome["start"],
        "until": outcome["end"],
        "key": ",".join(outcome["key"].values()),
        "outcome": outcome["kind"],
        "by": outcome["rule"] or "",
        "after": spell_seconds(outcome["seconds_to_detect"]) if outcome["rule"] else "",
        "note": "already firing" if outcome["already_firing"] else "",
    }
