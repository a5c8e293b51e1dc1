"""This module finds the silence that came nearest to expiring an entry of an index."""

from dataclasses import dataclass, field
from typing import Any

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.history import Period
from tocsin.backtest.probes import Watch, Witness
from tocsin.engine.rules.firing import RuleState
from tocsin.language import limits
from tocsin.language.check.operators import widened
from tocsin.language.model.expressions import constant
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index
from tocsin.language.model.rules import Rule
from tocsin.plugin import SECOND, Type


@dataclass(frozen=True, order=True)
class Silence:
    """A silence is the time from a key's record to its next, or to the end. The least left the least of its TTL."""

    distance: int
    time: int
    """This is when it ended."""
    length: int = field(compare=False)
    key: KeyValues = field(compare=False)
    index: int = field(compare=False)
    is_ongoing: bool = field(compare=False)
    has_common_ttl: bool = field(compare=False)

    @property
    def start(self) -> int:
        return self.time - self.length

    @property
    def ttl(self) -> int:
        return self.length + self.distance


class Silences:
    """This watches the entries of the index that a rule is on."""

    def __init__(self, plan: Plan, rule: Rule, period: Period) -> None:
        index = rule.stream.standing
        assert isinstance(index, Index)
        self._index, self._period = index, period
        self._nearest: Silence | None = None
        self._entries: dict[KeyValues, tuple[int, int, int]] = {}
        """This has the time, the index and the TTL of each key's entry."""
        ttl = None if index.ttl_column is None else index.columns[index.ttl_column].value
        self._has_ttl_column = ttl is not None
        test = constant(not (ttl and ttl.masked), Type.BOOLEAN)  # A masked TTL must not be told.
        seconds = widened(ttl, Type.DOUBLE) if ttl else constant(None, Type.DOUBLE)
        self.watch = Watch(plan.masker, rule, index, (), [seconds, index.columns[-1].value], test=test)

    def witness(self, _: RuleState) -> Witness:
        def witness(slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            key, (seconds, has_expired) = values[:-2], values[-2:]
            if has_expired:
                self._entries.pop(key, None)
            elif time < self._period.end:
                if key in self._entries and time in self._period:
                    self._measure(key, time, is_ongoing=False)
                ttl = self._index.ttl if seconds is None else round(min(seconds * SECOND, limits.DURATION))
                self._entries[key] = time, index, ttl or 0

        return witness

    def finish(self, last: int) -> Silence | None:
        """Returns the nearest silence, where each key has been silent from its entry until the `last` time."""
        for key in self._entries:
            self._measure(key, last, is_ongoing=True)
        return self._nearest

    def _measure(self, key: KeyValues, end: int, is_ongoing: bool) -> None:
        start, index, ttl = self._entries[key]
        length, nearest = end - start, self._nearest
        # An entry that is silent for longer than its TTL, and doesn't expire, has been deleted or forgotten.
        if 0 < length <= ttl and (nearest is None or (ttl - length, end) < (nearest.distance, nearest.time)):
            self._nearest = Silence(ttl - length, end, length, key, index, is_ongoing, not self._has_ttl_column)
