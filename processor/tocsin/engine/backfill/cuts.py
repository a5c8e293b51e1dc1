"""A cut says where a source or a shuffled space stood in one partition, so that another engine can stand there too."""

from collections.abc import Iterator, Mapping
from typing import cast

import msgspec

from tocsin.engine.engine import Engine
from tocsin.engine.state.records import END_OF_TIME, NO_CLOCK
from tocsin.engine.task import KeySpace
from tocsin.engine.time.ticks import Tick
from tocsin.language.analysis.state_parts import running_flows
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Periods


class SpaceTime(msgspec.Struct):
    clock: int = NO_CLOCK
    present: int = NO_CLOCK
    limit: int = END_OF_TIME
    """Past this, no timer may ring for now."""
    closed: dict[str, int] = {}
    """For each GROUP BY, the start of the first period that is not closed."""


class Cut(msgspec.Struct):
    offset: int = 0
    """For a source, the next offset of its topic."""
    clock: int = NO_CLOCK
    present: int = NO_CLOCK
    spaces: dict[str, SpaceTime] = {}
    taken: dict[str, list[tuple[int, int]]] = {}
    """For each root of a shuffled space: the last row of each sender that it has had. See `RowPlace`."""
    skipped_before: int | None = None
    """For a topic that the app begins to read here: the wall time before which it skips the records."""
    added: dict[int, int] = {}
    """In partition 0, during a rescaling: the next offsets of the topic's partitions that the state lacks."""


Cuts = Mapping[str, Cut]
"""Those of one partition, by origin."""


def origins_of(plan: Plan) -> list[str]:
    """All that a partition's records come from: the sources, and then the shuffled spaces."""
    return [*(s.name for s in plan.sources if s.topic), *(flow.space for flow in running_flows(plan) if flow.shuffled)]


def spaces_of(engine: Engine, origin: str) -> list[KeySpace]:
    return [space for space in engine.spaces if engine.plan.origins(space.flow)[0] == origin]


def cut_of(engine: Engine, origin: str, offset: int = 0) -> Cut:
    spaces = {
        space.name: SpaceTime(space.clock, space.present, space.timers.limit, dict(_closed(space)))
        for space in spaces_of(engine, origin)
    }
    if source := engine.sources.get(origin):
        return Cut(offset, source.clock, source.present, spaces)
    merge = engine.shuffle.merges[origin]
    return Cut(clock=merge.clock, spaces=spaces, taken=merge.last_rows)


def catch_up(engine: Engine, origin: str, cut: Cut) -> None:
    """Moves the origin's times on to those of the cut, and runs what is due. No time ever goes back."""
    if origin in engine.sources and cut.present > NO_CLOCK:
        if engine.clock(origin) is None and cut.clock > NO_CLOCK:
            engine.advance(origin, cut.clock)
        engine.tick(Tick("idle", origin, cut.present))
    for space in spaces_of(engine, origin):
        if (time := cut.spaces.get(space.name)) and time.present > NO_CLOCK:
            space.move_to(time.clock)
            for periods in space.state.periods:
                if (start := time.closed.get(periods.name, NO_CLOCK)) > periods.closed_before:
                    groups = cast(Periods, periods.inlet.outlet)
                    periods.close_to(start + groups.every + groups.grace)
            space.idle(max(space.present, time.present), origin)
            engine.shuffle.pass_on_time(space)


def _closed(space: KeySpace) -> Iterator[tuple[str, int]]:
    return (
        (periods.name, periods.closed_before) for periods in space.state.periods if periods.closed_before > NO_CLOCK
    )
