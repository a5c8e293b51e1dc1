"""How the records and ticks of one source move time on. Times are in microseconds, and 0 is no time yet."""

from typing import NamedTuple

from tests.reference.model import Tick
from tests.reference.rules import DAY, SECOND
from tests.reference.scalars import micros

SUSPECT_AFTER, REPLACED_AFTER = 5 * SECOND, 60 * SECOND
"""How far after its arrival a record must be dated to be suspect, and to be dated at its arrival instead."""
TRUSTED_AFTER = 60 * SECOND
"""Suspect records move the clock once there have been no others for this long."""


class Taken(NamedTuple):
    """A record, as the plan's streams get it."""

    fields: dict
    time: int
    mark: int
    """What it moves the clock up to."""


class Clock:
    def __init__(self):
        self.clock = 0
        """How far the records have come. It never goes back."""
        self.present = 0
        """The clock, plus the idle time since it last moved."""

    def advance(self, mark):
        """Says whether the clock has moved."""
        moved = mark > self.clock
        if moved:
            self.clock = self.present = mark
        return moved


class SourceTime(Clock):
    """The time that a plan's streams go by. With REORDER it is behind that of the records which arrive."""

    def __init__(self, source, happened):
        super().__init__()
        self.idle_until = 0
        """How far idle time has gone since the last record."""
        self.paused = False
        self.refused = 0
        self._source, self._reorder, self._happened = source, micros(source.reorder), happened
        self._arriving, self._held = Clock(), []
        self._suspect_since = None

    def steps(self, events):
        """Gives each record when its turn comes, and None whenever time has moved, so that timers may be due."""
        for event in events:
            yield from self._tick(event.kind, micros(event.time)) if isinstance(event, Tick) else self._arrive(event)
        # The end of the input lets go of all that REORDER holds, and ends a pause.
        yield from self._release(float("inf"))
        yield from self._tick("resume", 0)

    def _arrive(self, record):
        """An unreadable value is NULL. A record with no key or time, or dated over a day ahead, is refused."""
        source, arriving = self._source, self._arriving
        fields = record.fields | dict.fromkeys(record.damage)
        time, arrival = micros(fields[source.time]), micros(record.arrival)
        if any(fields[name] is None for name in (*source.keys, source.time)) or time - arrival > DAY:
            self.refused += 1
            return
        self._happened["unreadable"] += bool(record.damage)
        mark = min(time, arrival)
        self._suspect_since = (self._suspect_since or arrival) if time - arrival > SUSPECT_AFTER else None
        if self._suspect_since and (waited := arrival - self._suspect_since) < TRUSTED_AFTER:
            self._happened["suspect"] += 1
            mark = 0
            yield from self._idle(arriving.clock + waited if arriving.clock else arrival)
        self._happened["suspect, but alone"] += bool(self._suspect_since and mark)
        time = arrival if time - arrival > REPLACED_AFTER else time
        self._happened["reordered"] += any(held.time > time for held in self._held)
        self._held.append(Taken(fields, time, mark))
        arriving.advance(mark)
        yield from self._release(arriving.present - self._reorder if self._reorder else float("inf"))

    def _tick(self, kind, time):
        if kind == "advance":
            self._arriving.advance(time)
            yield from self._release(time + 1)
            if self.advance(time):
                yield None
        elif kind == "idle":
            yield from self._idle(time)
        else:
            self.paused = kind == "pause"
            yield None

    def _idle(self, time):
        if time > self._arriving.present:
            self._arriving.present = time
            yield from self._release(time - self._reorder)
            self.present = max(self.clock, time - self._reorder)
            self.idle_until = self.present if self.present > self.clock else self.idle_until
            yield None

    def _release(self, before):
        due = sorted((record for record in self._held if record.time < before), key=lambda record: record.time)
        self._held = [record for record in self._held if record.time >= before]
        for record in due:
            if self.advance(record.mark):
                yield None
            yield record
            self.idle_until = 0
