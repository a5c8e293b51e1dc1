"""A tally has only the times of firings, so those that are drawn are picked out of a second replay."""

from collections import Counter
from collections.abc import Sequence

from tocsin.backtest.report.selection import ChartSpec
from tocsin.engine.outputs import Fired
from tocsin.plugin import Firing


class DrawnFirings(dict[ChartSpec, Firing]):
    """This has the firing of each spec that shows one. Give `watch` to the replay."""

    def __init__(self, specs: Sequence[ChartSpec]) -> None:
        super().__init__()
        self._wanted: dict[tuple[object, ...], dict[int, ChartSpec]] = {}
        self._met = Counter[tuple[object, ...]]()
        for spec in (spec for spec in specs if spec.kind == "firing"):
            moment = spec.rule.stream.name, spec.rule.name, spec.values, spec.episode[0]
            self._wanted.setdefault(moment, {})[spec.repeat] = spec

    def watch(self, trial: int, all_fired: Sequence[Fired]) -> None:
        if trial:  # Only the first is the main plan.
            return
        for firing in (fired.firing for fired in all_fired if fired.listed and fired.firing.is_start):
            if (moment := (firing.stream, firing.rule, tuple(firing.key.values()), firing.time)) in self._wanted:
                if spec := self._wanted[moment].get(self._met[moment]):
                    self[spec] = firing
                self._met[moment] += 1
