"""This module judges a rule again when a key that is pending or open has had no record for a while.

A *quiet moment* is a time at which the verdict could change with no record: a sliding window has emptied, a tumbling
window is empty, or a FOR or a THROTTLE has run out.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from tocsin.engine.groups.totals import of_no_records
from tocsin.engine.rules.judging import FAILS_HAVING, FIRE, Again, Judge, Judged
from tocsin.engine.rules.newest import Lags, Newest
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.calendars import calendar_of
from tocsin.engine.time.timers import Timers
from tocsin.engine.windows.sliding import WindowColumn, WindowCopy
from tocsin.language.analysis.recomputing import (
    comes_from_flushes,
    sessions_of,
    time_windows,
    tumbling_of,
    waits_for_quiet,
)
from tocsin.plugin import SECOND, TIME_MAX

SETTLING = 30 * SECOND
"""How long a sliding window must have been empty. Or a rule would flap on samples that are a window apart."""
MOST_LOOKS = 1000
"""A window with an OFFSET has a quiet key judged about this many times at most, however narrow it is."""

Occasion = Literal["quiet", "newest", "early"]
"""Why a rule is judged with no record: time has passed, a record out of order has fired it, or a window is shown."""
Recompute = Callable[[Again], Judged]
"""Works out any rule on the same stream, as of the judgement."""
Witness = Callable[[int, int, Occasion, Recompute], AbstractContextManager[None]]
"""Takes the key's slot and the moment. The judgement takes place within what it returns."""


@dataclass
class _Handler:
    waiting: Callable[[], Iterable[int]]
    deadline: Callable[[int], int | None]
    on_timer: Callable[[int, int], None]


class Recomputer:
    """Works a rule's record out again for one key, on copies of its windows."""

    def __init__(self, again: Again, windows: dict[str, WindowColumn], slot: int, key: Any) -> None:
        self._again, self._windows, self._slot, self._key = again, windows, slot, key
        self._copies: dict[str, WindowCopy] = {}

    def at(self, moment: int, newest: int, row: Sequence[Any]) -> Judged:
        """Computes the rule's record at a moment with no record. The sliding windows are only read."""
        return self._again(self._slot, self._key, row, lambda name, _: self._copy(name).read(moment, newest))

    def taking(self, time: int, row: Sequence[Any]) -> Judged:
        """Computes the rule's record as if this one came. The copies keep it for the next call."""
        return self._again(self._slot, self._key, row, lambda name, value: self._copy(name).push(time, value))

    def _copy(self, name: str) -> WindowCopy:
        if name not in self._copies:
            self._copies[name] = WindowCopy(self._windows[name], self._slot)
        return self._copies[name]


class Quiet(SparseColumn):
    """One rule's quiet moments, and the timers that judge them.

    For a key that waits, it holds the last moment that was judged, the earliest that its timers may fire, and the next
    moment that idle time may try. Idle time only ever opens an episode: it tries the moments on a copy of the rule's
    state, and leaves all else for the watermark.
    """

    def __init__(
        self, judge: Judge, newest: Newest, lags: Lags | None, wakes: "Wakes", compile_again: Callable[[], Again]
    ) -> None:
        state = judge.state
        super().__init__(f"quiet:{state.name}")
        self.state, self._rule, self._table = state, state.rule, state.shared.table
        self._judge, self._newest, self._lags, self._wakes = judge, newest, lags, wakes
        self._compile_again = compile_again
        self.witness: Witness = lambda *_: nullcontext()
        """A backtest may set this to see each judgement. Of what idle time tries, it is shown only what fires."""
        self._tumbling, self._widths = tumbling_of(state.rule.stream), time_windows(state.rule)
        self._calendar = calendar_of(self._tumbling.periods) if self._tumbling else None
        self.has_timers, self._of_flushes = waits_for_quiet(state.rule), comes_from_flushes(state.rule.stream)
        self._sessions = sessions_of(state.rule.stream)
        if self.has_timers:
            self._kind = wakes.timers.add(_Handler(self.waiting, self._deadline, self._on_timer))
            idle_handler = _Handler(self.values.keys, self._idle_deadline, self._on_idle_timer)
            self._idle_kind = wakes.timers.add(idle_handler, in_idle_time=True)

    def waiting(self) -> Iterable[int]:
        """Returns the slots of the keys that are pending or open."""
        return sorted(self.state.since.keys() | self.state.episodes.keys())

    def after_record(self, slot: int, behind: bool, present: int) -> None:
        """Sets the key's timers, once the rule has judged a record that mattered to it."""
        waiting = self.values[slot]
        self._wait(slot, waiting[0] if behind and waiting else self._last_record(slot)[0], present)

    def after_timer(self, slot: int, time: int, present: int) -> None:
        """Sets the key's timers, once a record that stands has fired the rule."""
        self._wait(slot, time, present - 1)

    def recheck(self, slot: int, present: int) -> None:
        """Judges an episode that a record out of order has opened on the key's newest record."""
        self._judge_at(slot, self._last_record(slot)[0], present, "newest")

    def moment(self, slot: int) -> int | None:
        """Returns when the key is next to be judged, by its own time."""
        state = self.state
        is_open, since = state.is_open(slot), state.since_of(slot)
        if since is None and not is_open:
            return None
        newest = self._last_record(slot)[0]
        if not (self._tumbling or self._newest.is_used(slot)):
            return None
        judged = waiting[0] if (waiting := self.values[slot]) else newest
        return self._next(slot, newest, judged, None if is_open else since)

    def judge_next(self, slot: int, present: int) -> None:
        if (moment := self.moment(slot)) is not None:
            self._judge_at(slot, moment, present, "quiet")

    def look_ahead(self, slot: int, horizon: int, present: int) -> None:
        """Tries the key's unflushed windows, and its quiet moments before the horizon, for a firing."""
        state, rule, judge = self.state, self._rule, self._judge
        if state.is_open(slot):
            return
        newest, index = self._last_record(slot)
        since, ahead = state.since_of(slot), 0
        waiting = self.values[slot] if self.has_timers else None
        judged = waiting[0] if waiting else newest
        recomputer, flushed = self._recomputer(slot), NO_WATERMARK
        moment: int | None = None
        for start, early_row in (*self._early_windows(slot), (horizon, None)):
            while since is not None and self.has_timers:
                if (moment := self._next(slot, newest, judged, since, flushed)) is None or moment >= start:
                    break
                found, judged = recomputer.at(moment, newest, self._input(slot, moment)), moment
                if found.met and judge.may_fire(slot, since, moment):
                    with self.witness(slot, moment, "quiet", partial(self._recompute, slot, flushed, moment)):
                        self._fire(slot, moment, index, found, present, ahead)
                    self._wait(slot, moment, present)
                    return
                since = None if judge.stops_pending(found.met) else since
            if early_row is None:
                break
            found, flushed = recomputer.taking(start, early_row), start
            if found.row is None:
                since = None if found.fails_having else since
                continue
            newest, judged, index, ahead = start, start, index + 1, ahead + 1
            began = start if since is None else since
            since = began if found.met and rule.hold else None
            if found.met and judge.may_fire(slot, since, start) and not state.fired_early(slot, start):
                with self.witness(slot, start, "early", partial(self._recompute, slot, start, None)):
                    self._fire(slot, start, index, found, present, ahead)
                if rule.episodic:
                    self._wait(slot, self._last_record(slot)[0], present)
                    return
                state.early[slot] = [*(state.early[slot] or ()), start]
        if self.has_timers:
            judged, floor, _ = waiting or (self._last_record(slot)[0], NO_WATERMARK, None)
            self._keep(slot, judged, floor, None if since is None else moment)

    @cached_property
    def _again(self) -> Again:
        return self._compile_again()

    @cached_property
    def _no_totals(self) -> list[Any]:
        return list(map(of_no_records, self._tumbling.totals)) if self._tumbling else []

    def _recomputer(self, slot: int, again: Again | None = None) -> Recomputer:
        return Recomputer(again or self._again, self._wakes.windows, slot, self._table.keys[slot])

    def _recompute(self, slot: int, shown: int, moment: int | None, again: Again) -> Judged:
        """Takes the unflushed windows up to `shown`, and then goes on to the quiet moment, if there is one."""
        recomputer, found = self._recomputer(slot, again), Judged()
        newest = self._last_record(slot)[0]
        for start, early_row in self._early_windows(slot):
            if start <= shown and (found := recomputer.taking(start, early_row)).row is not None:
                newest = start
        return found if moment is None else recomputer.at(moment, newest, self._input(slot, moment))

    def _last_record(self, slot: int) -> Sequence[int]:
        """Returns the time and the index of the key's newest record."""
        if newest := self._newest.time_and_index(slot):
            return newest
        # An episode of an earlier release has none. An empty window needs no more than the time of the last flush.
        episode = self.state.episodes[slot] if self._rule.episodic else None
        if episode and episode.opening.time <= self.state.latest[slot]:
            return self.state.latest[slot], episode.opening.index
        return NO_WATERMARK, -1

    def _early_windows(self, slot: int) -> Iterator[tuple[int, Sequence[Any]]]:
        if self._calendar and self._wakes.early_windows:
            rows = self._wakes.early_windows.values[slot] or ()
            yield from ((time, row) for row in rows if (time := self._calendar.time_of(row)) > self.state.latest[slot])

    def _input(self, slot: int, moment: int) -> Sequence[Any]:
        """Returns what the rule's stream is computed from at a quiet moment."""
        if self._calendar is None:
            return self._newest.record(slot)
        return *self._calendar.bounds(moment), *self._no_totals

    def _next(
        self, slot: int, newest: int, judged: int, pending: int | None, flushed: int = NO_WATERMARK
    ) -> int | None:
        """Returns the first quiet moment after `judged`. `pending` is when a FOR began that has yet to run out."""
        state, rule = self.state, self._rule
        moments = [_next_look(newest, judged, *window) for window in self._widths]
        # A record that stands says something of all the time until the next, and so does a tumbling window.
        sampled = not (self._tumbling or rule.stream.standing)
        if rule.until_hold and (ending := state.ending[slot]) is not None:
            moments.append((max(ending, newest) if sampled else ending) + rule.until_hold)
        if self._calendar is None:
            if rule.hold and sampled and not self._of_flushes:
                throttled_until = NO_WATERMARK if pending is None else state.throttled_until(slot)
                moments.append(max(newest + rule.hold, throttled_until))
            return min((moment for moment in moments if judged < moment <= TIME_MAX), default=None)
        end_of = self._calendar.end_of
        moments += [end_of(newest)] if judged == newest else []
        moments += [] if pending is None else [max(pending + rule.hold, state.throttled_until(slot))]
        starts = [start for moment in moments if judged < (start := end_of(moment - 1)) <= TIME_MAX]
        first_empty = end_of(max(state.latest[slot], flushed))
        return max(min(starts), first_empty) if starts else None

    def _judge_at(self, slot: int, moment: int, present: int, occasion: Occasion) -> None:
        newest, index = self._last_record(slot)
        has_input = moment > newest if self._tumbling else self._newest.is_used(slot)
        if has_input:
            self._table.touch(slot)
            found = self._recomputer(slot).at(moment, newest, self._input(slot, moment))
            with self.witness(slot, moment, occasion, partial(self._recompute, slot, NO_WATERMARK, moment)):
                verdict = self._judge.quiet(slot, found.met, found.over, moment)
                if verdict is FIRE:
                    self._fire(slot, moment, index, found, present)
                elif found.fails_having and self.state.is_open(slot):
                    if self.state.episodes[slot].opening.time < moment:
                        self.state.end(slot, at=moment, time=moment, reason=FAILS_HAVING)
                elif verdict is not None and found.row is not None:
                    self.state.end(slot, at=moment, time=moment, index=index, **self.state.contents(found.row))
                elif self._rule.may_rise and found.met and not found.over and self.state.is_open(slot):
                    self._rise(slot, moment, index, found)
        self._wait(slot, moment, present)

    def _fire(self, slot: int, time: int, index: int, found: Judged, present: int, ahead: int = 0) -> None:
        state = self.state
        assert found.row is not None
        self._table.touch(slot)
        contents = partial(state.contents, found.row)
        state.fire_for(slot, time, index, contents, found.values(), present, at=time, ahead=ahead)
        state.shared.captures.settle(slot, present)

    def _rise(self, slot: int, moment: int, index: int, found: Judged) -> None:
        if found.row is not None and self._judge.rises(slot, moment, True, values := found.values()):
            self.state.rise_for(slot, moment, index, self.state.contents(found.row), values, at=moment)

    def _wait(self, slot: int, judged: int, present: int) -> None:
        if not self.has_timers:
            return
        self.values[slot] = judged, present, None
        moment = self.moment(slot)
        # Unflushed tumbling windows were tried when they were shown, together with the moments after them.
        tries = not (self.state.is_open(slot) or self._rule.stream.standing or any(self._early_windows(slot)))
        self._keep(slot, judged, present, moment if tries else None)
        if moment is not None:
            self._wakes.set(slot, moment)
            self._wakes.timers.set(self._due_at(slot, moment), self._table.keys[slot], self._kind)

    def _keep(self, slot: int, judged: int, floor: int, ahead: int | None) -> None:
        waits = ahead is not None or self.state.is_open(slot) or self.state.since_of(slot) is not None
        self.values[slot] = (judged, floor, ahead) if waits else None
        if ahead is not None:
            self._wakes.timers.set(self._due_at(slot, ahead), self._table.keys[slot], self._idle_kind)

    def _due_at(self, slot: int, moment: int) -> int:
        floor = waiting[1] if (waiting := self.values[slot]) and self._lags else NO_WATERMARK
        lag = self._lags.of(slot) if self._lags else 0
        if self._sessions and not self.state.is_open(slot):
            lag = self._sessions.longest  # A session that is still open may have begun in time to keep a FOR going.
        return int(max(moment + lag, floor))

    def _deadline(self, slot: int) -> int | None:
        return None if (moment := self.moment(slot)) is None else self._due_at(slot, moment)

    def _on_timer(self, slot: int, present: int) -> None:
        """Judges as of the deadline, so that moments keep their order when a pause has let the present run on."""
        if (deadline := self._deadline(slot)) is not None:
            self.judge_next(slot, deadline)

    def _idle_deadline(self, slot: int) -> int | None:
        waiting = self.values[slot]
        return None if waiting is None or waiting[2] is None else self._due_at(slot, waiting[2])

    def _on_idle_timer(self, slot: int, present: int) -> None:
        self._table.touch(slot)
        judged, floor, ahead = self.values[slot]
        self.values[slot] = judged, floor, None
        self.look_ahead(slot, ahead + 1, present - 1)


def _next_look(newest: int, judged: int, width: int, delay: int) -> int:
    """Returns when a time window has emptied, or an earlier moment after `judged` while its OFFSET keeps it moving.

    Old records go on entering and leaving such a window, so it is read each time that it has moved by its width.
    """
    first, step = newest + width + SETTLING, max(width, delay // MOST_LOOKS)
    return first + min(max((judged - first) // step + 1, 0) * step, delay)


class Wakes(WholeColumn):
    """Holds a time for each key before which none of its quiet moments lies. A task's quiet rules share it.

    A key's own record can show that a quiet moment has passed before the watermark does, as in an upload of a whole
    hour. The pipeline then calls `catch_up`.
    """

    is_saved = False

    def __init__(self, timers: Timers, windows: dict[str, WindowColumn]) -> None:
        super().__init__("wakes", END_OF_TIME)
        self.timers, self.windows = timers, windows
        self.rules: list[Quiet] = []
        self.early_windows: SparseColumn | None = None
        """In a stage of flushes: each key's windows that idle time has shown ahead of their flush."""

    def set(self, slot: int, moment: int) -> None:
        self[slot] = min(self[slot], moment)

    def catch_up(self, slot: int, time: int, root: Any, present: int) -> None:
        """Judges the moments before a record of this time, which is about to come in through this root."""
        rules = self.rules
        moments = {n: moment for n, quiet in enumerate(rules) if (moment := quiet.moment(slot)) is not None}
        concerned = sorted((moment, n) for n, moment in moments.items() if root in rules[n].state.rule.stream.origins)
        while concerned and concerned[0][0] < time:
            n = concerned[0][1]
            rules[n].judge_next(slot, present)
            moments[n] = END_OF_TIME if (moment := rules[n].moment(slot)) is None else moment
            heapq.heapreplace(concerned, (moments[n], n))
        self[slot] = min(moments.values(), default=END_OF_TIME)

    def resume(self) -> None:
        """Works out the times of keys whose state has just been loaded."""
        for quiet in self.rules:
            for slot in quiet.waiting():
                if (moment := quiet.moment(slot)) is not None:
                    self.set(slot, moment)
