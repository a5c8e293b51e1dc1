"""This module holds the state of GROUP BY ... EVERY: each key's open windows, with a partial result for each total."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tocsin.columns import Column, Numbers, as_list, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.groups.panes import EMPTY, FLUSHED, OPEN, Panes, merge_panes
from tocsin.engine.groups.partials import LACKING, Baselines, PartialsColumn, from_baselines, new_summariser
from tocsin.engine.groups.totals import of_no_records
from tocsin.engine.state import version1
from tocsin.engine.state.blocks import ENTRIES, KeyState
from tocsin.engine.state.columns import Incremental, SparseColumn
from tocsin.engine.state.logs import LOG_WIDTH, Buffer, extended
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.calendars import calendar_of
from tocsin.guards.failures import FAILED
from tocsin.language.model.expressions import Total
from tocsin.language.model.relations import TumblingWindows
from tocsin.plugin import Fold


class TumblingColumn(PartialsColumn):
    """A key's entries are its open periods, oldest first. Each has its start, and then the totals' partial results.

    With OVER or FILL the column `has_panes`: flushed periods stay while they matter, as `panes.py` describes.
    """

    def __init__(self, tumbling: TumblingWindows) -> None:
        self.tumbling, self.periods = tumbling, tumbling.periods
        self.calendar, self.has_panes = calendar_of(self.periods), self.periods.reach > 1
        bounds = ["start", "status"] if self.has_panes else ["start"]
        super().__init__(f"periods:{tumbling.owner}:{self.periods.id}", tumbling.totals, bounds, self.periods.span > 1)
        self.sketches = SketchesColumn(f"{self.name}:sketches", self.totals)
        self.baselines = SparseColumn(f"{self.name}:baselines")
        self.panes = Panes(entries=self.entries, partials=self.partials)

    def logs(self, slots: Array) -> Array:
        """Returns the addresses of these keys' logs."""
        return self.places(slots) - LOG_WIDTH * 8

    def results(
        self,
        entries: Mapping[str, Column],
        sketches: Sequence[Mapping[str, Any] | None],
        baselines: Sequence[Baselines],
        no_result: Callable[[], None] = lambda: None,
    ) -> list[Column]:
        """Returns the bounds of some windows, and then their totals. It moves the baselines on past those windows.

        The sketches and the baselines are needed, for each window, only if a total has any.
        """
        starts = whole_array(entries["start"])
        if starts[0] == starts[-1]:
            bounds = [np.full(len(starts), bound) for bound in self.calendar.bounds(int(starts[0]))]
        else:
            bounds = list(map(np.array, zip(*map(self.calendar.bounds, starts.tolist()), strict=True)))
        return [*map(Numbers, bounds), *self.totals_of(entries, sketches, baselines, no_result)]

    def merged_results(
        self,
        logs: Array,
        start: int,
        sketches: Sequence[Mapping[str, Any] | None],
        baselines: Sequence[Baselines],
        no_result: Callable[[], None] = lambda: None,
    ) -> tuple[list[Column], Array]:
        """Does as `results` for the window that ends with this period, in the logs of panes at these addresses.

        It also returns which of the windows are empty. The baselines move on past the window's first period.
        """
        first = self.calendar.first_of(start)
        entries = self._merged(logs, first, start)
        found = self.results(entries, sketches, list(map(dict, baselines)), no_result)
        if baselines:
            leaving = self._merged(logs, first, first)
            for n in self.folders:
                counts = list(as_list(leaving[f"{self.totals[n].fingerprint}:count"]))
                from_baselines(self.totals[n], counts, self._summaries(leaving, n), baselines)
        if (are_empty := whole_array(entries["status"]) == EMPTY).any():
            for n, nothing in enumerate(map(of_no_records, self.totals), 2):
                found[n] = [nothing if empty else v for v, empty in zip(found[n], are_empty.tolist(), strict=True)]
        return found, are_empty

    def coming(self, panes: Mapping[str, Sequence[Any]]) -> Iterator[int]:
        """Yields the periods that a key with these saved entries will flush if it has no further record."""
        if not self.has_panes:
            yield from panes.get("start", ())
            return
        statuses = list(zip(panes["start"], panes["status"], strict=True))
        with_records, start = [start for start, status in statuses if status != EMPTY], NO_WATERMARK
        for opened in (start for start, status in statuses if status != FLUSHED):
            is_due, start = opened >= start, max(opened, start)
            while is_due:
                yield start
                past, start = bisect_right(with_records, start), self.calendar.end_of(start)
                is_due = past > 0 and with_records[past - 1] >= self.calendar.earlier(start, self.periods.reach - 1)

    def so_far(
        self,
        panes: Mapping[str, Sequence[Any]],
        starts: Sequence[int],
        sketches: "Sketches | None",
        baselines: Baselines | None,
    ) -> list[Any]:
        """Returns the records that one key would flush now for these periods, which are the first of `coming`."""
        own, moving = [(sketches.by_start if sketches else {}).get(start) for start in starts], dict(baselines or {})
        if not (starts and self.has_panes):
            entries = {id: column[: len(starts)] for id, column in panes.items()}
            return list(zip(*self.results(entries, own, [moving] * len(starts)), strict=True)) if starts else []
        # Where the server has joined blocks from before and after an edit, a new total's older counts are None.
        counts = {id: [LACKING if n is None else n for n in own] for id, own in panes.items() if id.endswith(":count")}
        copy, zero = Buffer(self.entries.fields), np.zeros(1, np.int64)
        logs, kept = zero + copy.log.address, [moving] if self.tumbling.has_baselines else []
        copy.entries.fill(extended(logs, copy.entries, zero, zero, zero + len(panes["start"])), {**panes, **counts})
        found = (self.merged_results(logs, start, [each], kept)[0] for start, each in zip(starts, own, strict=True))
        return [tuple(as_list(column)[0] for column in columns) for columns in found]

    def _merged(self, logs: Array, first: int, last: int) -> dict[str, Column]:
        merged = Buffer(self.entries.fields)
        merge_panes(self.panes, logs, len(logs), first, last, merged.log)
        return dict(zip((field.id for field in self.entries.fields), merged.take(), strict=True))

    def graft_with(self, slot: int, saved: dict[str, Any], sketches: Any) -> None:
        """Merges in a backfill's windows. A total with more values here is kept, since that history may have been
        short.
        """
        windows = _by_start(self.saved_values([slot])[0][ENTRIES])
        summarisers, other = self.sketches.values[slot] or Sketches(), self.sketches.load(sketches or [])
        theirs = _by_start(saved[ENTRIES])
        for start, own in other.by_start.items():
            for name, summariser in own.items():
                if self._count_in(theirs, start, name) >= self._count_in(windows, start, name):
                    summarisers.by_start.setdefault(start, {})[name] = summariser
        for start, row in theirs.items():
            window = windows.setdefault(start, {"start": start, "status": row.get("status")})
            if window.get("status") == EMPTY and row["status"] != EMPTY:
                window["status"] = OPEN
            for name in (total.fingerprint for total in self.totals):
                if row.get(f"{name}:count", LACKING) >= window.get(f"{name}:count", LACKING):
                    window |= {id: value for id, value in row.items() if id.startswith(name)}
        summarisers.news, self.sketches.values[slot] = None, summarisers if summarisers.by_start else None
        self.load_values([slot], [self._saved_form([windows[start] for start in sorted(windows)])])

    def _count_in(self, panes: Mapping[int, Mapping[str, Any]], last: int, name: str) -> int:
        """Returns how many values a total has in the window that ends with this period."""
        first = self.calendar.first_of(last)
        counts = [pane.get(f"{name}:count", LACKING) for start, pane in panes.items() if first <= start <= last]
        return LACKING if LACKING in counts else sum(counts)

    def upgraded(self, old: version1.OldKey) -> KeyState:
        if not (windows := sorted(old.key_state.get(self.name, ()), key=lambda window: window[0])):
            return {}
        rows, sketches = [], []
        for start, totals in windows:
            rows.append(row := {"start": start})
            for n, total in enumerate(self.totals):
                count, summary = totals.get(total.fingerprint, (LACKING, None))
                row[f"{total.fingerprint}:count"] = count
                if n not in self.folders:
                    sketches += [(start, total.fingerprint, True, summary)] if count > 0 else []
                elif count > 0:
                    summary = version1.summary_of(total, start, summary)
                    parts = summary if self.folders[n].has_tuples else [summary]
                    row |= {f"{total.fingerprint}:{place}": part for place, part in enumerate(parts)}
        return {self.name: self._saved_form(rows), **({self.sketches.name: sketches} if sketches else {})}

    def _saved_form(self, windows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return version1.saved_log(0, {f.id: [w.get(f.id, f.initial) for w in windows] for f in self.entries.fields})


def _by_start(columns: Mapping[str, Sequence[Any]]) -> dict[int, dict[str, Any]]:
    windows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {window["start"]: window for window in windows}


class Sketches(Incremental):
    """One key's summarisers, by the start of the window's last period and then by the total's fingerprint."""

    def __init__(self) -> None:
        self.by_start: dict[int, dict[str, Any]] = {}


class SketchesColumn(SparseColumn):
    """Holds the totals that aren't folds. Each is saved as a summary, and then as the values that have come since."""

    def __init__(self, name: str, totals: Iterable[Total]) -> None:
        super().__init__(name)
        self._totals = {total.fingerprint: total for total in totals if not isinstance(total.aggregate, Fold)}

    def add(self, slot: int, start: int, name: str, value: Any) -> None:
        if (sketches := self.values[slot]) is None:
            sketches = self.values[slot] = Sketches()
        if self._summariser(sketches, start, name).add(value) is not FAILED and sketches.news is not None:
            sketches.note((start, name, False, value))

    def take(self, slot: int, start: int) -> dict[str, Any] | None:
        """Removes a window's summarisers, and returns them."""
        if (sketches := self.values[slot]) is None:
            return None
        taken, sketches.news = sketches.by_start.pop(start, None), None
        self.values[slot] = sketches if sketches.by_start else None
        return taken  # type: ignore[no-any-return]

    def save(self, value: Sketches) -> Any:
        return [(start, name, True, one.save()) for start, own in value.by_start.items() for name, one in own.items()]

    def load(self, saved: Any) -> Sketches:
        sketches = Sketches()
        for start, name, is_summary, value in (item for item in saved if item[1] in self._totals):
            if is_summary:
                sketches.by_start.setdefault(start, {})[name] = new_summariser(self._totals[name], value)
            else:
                self._summariser(sketches, start, name).add(value)
        return sketches

    def _summariser(self, sketches: Sketches, start: int, name: str) -> Any:
        own = sketches.by_start.get(start) or sketches.by_start.setdefault(start, {})
        if name not in own:
            own[name] = new_summariser(self._totals[name], None)
        return own[name]
