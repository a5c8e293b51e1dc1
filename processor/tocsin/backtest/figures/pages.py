"""This module counts the pages that people would have got from a plan, by sink, by rule and by hour."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import count
from typing import Any, get_args

from tocsin.backtest.history import Extent, Period
from tocsin.delivery.simulation import Kind, Simulation, SinkSettings, TooManySteps
from tocsin.engine.outputs import Fired
from tocsin.language.model.plan import Plan
from tocsin.plugin import DAY, MINUTE, TIME_MAX, TIME_MIN, Firing, time_zone

KINDS: tuple[Kind, ...] = get_args(Kind)
QUIET_KINDS = ("updates", "ends")
"""These notices wake nobody, so they are no pages."""
NIGHT = (22, 23, 0, 1, 2, 3, 4, 5, 6)
NIGHT_IN_WORDS = "22:00 to 07:00"

MOST_STEPS = 300_000
"""The plans of a backtest share this many wake-ups for reminders and the like. Each firing adds a few of its own."""
MOST_UNASKED = 10_000
"""Unless pages were asked for, the plans share this many firings that need a simulation, and as many wake-ups."""
_MOST_SORTED = 50_000
"""The plans of a backtest hold this many firings in all, to put those in order that came late."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Paging:
    """This has what a count of pages needs beside the plan."""

    sinks: SinkSettings = field(default_factory=SinkSettings)
    zone: str = "UTC"
    is_asked_for: bool = False
    """Without this, a count is given up where it would add more than a few seconds."""


@dataclass
class SinkCount:
    kinds: Counter[Kind] = field(default_factory=Counter)
    hours: list[int] = field(default_factory=lambda: [0] * 24)
    nights: set[int] = field(default_factory=set)
    """These nights had a page. Each is the ordinal of the day on which it began."""


class Pages:
    """This counts the notices that one plan would have sent in a period. It is one of `plans` in its backtest.

    Give it the firings of the warm-up too, since they may inhibit, remind or use up a limit within the period.
    """

    def __init__(self, plan: Plan, paging: Paging, period: Period, plans: int = 1) -> None:
        self.by_sink: dict[str, SinkCount] = defaultdict(SinkCount)
        self.is_complete = True
        """This is False if there was too much to follow. The counts then mean nothing."""
        self._has_hours = any(source.time_field is not None for source in plan.sources)
        """This is False where records are only numbered, from 1970 on. They have no time of day, and so no night."""
        self._by_rule: Counter[tuple[str, str, bool]] = Counter()
        """This counts pages by their stream, their rule, and whether they came at night."""
        self._zone, self._period, self._rule_names = paging.zone, period, dict[str, str]()
        steps, self._firings_left = (
            (MOST_STEPS, math.inf) if paging.is_asked_for else (MOST_UNASKED, MOST_UNASKED / plans)
        )
        self._simulation = Simulation(plan.rules, plan.catalog, paging.sinks, self._count, steps / plans)
        self._delays = {name: max(r.holdback for r in stage.roots) for stage in plan.stages for name in stage.own}
        """A firing on a tumbling window comes this long after the time that it is dated at."""
        self._open: dict[str, int] = {}
        """These episodes are in the simulation. Each has the time of its latest firing."""
        self._waiting: list[tuple[int, int, Fired]] = []
        self._most_waiting, self._order = _MOST_SORTED // plans, count()

    def add(self, fired: Fired, rule: str) -> None:
        """Takes a firing. `rule` is the name that its rule has in this plan."""
        firing = fired.firing
        time = firing.time + self._delays[firing.stream]
        if time >= self._period.end or not self.is_complete:
            return
        before = self._open.pop(firing.episode, None)
        if before is None and self._simulation.is_immediate(fired, rule):
            self._rule_names[firing.rule] = rule
            self._simulation.send_at_once(fired, time)
            return
        self._firings_left -= 1
        if self._firings_left < 0:
            self.is_complete, self._waiting = False, []
            return
        time = time if before is None else max(time, before)  # A late record may date an end before its start.
        if firing.is_open:
            self._open[firing.episode] = time
        own = fired if rule == firing.rule else replace(fired, firing=replace(firing, rule=rule))
        heapq.heappush(self._waiting, (time, next(self._order), own))
        if len(self._waiting) > self._most_waiting:
            self._simulate(self._most_waiting)

    def finish(self, seen: Extent) -> None:
        """Follows the open alerts up to the last record. What still waits at the end of the period is not counted."""
        self._has_hours = self._has_hours or seen.first >= DAY
        self._simulate(0, min(seen.last, self._period.end))

    def of_rules(self, rules: Iterable[tuple[str, str]] | None = None) -> dict[str, int | None]:
        """Returns the figures of some rules, given by stream and name, or else of the whole plan."""
        wanted = None if rules is None else set(rules)
        counts: Counter[bool] = Counter()
        for (stream, rule, at_night), pages in self._by_rule.items():
            if wanted is None or (stream, self._rule_names.get(rule, rule)) in wanted:
                counts[at_night] += pages
        figures = {"pages": counts.total(), "pages_at_night": counts[True] if self._has_hours else None}
        return {name: figure if self.is_complete else None for name, figure in figures.items()}

    def of_sinks(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """Returns a JSON object for each of these sinks."""
        sinks = {name: self.by_sink.get(name, SinkCount()) for name in names if self.is_complete}
        return [
            {
                "sink": sink,
                "pages": sum(each.hours),
                "pages_at_night": sum(each.hours[hour] for hour in NIGHT) if self._has_hours else None,
                "nights": len(each.nights) if self._has_hours else None,
                **{kind: each.kinds[kind] for kind in KINDS},
                "zone": self._zone,
                "by_hour": each.hours if self._has_hours else None,
            }
            for sink, each in sorted(sinks.items())
        ]

    def _simulate(self, left: int, until: int | None = None) -> None:
        if not self.is_complete:
            return
        self.is_complete = False
        with suppress(TooManySteps):
            while len(self._waiting) > left:
                time, _, fired = heapq.heappop(self._waiting)
                self._simulation.take(fired, time)
            if until is not None:
                self._simulation.finish(until)
            self.is_complete = True

    def _count(self, sink: str, kind: Kind, firing: Firing, time: int) -> None:
        if not self._period.start <= time < self._period.end:
            return
        counted = self.by_sink[sink]
        counted.kinds[kind] += 1
        if kind not in QUIET_KINDS:
            hour, night = _hour_and_night(time // (15 * MINUTE), self._zone)
            counted.hours[hour] += 1
            self._by_rule[firing.stream, firing.rule, night is not None] += 1
            if night is not None:
                counted.nights.add(night)


@lru_cache(4096)
def _hour_and_night(quarter: int, zone: str) -> tuple[int, int | None]:
    """Returns the local hour of a quarter of an hour since 1970, and the night that it is in, if any."""
    time = min(max(quarter * 15 * MINUTE, TIME_MIN + DAY), TIME_MAX - DAY)
    local = (_EPOCH + timedelta(microseconds=time)).astimezone(time_zone(zone))
    return local.hour, local.toordinal() - (local.hour < NIGHT[0]) if local.hour in NIGHT else None
