"""What becomes of a source once one of its partitions has no more records.

Live, its time would go on. Left standing, it would hold up every shuffle that it sends to, and hide that its last keys
fell silent. Left out, its last periods would come late. So it follows the furthest clock that it has to keep up with:
its own in any partition, or that of a source whose records it meets. Sources that never meet keep their own time.
"""

from collections.abc import Collection, Mapping

from tocsin.engine.engine import Engine
from tocsin.engine.records import NO_CLOCK
from tocsin.language.flows import Flow
from tocsin.language.plan import Plan
from tocsin.language.relations import Inlet


class Ends:
    """The sources that have ended in one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._meets = _meetings(engine)
        self._followed: dict[str, int] = {}

    def add(self, source: str) -> None:
        if source not in self._followed:
            self._followed[source] = NO_CLOCK
            self._engine.end(source)

    def follow(self, furthest: Mapping[str, int]) -> None:
        """`furthest` has each source's largest clock in any partition."""
        for source, followed in self._followed.items():
            clock = max((furthest.get(other, NO_CLOCK) for other in self._meets.get(source, ())), default=NO_CLOCK)
            if clock > followed and self._followed.keys() >= self._lined_up_with(source):
                self._followed[source] = clock
                self._engine.advance(source, clock)

    def _lined_up_with(self, source: str) -> set[str]:
        """Signals go on by the clocks of those that are left, which a clock of the ended one would hold back."""
        grids = [{driver.name for driver in space.drivers} for space in self._engine.spaces if space.grid]
        return {name for names in grids if source in names for name in names}


def _meetings(engine: Engine) -> Mapping[str, Collection[str]]:
    """For each source that the engine reads: itself, and all that it meets, directly or by way of others."""
    meets: dict[str, set[str]] = {}
    for flow in engine.plan.flows:
        together = {name for name in _sources_of(engine.plan, flow) if engine.reads(name)}
        together = together.union(*(meets.get(name, ()) for name in together))
        meets |= dict.fromkeys(together, together)
    return meets


def _sources_of(plan: Plan, flow: Flow) -> set[str]:
    """All that its records can come from."""
    names: set[str] = set()
    flows, seen = [flow], {flow}
    while flows:
        for root in flows.pop().roots:
            if not isinstance(root, Inlet):
                names.add(root.name)
            elif (feeder := plan.feeder_of(root)) not in seen:
                seen.add(feeder)
                flows.append(feeder)
    return names
