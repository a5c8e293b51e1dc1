"""A source keeps moving in time after one of its partitions has run out of records.

In a live app its time would go on. If its watermark stood still, it would hold up every shuffle that it sends to, and
hide that its last keys fell silent. If it were left out, its last tumbling windows would close late. So it follows the
furthest watermark that it has to keep up with: its own in any partition, or that of a source whose records it meets.
Sources that never meet keep their own time.
"""

from collections.abc import Collection, Mapping

from tocsin.engine.engine import Engine
from tocsin.engine.time.bounds import NO_WATERMARK


class EndedSources:
    """This advances the watermarks of the sources that have ended in one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._meets = _meetings(engine)
        self._followed: dict[str, int] = {}

    def add(self, source: str) -> None:
        if source not in self._followed:
            self._followed[source] = NO_WATERMARK
            self._engine.end(source)

    def follow(self, furthest: Mapping[str, int]) -> None:
        """Advances the ended sources. `furthest` has each source's largest watermark in any partition."""
        for source, followed in self._followed.items():
            watermark = max(furthest[other] for other in self._meets[source])
            if watermark > followed and self._followed.keys() >= self._lined_up_with(source):
                self._followed[source] = watermark
                self._engine.advance(source, watermark)

    def _lined_up_with(self, source: str) -> set[str]:
        """Returns the signals that must all have ended before this one may advance.

        Until then, signals go by the watermarks of those that are left, which a watermark of the ended one would hold
        back.
        """
        return {name for names in _grids(self._engine) if source in names for name in names}


def _meetings(engine: Engine) -> Mapping[str, Collection[str]]:
    """Maps each source to itself and all that it meets in a shuffle or as a signal, directly or through others."""
    meets = {source.name: {source.name} for source in engine.plan.sources}
    for names in (*engine.shuffle.meets.values(), *_grids(engine)):
        together = {other for name in names for other in meets[name]}
        meets |= dict.fromkeys(together, together)
    return meets


def _grids(engine: Engine) -> list[set[str]]:
    """Returns the sets of signals that line up with each other."""
    return [{driver.name for driver in task.drivers} for task in engine.tasks if task.grid]
