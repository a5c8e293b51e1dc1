"""This module lays out a backtest's figures as tables: its scores, incidents, changes and pages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tocsin.api.arrays import DURATION, TIME, Array, Columns, array_of, free_name, joined
from tocsin.api.record_tables import field_columns
from tocsin.backtest.figures.backtest import Backtest, Candidate
from tocsin.backtest.figures.incidents import WHOLE_KEY
from tocsin.backtest.figures.pages import KINDS
from tocsin.language.model.masks import shown_value
from tocsin.language.syntax.tree import Duration
from tocsin.plugin import SECOND, Field

_Row = Mapping[str, Any]
_TEXT, _WHOLE = pa.string(), pa.int64()
_SAID_OTHERWISE = ("kind", "plan", "set", "key")
"""These members of the figures' JSON get columns of another form, or none."""
_TYPES = {
    **dict.fromkeys(("rule", "sink", "zone", "outcome", "change", "detail", "for_rule"), _TEXT),
    **dict.fromkeys(("start", "end", "time", "was_time", "was_end"), TIME),
    **dict.fromkeys(("already_firing", "standing"), pa.bool_()),
    "false_alarms_a_day": pa.float64(),
    "by_hour": pa.list_(_WHOLE),
}
"""A figure that is not here, and has no value to tell its type by, is a count."""


def scores_table(backtest: Backtest) -> Columns:
    rows = [(candidate, row) for candidate in backtest.compared for row in backtest.totals(candidate)]
    return _by_candidate(backtest, rows, ("rule", "firings", "keys", "seconds_firing"))


def pages_table(backtest: Backtest) -> Columns:
    rows = [(candidate, row) for candidate in backtest.compared for row in backtest.sinks(candidate)]
    return _by_candidate(backtest, rows, ("sink", "pages", "pages_at_night", "nights", *KINDS, "zone", "by_hour"))


def incidents_table(backtest: Backtest) -> Columns:
    rows = [{"outcome": row["kind"], **row} for row in backtest.outcomes()]
    given, found = ("start", "end", "for_rule"), ("outcome", "rule", "time", "already_firing", "seconds_to_detect")
    own = _figures(rows, (*given, *found, "standing"))
    plan = backtest.main.trial.plan
    types = {name: shown_value(value).type for rule in plan.rules for name, value in rule.stream.keys.items()}
    keys = [dict(row["key"]) for row in rows]
    if len(types) == 1:  # The whole key is then that one field.
        keys = [{next(iter(types)) if name == WHOLE_KEY else name: text for name, text in k.items()} for k in keys]
    columns, names = {}, dict.fromkeys(name for key in keys for name in key) if keys else types
    for name in names:
        texts = pa.array([key.get(name) for key in keys], _TEXT)
        with suppress(pa.ArrowException):  # Keys are matched as text, and any text will do.
            texts = texts.cast(array_of(Field(name, types[name]), []).type) if name in types else texts
        columns[free_name(name, "key_", own, names)] = texts
    return columns | own


def changes_table(backtest: Backtest) -> Columns:
    rules = {label: r for each in (backtest.baseline, backtest.main) if each for label, r in each.tally.rules.items()}
    rows, owners = [], []
    for change in backtest.changes:
        shown = change.to_json()
        now, was = shown["now"] or {}, {f"was_{name}": time for name, time in (shown["was"] or {}).items()}
        rows.append({"change": change.kind, "rule": change.rule, **now, **was, "detail": change.detail})
        owner = backtest.main if change.now or not backtest.baseline else backtest.baseline
        owners.append(owner.tally.rules[change.rule].stream)
    own = _figures(rows, ("change", "rule", "time", "end", "was_time", "was_end", "detail"))
    streams = [rule.stream for rule in rules.values()]
    keys = field_columns(streams, own, owners, [change.key for change in backtest.changes])
    return {"change": own.pop("change"), "rule": own.pop("rule")} | keys | own


def _by_candidate(backtest: Backtest, rows: Sequence[tuple[Candidate, _Row]], always: Sequence[str]) -> Columns:
    """Returns the figures, after a column for each LET that was set or swept."""
    own = _figures([row for _, row in rows], always)
    if backtest.baseline:
        own = {"baseline": pa.array([each is backtest.baseline for each, _ in rows], pa.bool_())} | own
    names = dict.fromkeys(name for candidate in backtest.candidates for name in candidate.overrides)
    lets = {free_name(name, "let_", own, names): _let_column(backtest, name, [c for c, _ in rows]) for name in names}
    return lets | own


def _let_column(backtest: Backtest, name: str, candidates: Sequence[Candidate]) -> Array:
    """A plan that lacks the LET, or has it as NULL, has no say in the column's type."""
    values = {}
    for each in dict.fromkeys(candidates or backtest.candidates):
        if isinstance(let := each.trial.plan.scope.lets.get(name), Duration):
            values[each] = pa.array([let.microseconds], DURATION)
        elif let is not None and let.value is not None:
            values[each] = array_of(Field(name, let.type), [let.value])
    places = {each: place for place, each in enumerate(values)}
    column = joined(list(values.values()) or [pa.array([], _TEXT)])
    return column.take(pa.array([places.get(each) for each in candidates], _WHOLE))


def _figures(rows: Sequence[_Row], always: Sequence[str]) -> Columns:
    """Returns a column for each member of the rows, which are JSON. `seconds_x` becomes the duration `time_x`."""
    columns = {}
    for name in dict.fromkeys([*always, *(name for row in rows for name in row if name not in _SAID_OTHERWISE)]):
        values = [row.get(name) for row in rows]
        if name.startswith("seconds_"):
            lengths = [None if seconds is None else round(seconds * SECOND) for seconds in values]
            columns[name.replace("seconds_", "time_", 1)] = pa.array(lengths, DURATION)
        else:
            array = pa.array(values)
            columns[name] = array.cast(_TYPES.get(name, _WHOLE if array.type == pa.null() else array.type))
    return columns
