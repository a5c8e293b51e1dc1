"""Makes one partition's decisions by the wall clock: idle time, following other partitions, and waits after outages."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tocsin.engine.engine import Engine
from tocsin.engine.shuffle.sender_reports import SenderStatus
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.language.model.joins import Join
from tocsin.language.model.sequences import EventSequence
from tocsin.plugin import MINUTE, SECOND, format_duration, format_time

log = logging.getLogger(__name__)

_BETWEEN_WARNINGS = 10 * MINUTE


@dataclass(frozen=True)
class Waits:
    """Says how long a worker waits for records that may yet come. A short allowance cuts the other waits short too."""

    allowance: int = 15 * MINUTE
    """A partition that has had no record for this long starts to close its tumbling windows."""

    @property
    def after_outage(self) -> int:
        return min(MINUTE, self.allowance)

    @property
    def in_shuffle(self) -> int:
        return min(30 * SECOND, self.allowance)


@dataclass
class _LastRead:
    watermark: int
    wall: int
    stood: int = 0
    """How much idle time there was by then, since the records had not moved the watermark."""

    def present_at(self, wall: int) -> int:
        return self.watermark + self.stood + wall - self.wall


@dataclass
class _AfterGap:
    wall: int
    watermark: int | None = None
    """The source's watermark after the first records that followed the gap."""


class Idleness:
    """Turns the passing of time into ticks, which it hands to `decide`. It reads no clock: each call has the time."""

    def __init__(
        self, engine: Engine, decide: Callable[[Tick], None], saved: Iterable[Mapping[str, Any]], waits: Waits
    ) -> None:
        self.statuses: dict[str, SenderStatus] = {}
        self.news = False
        """Whether the shuffle's receivers are yet to hear of the latest look."""
        self._engine, self._decide, self._waits = engine, decide, waits
        kept = [read for read in saved if read["source"] in engine.sources]
        self._reads = {read["source"]: _LastRead(read["clock"], read["wall"], read["stood"]) for read in kept}
        self._goals: dict[str, tuple[int, int]] = {}
        """For a source under a backlog: its end at some time, which it will have drained on getting there."""
        self._furthest: dict[str, deque[tuple[int, int]]] = {}
        """For each source that is shuffled: some recent times, and how far the furthest partition had come by each."""
        self._followed: dict[str, int] = {}
        joins = (join for stage in engine.plan.stages if stage.shuffled for join in stage.all_of(Join))
        sequences = (each for stage in engine.plan.stages for each in stage.all_of(EventSequence) if each.sources[1:])
        self._joined = {source.name for stream in (*joins, *sequences) for source in stream.sources}
        """These sources' records are matched with other sources', so those wait for one that lags."""
        fed = (read for read in kept if read["source"] in self._joined and read.get("fed") is not None)
        self._fed_at: dict[str, int] = {read["source"]: read["fed"] for read in fed}
        """For each of those: when records that came after it was read to its end last moved its watermark."""
        self._after_gaps: dict[str, _AfterGap] = {}
        self._warned_at: dict[str, int] = {}
        self._outage_at = max((read.wall for read in self._reads.values()), default=0)
        """An outage up to this time has been dealt with."""

    @property
    def saved(self) -> list[dict[str, Any]]:
        return [
            {"source": name, "clock": r.watermark, "wall": r.wall, "stood": r.stood, "fed": self._fed_at.get(name)}
            for name, r in self._reads.items()
        ]

    def note_read(self, source: str, before: int | None, wall: int) -> None:
        """Notes that the engine has just been fed. `before` is the source's watermark from before that.

        A record that leaves the watermark where it was ends no idle time, or a slow device would hide a silent one.
        """
        if (watermark := self._engine.watermark(source)) is not None:
            last = self._reads.get(source)
            stood = max(last.present_at(wall) - watermark, 0) if last and watermark == before else 0
            self._reads[source] = _LastRead(watermark, wall, stood)
            was_drained = last and self.statuses.get(source, SenderStatus(0)).drained >= last.wall
            if source in self._joined and was_drained and watermark != before:
                self._fed_at[source] = wall
            if (gap := self._after_gaps.get(source)) and gap.watermark is None:
                gap.watermark = watermark
        if status := self.statuses.get(source):
            self.statuses[source] = status._replace(idle=False)

    def note_warmed(self, source: str, wall: int) -> None:
        """Starts idle time for a source that has had no record, but has been given a watermark by a backfill."""
        if source not in self._reads and (watermark := self._engine.watermark(source)) is not None:
            self._reads[source] = _LastRead(watermark, wall, self._engine.sources[source].present - watermark)

    def note_outage(self, seen_at: int) -> None:
        """Pauses the timers after an outage, while producers empty their buffers. Call it before each read.

        `seen_at` is when Kafka was last out of reach.
        """
        if seen_at > self._outage_at:
            self._outage_at = seen_at
            if not self._engine.paused:
                log.info("timers of partition %d wait for producers to catch up", self._engine.partition)
            self._decide(Tick("pause"))

    def note_gap(self, sources: Iterable[str], wall: int) -> None:
        """Pauses the timers, or the first record after a gap would expire every key whose last records were in it."""
        if timed := [source for source in sources if self._engine.has_timers(source)]:
            self._after_gaps |= {source: _AfterGap(wall) for source in timed}
            self._decide(Tick("pause"))

    @property
    def waits_after_a_gap(self) -> bool:
        return bool(self._after_gaps)

    def look(self, places: Mapping[str, tuple[int, int]], wall: int, until_end: bool) -> None:
        """Decides the ticks that are due, and updates the sources' statuses.

        `places` has each source's offset, and the end that its partition had at this time. An open transaction counts
        as input yet to be read.
        """
        for source, (offset, end) in places.items():
            goal, goal_at = self._goals.setdefault(source, (end, wall))
            drained = self.statuses.get(source, SenderStatus(0)).drained
            if offset >= goal:
                drained = wall if offset >= end else goal_at
                self._goals[source] = end, wall
            idle = offset >= end and (until_end or self._engine.watermark(source) is None)
            self.statuses[source], self.news = SenderStatus(wall, idle, drained), True
            if source in self._after_gaps and ((until_end and offset >= end) or self._is_past_its_gap(source)):
                del self._after_gaps[source]
        if self._after_gaps:
            return
        if until_end:
            if self._engine.paused:
                self._decide(Tick("resume"))
            return
        if self._engine.paused and not self._resume(places, wall):
            return
        for source in places:
            if (read := self._reads.get(source)) and (drained := self.statuses[source].drained):
                self._pass_time(source, read, drained)
                self._follow(source, read, drained, wall)
        paused = self._engine.paused
        for tick in [tick for tick in self._engine.shuffle.idle_ticks() if tick.origin not in paused]:
            self._decide(tick)

    def _is_past_its_gap(self, source: str) -> bool:
        """Returns whether keys have had as long to show up as after an outage, by event time or by the clock."""
        gap, wait, watermark = self._after_gaps[source], self._waits.after_outage, self._engine.watermark(source)
        by_records = gap.watermark is not None and watermark is not None and watermark >= gap.watermark + wait
        return by_records or self.statuses[source].drained >= gap.wall + wait

    def _resume(self, sources: Iterable[str], wall: int) -> bool:
        """Resumes what has caught up, and returns whether the sources have. They go first, since a merge may wait for
        their idle time.
        """
        if not self._has_caught_up([self.statuses[source].drained for source in sources], wall):
            return False
        for origin in self._engine.paused:
            merge = self._engine.shuffle.merges.get(origin)
            if merge is None or self._has_caught_up([merge.status(wall).drained], wall):
                self._decide(Tick("resume", origin))
        return True

    def _has_caught_up(self, drained: Iterable[int], wall: int) -> bool:
        """Returns whether all that producers sent in the time that they had after an outage has been read."""
        read_to = max(min([wall, *drained]), wall - self._waits.allowance)  # Or a backlog could stop timers for good.
        return read_to >= self._outage_at + self._waits.after_outage

    def _pass_time(self, source: str, read: _LastRead, drained: int) -> None:
        """Moves the source's present, and after the allowance its watermark. Input is read up to `drained`."""
        own = self._engine.sources[source]
        allowance = max(self._waits.allowance, own.reorder)  # Or a long REORDER would let its records go too soon.
        if (watermark := read.watermark + drained - read.wall - allowance) > max(own.watermark, read.watermark):
            self._decide(Tick("advance", source, watermark))
        if (present := read.present_at(drained)) > own.present:
            self._decide(Tick("idle", source, present))

    def _follow(self, source: str, read: _LastRead, drained: int, wall: int) -> None:
        """Raises a drained source's watermark to the other partitions', so that it holds up a shuffle only for so long.

        It follows only what records have shown. Idle time may take a quiet partition's watermark past a feed that is
        slow.
        """
        if source not in self._engine.shuffle.meets:
            return
        wait, own = self._waits.in_shuffle, self._engine.sources[source]
        seen = self._furthest.setdefault(source, deque())
        if not seen or seen[-1][1] < self._engine.shuffle.furthest(source):
            seen.append((wall, self._engine.shuffle.furthest(source)))
        while len(seen) > 1 and seen[1][0] <= drained - wait:
            seen.popleft()
        self._engine.shuffle.followed_presents.pop(source, None)
        if seen[0][0] > drained - wait or (watermark := seen[0][1]) <= own.watermark - own.reorder:
            return
        if source in self._fed_at and self._fed_at[source] > drained - self._waits.allowance:
            # Its producers lag and have not stopped, so a JOIN's partners or a SEQUENCE's steps are still to come.
            released = read.present_at(drained - wait) - own.reorder
            watermark = min(watermark, max(released, watermark - self._waits.allowance))
            if watermark <= own.watermark - own.reorder:
                return
        if watermark > own.watermark + wait and watermark == seen[0][1]:
            # It is so far behind that to wait for it again and again would only delay every row.
            moved_at, watermark = max((at, furthest) for at, furthest in seen if at <= drained)
            self._warn(source, read, watermark, wall)
            # If the others have fallen quiet, it must not hold up their idle time either.
            present = self._engine.shuffle.followed_presents[source] = watermark + drained - moved_at
            watermark = max(watermark, present - self._waits.allowance)
        if watermark > self._followed.get(source, NO_WATERMARK):
            self._followed[source] = watermark
            self._decide(Tick("follow", source, watermark))

    def _warn(self, source: str, read: _LastRead, watermark: int, wall: int) -> None:
        """Warns that the shuffle has left this partition behind. For one that is only quiet, once is enough."""
        warned_at = self._warned_at.get(source)
        if warned_at is None or (wall > warned_at + _BETWEEN_WARNINGS and read.wall > warned_at):
            self._warned_at[source] = wall
            log.warning(
                "the shuffle goes on without partition %d of %s: its clock is at %s, and others have come to %s. "
                "Its last record was read %s ago. Records that it gets may be late for their groups",
                self._engine.partition,
                source,
                format_time(read.watermark),
                format_time(watermark),
                format_duration((wall - read.wall) // SECOND * SECOND),
            )
