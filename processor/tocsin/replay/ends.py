"""What becomes of a source once one of its partitions has no more records.

Live, its time would go on. Left standing, it would hold up every shuffle that it sends to, and hide that its last keys
fell silent. Left out, its last periods would come late. So it follows the furthest clock that it has to keep up with:
its own in any partition, or that of a source whose records it meets. Sources that never meet keep their own time.
"""

from collections.abc import Collection, Mapping

from tocsin.engine.engine import Engine
from tocsin.engine.time.bounds import NO_WATERMARK


class Ends:
    """The sources that have ended in one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._meets = _meetings(engine)
        self._followed: dict[str, int] = {}

    def add(self, source: str) -> None:
        if source not in self._followed:
            self._followed[source] = NO_WATERMARK
            self._engine.end(source)

    def follow(self, furthest: Mapping[str, int]) -> None:
        """`furthest` has each source's largest clock in any partition."""
        for source, followed in self._followed.items():
            watermark = max(furthest[other] for other in self._meets[source])
            if watermark > followed and self._followed.keys() >= self._lined_up_with(source):
                self._followed[source] = watermark
                self._engine.advance(source, watermark)

    def _lined_up_with(self, source: str) -> set[str]:
        """Signals go on by the clocks of those that are left, which a clock of the ended one would hold back."""
        return {name for names in _grids(self._engine) if source in names for name in names}


def _meetings(engine: Engine) -> Mapping[str, Collection[str]]:
    """For each source: itself, and all that it meets in a shuffle or as a signal, directly or by way of others."""
    meets = {source.name: {source.name} for source in engine.plan.sources}
    for names in (*engine.shuffle.meets.values(), *_grids(engine)):
        together = {other for name in names for other in meets[name]}
        meets |= dict.fromkeys(together, together)
    return meets


def _grids(engine: Engine) -> list[set[str]]:
    """The signals that line up with each other."""
    return [{driver.name for driver in task.drivers} for task in engine.tasks if task.grid]
