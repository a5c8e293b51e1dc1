"""This module holds the state of GROUP BY ... SESSION: each key's open sessions, and their sketches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tocsin.columns import Column, Numbers, whole_array
from tocsin.engine.groups.partials import LACKING, PartialsColumn, new_summariser
from tocsin.engine.program.values import TIME
from tocsin.engine.state.blocks import ENTRIES
from tocsin.engine.state.columns import Incremental, SparseColumn
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import LOG_WIDTH
from tocsin.guards.failures import FAILED
from tocsin.language.model.expressions import Total
from tocsin.language.model.relations import Sessions
from tocsin.plugin import TIME_MAX, Fold

START, LAST, END = range(3)
"""These are the offsets, in a session's entry, of its first record's time, of its last one's, and of its end."""
DUE, ENDED = LOG_WIDTH, LOG_WIDTH + 1
"""These are the offsets, in the column, of a key's two times.

Its oldest session runs out a gap and the GRACE after `due`. `ended` is the end of the last one that has run out.
"""


class SessionsColumn(PartialsColumn):
    """A key's entries are its open sessions, oldest first."""

    def __init__(self, sessions: Sessions) -> None:
        times = [StateField("due", TIME), StateField("ended", TIME)]
        name = f"sessions:{sessions.owner}:{sessions.gap}"
        super().__init__(name, sessions.totals, ("start", "last", "end"), fields=times)
        self.sessions, self.sketches = sessions, SessionSketches(f"{self.name}:sketches", self.totals)

    def results(
        self,
        entries: Mapping[str, Column],
        sketches: Sequence[Mapping[str, Any] | None],
        no_result: Callable[[], None] = lambda: None,
    ) -> list[Column]:
        """Returns the bounds of some sessions, and then their totals."""
        bounds = whole_array(entries["start"]), np.minimum(whole_array(entries["end"]), TIME_MAX)
        return [*map(Numbers, bounds), *self.totals_of(entries, sketches, (), no_result)]

    def so_far(self, key_state: Mapping[str, Any]) -> list[Any]:
        """Returns the records that one key's saved sessions would give if they ran out now, oldest first."""
        entries, held = key_state[self.name][ENTRIES], self.sketches.load(key_state.get(self.sketches.name, []))
        sketches = [self.sketches.summarisers(held, start) for start in entries.get("start", [])]
        return list(zip(*self.results(entries, sketches), strict=True)) if sketches else []

    def graft_with(self, slot: int, saved: dict[str, Any], sketches: Any) -> None:
        """Takes a backfill's sessions, unless its history was too short, or they overlap one that has run out here.

        After an edit of the WHERE, the sessions here are of other records and lack every total, so they always go.
        """
        [own], start = self.saved_values([slot]), saved[ENTRIES]["start"][0]
        is_stale = {n for total in self.totals for n in own[ENTRIES][f"{total.fingerprint}:count"][:1]} == {LACKING}
        overlaps = own["ended"] is not None and start <= own["ended"]
        if is_stale or (start <= min(own[ENTRIES]["start"], default=TIME_MAX) and not overlaps):
            self.graft(slot, saved)
            self.sketches.values[slot] = self.sketches.load(sketches) if sketches else None


class _Held(Incremental):
    """This has one key's totals that aren't folds, by the session's start and then by the total's fingerprint.

    Sketches can't be merged, so only one session has summarisers. Any other has lists of its values, which it keeps
    until that one has run out.
    """

    def __init__(self) -> None:
        self.by_start: dict[int, dict[str, Any]] = {}
        self.summarised: int | None = None


class SessionSketches(SparseColumn):
    """This column holds the totals that aren't folds. Each is saved whole, and then as the values that came since."""

    def __init__(self, name: str, totals: Iterable[Total]) -> None:
        super().__init__(name)
        self._totals = {total.fingerprint: total for total in totals if not isinstance(total.aggregate, Fold)}

    def add(self, slot: int, start: int, name: str, value: Any) -> None:
        if (held := self.values[slot]) is None:
            held = self.values[slot] = _Held()
        if held.summarised is None:
            held.by_start[start], held.summarised, held.news = self.summarisers(held, start), start, None
        if self._add(held, start, name, value) is not FAILED and held.news is not None:
            held.note((start, name, False, value))

    def merge(self, slot: int, older: int, newer: int) -> None:
        """Makes one session of two, under the start of the older."""
        if (held := self.values[slot]) is None:
            return
        lists, held.news = held.by_start.pop(newer, {}), None
        if held.summarised == newer:
            lists, held.by_start[older], held.summarised = held.by_start.get(older, {}), lists, older
        for name, values in lists.items():
            for value in values:
                self._add(held, older, name, value)

    def take(self, slot: int, start: int) -> dict[str, Any] | None:
        """Removes a session, and returns its summarisers."""
        if (held := self.values[slot]) is None:
            return None
        taken, held.news = self.summarisers(held, start), None
        held.by_start.pop(start, None)
        held.summarised = None if held.summarised == start else held.summarised
        self.values[slot] = held if held.by_start else None
        return taken

    def summarisers(self, held: _Held, start: int) -> dict[str, Any]:
        """Returns a session's summarisers, which are new ones if it has only lists."""
        if start == held.summarised:
            return held.by_start.get(start, {})
        found = {}
        for name, values in held.by_start.get(start, {}).items():
            found[name] = new_summariser(self._totals[name], None)
            for value in values:
                found[name].add(value)
        return found

    def save(self, value: _Held) -> Any:
        saved: list[Any] = [(value.summarised, None, True, None)]
        for start, own in value.by_start.items():
            saved += [
                (start, name, True, one.save() if start == value.summarised else one) for name, one in own.items()
            ]
        return saved

    def load(self, saved: Any) -> _Held:
        held = _Held()
        for start, name, is_whole, value in saved:
            if name is None:
                held.summarised = start
            elif name in self._totals and is_whole:
                whole = new_summariser(self._totals[name], value) if start == held.summarised else list(value)
                held.by_start.setdefault(start, {})[name] = whole
            elif name in self._totals:
                self._add(held, start, name, value)
        return held

    def _add(self, held: _Held, start: int, name: str, value: Any) -> Any:
        own = held.by_start.get(start) or held.by_start.setdefault(start, {})
        if start != held.summarised:
            return own.setdefault(name, []).append(value)
        if name not in own:
            own[name] = new_summariser(self._totals[name], None)
        return own[name].add(value)
