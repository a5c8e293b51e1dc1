"""A backtest's figures are laid out here as tables of text, for the terminal and the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.backtest.figures import pages
from tocsin.backtest.figures.backtest import ALL_RULES, Backtest, Candidate
from tocsin.backtest.figures.compare import KINDS, Change
from tocsin.backtest.figures.ranking import verdict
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
    "pages": ("pages", _count),
    "pages_at_night": ("at night", _count),
    **{kind: (kind, _count) for kind in KINDS},
    "caught": ("caught", _count),
    "standing": ("standing", lambda count: _count(count) if count else ""),
    "missed": ("missed", _count),
    "false_alarms": ("false alarms", _count),
    "false_alarms_a_day": ("a day", spell_rate),
    "seconds_to_detect": ("time to detect", spell_seconds),
}


def totals_table(backtest: Backtest, candidates: Sequence[Candidate]) -> Table:
    """Returns the totals of these candidates, with each rule's rows together.

    Where a sweep changes some rules' figures and not others', each of the others has one row for all its values.
    """
    keyed = any(rule.stream.keys for candidate in candidates for rule in candidate.tally.rules.values())
    labels = list(backtest.main.tally.rules)
    alike = {label for label in labels if not backtest.rows_differ(label)}
    by_rule: dict[str, list[dict[str, str]]] = {}
    for candidate, marks in _told_apart(candidates):
        for totals in backtest.totals(candidate):
            notes = ", ".join(name for name in ("current", "best") if totals.get(name))
            row = {"rule": totals["rule"]} | marks | _cells(totals, keyed) | {"note": notes}
            if candidate in backtest.variants and totals["rule"] in alike and len(alike) < len(labels):
                if candidate is not backtest.current:
                    continue
                row |= {name: "any" for name in marks if name[1:] in backtest.swept and name[0] == "?"} | {"note": ""}
            by_rule.setdefault(totals["rule"], []).append(row)
    return Table.of([row for rows in by_rule.values() for row in rows])


def sweep_table(backtest: Backtest, label: str) -> Table:
    """Returns one rule's totals, or those of ALL_RULES, in each row of the sweep."""
    keyed = any(rule.stream.keys for name, rule in backtest.main.tally.rules.items() if label in (name, ALL_RULES))
    totals = (each for row in backtest.variants for each in backtest.totals(row) if each["rule"] == label)
    names = backtest.swept or backtest.variants[0].overrides
    return Table.of([{f"?{name}": each["set"][name] for name in names} | _cells(each, keyed) for each in totals])


def sweep_verdict(backtest: Backtest, label: str | None = None) -> str:
    """Says what is meant by the best row of one rule or of any, or why there is none."""
    labels = [label] if label else [*backtest.main.tally.rules, ALL_RULES]
    has_best, rows_differ = any(map(backtest.best, labels)), any(map(backtest.rows_differ, labels))
    return verdict(bool(backtest.incidents and backtest.incidents.all), has_best, rows_differ)


def _cells(totals: dict[str, Any], keyed: bool) -> dict[str, str]:
    shown = {name for name in _FIGURES if totals.get(name) is not None and (keyed or name != "keys")}
    return {title: spell(totals[name]) if name in shown else "" for name, (title, spell) in _FIGURES.items()}


def sinks_table(backtest: Backtest, candidates: Sequence[Candidate]) -> Table:
    """Returns the notices that each sink would have got. A kind that none got has no column."""
    sinks = _sinks(backtest, candidates)
    titles = {"pages": "pages"}
    if all(figures["by_hour"] for _, figures in sinks):
        titles |= {"pages_at_night": "at night", "nights": "nights"}
    titles |= {kind: kind for kind in pages.KINDS if any(figures[kind] for _, figures in sinks)}
    return Table.of([row | {title: _count(figures[name]) for name, title in titles.items()} for row, figures in sinks])


def hours_table(backtest: Backtest, candidates: Sequence[Candidate]) -> Table:
    """Returns each sink's pages by the hour, with the night first."""
    hours = [(pages.NIGHT[0] + n) % 24 for n in range(24)]
    sinks = [(row, figures["by_hour"]) for row, figures in _sinks(backtest, candidates) if figures["by_hour"]]
    return Table.of(
        [row | {f"{h:02}": _count(counts[h]) if counts[h] else "." for h in hours} for row, counts in sinks]
    )


def hours_title(backtest: Backtest) -> str:
    return f"Pages by hour, in {backtest.paging.zone}; the night is {pages.NIGHT_IN_WORDS}"


def _sinks(backtest: Backtest, candidates: Sequence[Candidate]) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Returns the first cells and the figures of each sink's rows, which stand together."""
    rows = [({"sink": f["sink"]} | marks, f) for each, marks in _told_apart(candidates) for f in backtest.sinks(each)]
    return sorted(rows, key=lambda row: row[0]["sink"])


def _told_apart(candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, dict[str, str]]]:
    """Yields each candidate with the cells that tell it from the others."""
    names = dict.fromkeys(name for candidate in candidates for name in candidate.overrides)
    varied = [name for name in names if len({candidate.overrides.get(name) for candidate in candidates}) > 1]
    for candidate in candidates:
        plan = {"plan": candidate.name if len({each.name for each in candidates}) > 1 else ""}
        yield candidate, plan | {f"?{name}": candidate.overrides.get(name, "as written") for name in varied}


def changes_table(changes: Sequence[Change]) -> Table:
    rows = []
    for change in changes:
        time, key = format_time(change.episode[0]), spell_key(change.key)
        rows.append({"time": time, "change": change.kind, "rule": change.rule, "key": key, "how": change.detail})
    return Table.of(rows)


def incidents_table(backtest: Backtest) -> Table:
    return Table.of([_incident_row(outcome) for outcome in backtest.outcomes()])


def _incident_row(outcome: dict[str, Any]) -> dict[str, str]:
    note = "already firing" if outcome["already_firing"] else ""
    if outcome["standing"]:
        note = f"standing alert since {outcome['time']}"
    return {
        "incident": outcome["start"],
        "until": outcome["end"],
        "key": ",".join(outcome["key"].values()),
        "for": outcome["for_rule"] or "",
        "outcome": outcome["kind"],
        "by": outcome["rule"] or "",
        "after": spell_seconds(outcome["seconds_to_detect"]) if outcome["seconds_to_detect"] is not None else "",
        "note": note,
    }
