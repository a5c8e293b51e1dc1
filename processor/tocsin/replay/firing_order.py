"""Keeps a replay's firings in order of time, while its inputs are fed many records at a time."""

from operator import itemgetter
from typing import NamedTuple

from tocsin.engine.outputs import Fired
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.language.model.plan import Plan


def rule_origins(plan: Plan) -> set[str]:
    """Gives the sources and shuffles that the rules get their records from.

    Where there is just one, the order in which the inputs are fed can't change the order of the firings.
    """
    stages = [stage for stage in plan.stages if stage.rules]
    # Signals with no key are judged slot by slot, whichever of them comes first.
    return {origin for stage in stages for origin in plan.origins(stage)[: None if stage.key_types else 1]}


class _Place(NamedTuple):
    rank: int
    """That of the flow. It breaks ties in time."""
    holdback: int
    """How long after its own time a firing comes, as one on a period does."""


class FiringOrder:
    """Merges the firings of several flows by the time at which each was due. Those of one flow keep their order.

    The inputs have to be in time order.
    """

    def __init__(self, plan: Plan) -> None:
        origins = [*(source.name for source in plan.sources), *(stage.task_name for stage in plan.stages)]
        stages = sorted(plan.stages, key=lambda stage: origins.index(plan.origins(stage)[0]))
        places = [_Place(rank, max(root.holdback for root in stage.roots)) for rank, stage in enumerate(stages)]
        self._places = {name: place for stage, place in zip(stages, places, strict=True) for name in stage.own}
        self._latest = [NO_WATERMARK] * len(stages)
        self._held: list[tuple[int, int, Fired]] = []

    def release(self, firings: list[Fired], before: int) -> list[Fired]:
        """Takes the new firings, and gives all that were due before a time which every input has reached."""
        for fired in firings:
            rank, holdback = self._places[fired.firing.stream]
            due = self._latest[rank] = max(self._latest[rank], fired.firing.time + holdback)
            self._held.append((due, rank, fired))
        self._held.sort(key=itemgetter(0, 1))
        ready = [fired for due, _, fired in self._held if due < before]
        del self._held[: len(ready)]
        return ready
