"""A replay's firings are kept in time order here, so that its inputs can be fed many records at a time."""

from operator import itemgetter

from tocsin.engine.outputs import Fired
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.language.model.plan import Plan


def rule_origins(plan: Plan) -> set[str]:
    """Returns the sources and shuffles that the rules get their records from.

    Where there is just one, the order in which the inputs are fed can't change the order of the firings.
    """
    stages = [stage for stage in plan.stages if stage.rules]
    # Signals with no key are judged instant by instant, whichever of them comes first.
    return {origin for stage in stages for origin in plan.origins(stage)[: None if stage.key_types else 1]}


class FiringOrder:
    """This merges the firings of several stages by the time at which each was due.

    The firings of one stage keep their order. The inputs have to be in time order.
    """

    def __init__(self, plan: Plan) -> None:
        origins = [*(source.name for source in plan.sources), *(stage.task_name for stage in plan.stages)]
        stages = sorted(plan.stages, key=lambda stage: origins.index(plan.origins(stage)[0]))
        # A stage's rank breaks ties in time. Its holdback is how long after their own time its firings come.
        places = [(rank, max(root.holdback for root in stage.roots)) for rank, stage in enumerate(stages)]
        self._places = {name: place for stage, place in zip(stages, places, strict=True) for name in stage.own}
        self._latest = [NO_WATERMARK] * len(stages)
        self._held: list[tuple[int, int, Fired]] = []

    def release(self, firings: list[Fired], before: int) -> list[Fired]:
        """Takes new firings, and returns all that were due before `before`, a time which every input has reached."""
        for fired in firings:
            rank, holdback = self._places[fired.firing.stream]
            due = self._latest[rank] = max(self._latest[rank], fired.firing.time + holdback)
            self._held.append((due, rank, fired))
        self._held.sort(key=itemgetter(0, 1))
        ready = [fired for due, _, fired in self._held if due < before]
        del self._held[: len(ready)]
        return ready
