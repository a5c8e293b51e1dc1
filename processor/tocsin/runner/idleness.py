"""What one partition knows of its sources by the wall: which are idle, and how far that moves their clocks."""

from collections.abc import Iterable, Mapping
from typing import Any

from tocsin.engine.engine import Engine
from tocsin.engine.parcels import SenderStatus
from tocsin.plugin import SECOND
from tocsin.runner.journal import Journal

REST_AFTER = 30 * SECOND
"""A source that has been idle for this long is no longer waited for."""


class Idleness:
    def __init__(self, engine: Engine, journal: Journal, saved: Iterable[Mapping[str, Any]]) -> None:
        self.statuses: dict[str, SenderStatus] = {}
        self.news = False
        """Whether receivers are yet to hear of the latest look."""
        self._engine, self._journal = engine, journal
        self._reads = {r["source"]: (r["clock"], r["wall"]) for r in saved if r["source"] in engine.plan.streams}
        self._goals: dict[str, tuple[int, int]] = {}
        """For a source under a backlog: its end at some time, which it will have drained on getting there."""

    @property
    def saved(self) -> list[dict[str, Any]]:
        return [{"source": source, "clock": clock, "wall": wall} for source, (clock, wall) in self._reads.items()]

    def note_read(self, source: str, wall: int) -> None:
        if (clock := self._engine.clock(source)) is not None:
            self._reads[source] = clock, wall
        if status := self.statuses.get(source):
            self.statuses[source] = status._replace(resting=False)

    def look(self, source: str, offset: int, end: int, wall: int, until_end: bool) -> None:
        """The source's partition had this end at this time. An open transaction counts as input yet to be read."""
        goal, goal_at = self._goals.setdefault(source, (end, wall))
        drained = self.statuses.get(source, SenderStatus(0)).drained
        if offset >= goal:
            drained, self._goals[source] = wall if offset >= end else goal_at, (end, wall)
        clock, read_at = self._reads.get(source, (None, wall))
        resting = offset >= end and (until_end or clock is None or wall - read_at >= REST_AFTER)
        self.statuses[source], self.news = SenderStatus(wall, resting, drained), True
        if offset >= end and clock is not None and not until_end and self._engine.has_timers(source):
            clock += wall - read_at
            if (now := self._engine.clock(source)) is not None and clock > now:
                self._engine.advance(source, clock)
                self._journal.idle_tick(source, clock)
