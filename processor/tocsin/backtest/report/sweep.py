"""This module makes the sweep that leads a page: each rule's rows, and each row's charts of a few keys."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from heapq import nlargest
from typing import Any

from tocsin.backtest.figures.backtest import ALL_RULES, Backtest, Candidate
from tocsin.backtest.figures.sweeps import sharing_streams
from tocsin.backtest.figures.tables import sweep_table, sweep_verdict
from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.report.charts import episodes_of, incident_lanes, lane, shorten
from tocsin.backtest.report.near_misses import NearMiss
from tocsin.backtest.report.panels import Line, panels_of, undrawn_tests
from tocsin.backtest.report.traces import Trace, Tracer
from tocsin.backtest.wording import counted, spell_key
from tocsin.common.arguments import argument
from tocsin.language.wording import Wording
from tocsin.plugin import MILLISECOND

Json = dict[str, Any]

_MOST_RULES, _MOST_KEYS, _MOST_CHARTS = 10, 8, 1000
MOST_VALUES, MOST_CURVES = 10_000_000, 500
"""These limit the time and the size of all rows' curves. A curve is one line for one key."""
_USUAL_CURVES, _MOST_BUCKETS, _BUCKETS_IN_ALL, _SPANS_IN_ALL = 200, 1500, 50_000, 60_000


class Sweep:
    """Replay a sweep's `tracers` before calling `to_json`."""

    def __init__(self, backtest: Backtest, records: int, misses: Sequence[NearMiss]) -> None:
        self._backtest, rows = backtest, backtest.variants
        self._names = backtest.swept or list(rows[0].overrides)
        labels = list(rows[0].tally.rules)
        self._labels = [label for label in labels if _is_swept(backtest, label)] or labels
        self._unchanged = [label for label in labels if label not in self._labels]
        drawn = self._labels[:_MOST_RULES] if backtest.history.extent else []
        # Rows that share their streams are traced in one plan, which is that of the first.
        leaders = {rows[n]: rows[group[0]] for group in sharing_streams([row.trial for row in rows]) for n in group}
        longest = max(row.trial.plan.longest_duration for row in rows)
        tracers = {
            row: Tracer(replace(row.trial, plan=replace(row.trial.plan, longest_duration=longest)))
            for row in dict.fromkeys(leaders.values())
        }
        nearest = {miss.label: miss.key for miss in misses if miss.key is not None}
        self._rules = {
            label: _SweptRule(backtest, label, leaders, tracers, nearest.get(label), records, len(drawn))
            for label in drawn
        }
        self.tracers = [tracer for tracer in tracers.values() if tracer.is_needed]

    def to_json(self) -> Json:
        backtest, curves = self._backtest, dict[tuple[float | None, ...], int]()
        tabs = []
        for label in [*self._labels, *[ALL_RULES] * (len(backtest.variants[0].tally.rules) > 1)]:
            table = sweep_table(backtest, label)
            tab: Json = {
                "rule": label,
                "header": table.header,
                "cells": [list(map(shorten, row)) for row in table.rows],
            }
            tab |= {"best": [row in backtest.best(label) for row in backtest.variants]}
            tab |= {"verdict": sweep_verdict(backtest, label)}
            tabs.append(tab | {"drawing": self._rules[label].to_json(curves) if label in self._rules else None})
        names = ", ".join(self._unchanged[:_MOST_RULES]) + (", …" if self._unchanged[_MOST_RULES:] else "")
        remarks = [f"The sweep changes nothing for {counted(len(self._unchanged), 'rule')}: {names}."] if names else []
        if self._labels[_MOST_RULES:]:
            remarks.append(f"Only the first {_MOST_RULES} rules have charts.")
        return {
            "settings": [
                shorten(", ".join(f"?{n} = {row.overrides[n]}" for n in self._names)) for row in backtest.variants
            ],
            "current": backtest.variants.index(backtest.current) if backtest.current else 0,
            "tabs": tabs,
            "curves": list(map(list, curves)),
            "remark": " ".join(remarks),
            "set": argument("--set"),
        }


class _SweptRule:
    """This draws one rule in all rows. It gets one of `shares` equal parts of each limit."""

    def __init__(
        self,
        backtest: Backtest,
        label: str,
        leaders: dict[Candidate, Candidate],
        tracers: dict[Candidate, Tracer],
        nearest: Json | None,
        records: int,
        shares: int,
    ) -> None:
        self._backtest, self._label, self._leaders, self._tracers = backtest, label, leaders, tracers
        rows, extent = backtest.variants, backtest.history.extent
        self._times = extent.first, max(extent.last, extent.first + MILLISECOND)
        self._panels = {row: panels_of(row.trial.plan, row.tally.rules[label]) for row in rows}
        lines = {
            row: {(leaders[row], name) for panel in panels for name in panel.lines}
            for row, panels in self._panels.items()
        }
        line_count = len(set().union(*lines.values()))
        room = min(_MOST_KEYS, _MOST_CHARTS // (shares * len(rows)), _USUAL_CURVES // (shares * line_count))
        self._keys = _telling_keys(backtest, label, max(1, room)) or ([] if nearest is None else [nearest])
        sizes = [_records_of(backtest, label, tuple(key.values()), records) for key in self._keys]
        while len(self._keys) > 1 and sum(sizes) * line_count > MOST_VALUES / shares:
            del self._keys[-1], sizes[-1]
        most_lines = min(MOST_VALUES / max(1, sum(sizes)), MOST_CURVES / max(1, len(self._keys))) / shares
        kept: set[tuple[Candidate, str]] = set()
        self._traced: set[Candidate] = set()
        best = backtest.best(label)
        for row in sorted(rows, key=lambda row: (row is not backtest.current, row not in best)):
            if not kept or len(kept | lines[row]) <= max(len(kept), most_lines):
                kept |= lines[row]
                self._traced.add(row)
                tracers[leaders[row]].add_lines(leaders[row].tally.rules[label], self._panels[row])
        buckets = min(_MOST_BUCKETS, _BUCKETS_IN_ALL // (shares * len(kept) * max(1, len(self._keys))))
        self._traces: dict[tuple[Candidate, int], Trace] = {}
        for leader in dict.fromkeys(leaders[row] for row in rows if row in self._traced):
            for n, key in enumerate(self._keys):
                self._traces[leader, n] = Trace(*self._times, buckets)
                tracers[leader].add_trace(leader.tally.rules[label], tuple(key.values()), self._traces[leader, n])
        self._most_spans = min(1000, _SPANS_IN_ALL // (shares * len(rows) * (len(self._keys) + 1)))

    def to_json(self, curves: dict[tuple[float | None, ...], int]) -> Json:
        """Returns what the script makes charts of. It numbers the `curves`, so that the page has each only once."""
        keys = [
            {"name": shorten(spell_key(key)), "lanes": incident_lanes(self._backtest, self._label, key, *self._times)}
            for key in self._keys
        ]
        numbers: dict[tuple[Candidate, int, int], int] = {}

        def curves_of(row: Candidate, line: Line) -> Json:
            if row not in self._traced:
                return {"curves": None}
            leader = self._leaders[row]
            place = self._tracers[leader].place_of(leader.tally.rules[self._label], line)
            for n in (n for n in range(len(keys)) if (leader, place, n) not in numbers):
                numbers[leader, place, n] = curves.setdefault(tuple(self._traces[leader, n].points(place)), len(curves))
            return {"curves": [numbers[leader, place, n] for n in range(len(keys))]}

        rows = [
            self._row(row) | {"panels": [panel.to_json(partial(curves_of, row)) for panel in self._panels[row]]}
            for row in self._backtest.variants
        ]
        start, end = (time / MILLISECOND for time in self._times)
        return {"rule": self._label, "start": start, "end": end, "keys": keys, "rows": rows}

    def _row(self, row: Candidate) -> Json:
        label, tracks, rule = self._label, row.tally.tracks[self._label], row.tally.rules[self._label]
        by_key = []
        for n, values in enumerate(tuple(key.values()) for key in self._keys):
            own = lane("firing", "firing", episodes_of(row, label, values), *self._times, self._most_spans)
            thinning = self._traces[self._leaders[row], n].thinning() if row in self._traced else {}
            by_key.append({"firings": len(tracks[values].starts) if values in tracks else 0, "lane": own, **thinning})
        starts = ((start, start) for track in tracks.values() for start in track.starts)
        return {
            "text": Wording(row.trial.plan, rule.stream).rule(rule),
            "left_out": undrawn_tests(rule, self._panels[row]),
            "has_curves": row in self._traced,
            "keys": by_key,
            "elsewhere": row.tally.count(label) - sum(each["firings"] for each in by_key),
            "fleet": lane("fleet", "all keys", starts, *self._times, self._most_spans) if rule.stream.keys else None,
        }


def _is_swept(backtest: Backtest, label: str) -> bool:
    """Tells whether the rows differ in what the rule tests, or in its figures."""

    def meaning(row: Candidate) -> tuple[object, ...]:
        rule = row.tally.rules[label]
        conditions = [condition.fingerprint for condition in (rule.condition, rule.until) if condition]
        return rule.stream.records, *conditions, rule.hold, rule.until_hold, rule.throttle

    return len(set(map(meaning, backtest.variants))) > 1 or backtest.rows_differ(label)


def _telling_keys(backtest: Backtest, label: str, room: int) -> list[Json]:
    """Returns the noisiest of the keys that the sweep changes, then one for each row that has none yet, then more."""
    rows = [row.tally.tracks[label] for row in backtest.variants]
    current = (backtest.current or backtest.variants[0]).tally.tracks[label]
    keys = {values: track.key for tracks in rows for values, track in tracks.items()}
    firings, changed = Counter[KeyValues](), set[KeyValues]()
    for tracks in rows:
        changed |= current.keys() - tracks.keys()
        for values, track in tracks.items():
            firings[values] += len(track.starts)
            if values not in current or (track.starts, track.ends) != (current[values].starts, current[values].ends):
                changed.add(values)

    def noise(values: KeyValues) -> tuple[bool, int, int]:
        return values in changed, len(current[values].starts) if values in current else 0, firings[values]

    noisiest = nlargest(room, keys, key=noise)
    chosen = noisiest[:1]
    for tracks in rows:
        if tracks and tracks.keys().isdisjoint(chosen):
            chosen.append(max(tracks, key=noise))
    return [keys[values] for values in dict.fromkeys([*chosen, *noisiest])][:room]


def _records_of(backtest: Backtest, label: str, key: KeyValues, records: int) -> float:
    """Estimates how many records the key has, by how many it had when it last fired."""
    seen = backtest.history.seen
    tracks = [track for row in backtest.variants if (track := row.tally.tracks[label].get(key))]
    time, index = max(((track.starts[-1], track.indexes[-1]) for track in tracks), default=(seen.first, 0))
    if not key or time <= seen.first:
        return records
    return min(records, (index + 1) * (seen.last - seen.first) / (time - seen.first))
