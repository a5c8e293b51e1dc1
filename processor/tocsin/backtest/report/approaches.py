"""This module replays a history to find how near it came to making some rules fire."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.history import History, Period, QuietSummary, Trial
from tocsin.backtest.probes import Watch, Watches, Witness
from tocsin.backtest.report.gaps import Part, gap_of, parts_of
from tocsin.backtest.report.silences import Silence, Silences
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import RuleState
from tocsin.language.model.expressions import Expression, FunctionCall, Op, Operation, constant
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index
from tocsin.language.model.rules import Rule
from tocsin.language.wording import bare
from tocsin.plugin import Type

_MOST_PARTS = 16
_WAS_FALSE, _WAS_TRUE = 1, 2


@dataclass(frozen=True, order=True)
class Sighting:
    """A sighting is one record of a rule. The least is the nearest to a firing, and of equal ones the first."""

    distance: float
    time: int
    key: KeyValues = field(compare=False)
    index: int = field(compare=False)
    parts: Sequence[tuple[Any, ...]] = field(compare=False, default=())
    """Each of these has a part's truth, its gap, and the values of its sides."""


@dataclass
class Approach:
    """An approach is what the records of the period did toward one rule's condition."""

    nearest: Sighting | None = None
    """This is the record with the least gap among those that fail the condition."""
    longest: Sighting | None = None
    """This ends the longest time for which the condition held. Its distance is minus that time."""
    standing: Sighting | None = None
    """This came in an episode that was open already."""
    silence: Silence | None = None
    """If the rule tests `expired`, this is the silence that came nearest to its TTL."""
    truths: int = 0
    """This has two bits for each part, for whether it was ever false and ever true."""

    def was_true(self, part: int) -> bool:
        return bool(self.truths >> 2 * part & _WAS_TRUE)

    def was_null(self, part: int) -> bool:
        """Tells whether the part was NULL on every record."""
        return not self.truths >> 2 * part & (_WAS_TRUE | _WAS_FALSE)

    def absorb(self, other: "Approach") -> None:
        self.truths |= other.truths
        self.nearest, self.longest = _least(self.nearest, other.nearest), _least(self.longest, other.longest)
        self.standing, self.silence = _least(self.standing, other.standing), _least(self.silence, other.silence)


def followed_parts(rule: Rule) -> list[Part]:
    return parts_of(rule.condition)[:_MOST_PARTS]


def expiry_part(rule: Rule) -> int | None:
    """Returns the number of the part that is the `expired` of the rule's index, if it has one."""
    if not isinstance(index := rule.stream.standing, Index) or (index.ttl is None and index.ttl_column is None):
        return None
    expired = index.columns[-1].value.fingerprint
    return next((n for n, part in enumerate(followed_parts(rule)) if bare(part.test).fingerprint == expired), None)


def find_approaches(history: History, trial: Trial, rules: Sequence[Rule]) -> list[Approach]:
    """Returns an approach for each rule. All keys are replayed."""
    finder = _Finder(trial.plan, rules, history.period, history.extent.last)
    for _ in history.replay([replace(trial, plan=finder.plan, taps=(), probe=finder)], QuietSummary()):
        pass
    return finder.findings()


class _Finder:
    """This probe has a follower for each rule."""

    def __init__(self, plan: Plan, rules: Sequence[Rule], period: Period, last: int) -> None:
        self._followers, self._last = {rule: _Follower(plan, rule, period) for rule in rules}, last
        self._silences = {rule: Silences(plan, rule, period) for rule in rules if expiry_part(rule) is not None}
        watchers: list[_Follower | Silences] = [*self._followers.values(), *self._silences.values()]
        self._watchers = {watcher.watch: watcher for watcher in watchers}
        self._watches = Watches(list(self._watchers))
        self.plan = self._watches.added_to(plan)

    def attach(self, engine: Engine) -> None:
        self._watches.attach(engine, lambda watch, state: self._watchers[watch].witness(state))

    def findings(self) -> list[Approach]:
        for rule, silences in self._silences.items():
            self._followers[rule].approach.absorb(Approach(silence=silences.finish(self._last)))
        return [follower.finish(self._last) for follower in self._followers.values()]

    def absorb(self, findings: Any) -> None:
        for own, found in zip(self.findings(), findings, strict=True):
            own.absorb(found)


class _Follower:
    """A follower fills one approach. Most records tell it nothing new, and cost only a call of `_is_news`."""

    def __init__(self, plan: Plan, rule: Rule, period: Period) -> None:
        self.approach, self._period, self._parts = Approach(), period, followed_parts(rule)
        self._least_gap = math.inf
        self._holding: dict[KeyValues, tuple[RuleState, int, int]] = {}
        """A record of an index or a live group holds until the next. This has the slot and index of those that do."""
        brief = rule.condition, gap_of(rule.condition), _truths(self._parts)
        values = [value for part in self._parts for value in (part.test, part.gap(is_relative=True), *part.sides)]
        is_news = FunctionCall(Type.BOOLEAN, brief, "is news", self._is_news, takes_null=True)
        self.watch = Watch(plan.masker, rule, rule.stream, (), [*brief, *values], ahead=True, test=is_news)

    def finish(self, last: int) -> Approach:
        """Returns the approach, in which what still holds has held until the `last` time."""
        for key, (state, slot, index) in self._holding.items():
            if (since := state.since_of(slot)) is not None and since <= last and not state.is_open(slot):
                self.approach.longest = _least(self.approach.longest, Sighting(since - last, last, key, index))
        return self.approach

    def _is_news(self, met: bool | None, gap: float | None, truths: int) -> bool:
        return bool(met or gap is None or gap < self._least_gap or truths & ~self.approach.truths or self._holding)

    def witness(self, state: RuleState) -> Witness:
        approach, rule, width = self.approach, state.rule, len(state.rule.stream.keys)

        def witness(slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            key, (met, gap, truths) = values[:width], values[width : width + 3]
            has_held = self._holding.pop(key, None) or met
            if met and rule.hold and rule.stream.standing:
                self._holding[key] = state, slot, index
            if time not in self._period:
                return
            approach.truths |= truths
            if state.is_open(slot):
                approach.standing = approach.standing or Sighting(0, time, key, index)
            elif has_held:  # The rule has not seen this record yet, so this is what its FOR has counted so far.
                since = state.since_of(slot)
                held = 0 if since is None else max(0, time - since)
                approach.longest = _least(approach.longest, Sighting(-held, time, key, index))
            if not met and gap is not None and gap < self._least_gap:
                rest, self._least_gap = iter(values[width + 3 :]), gap
                parts = [tuple(next(rest) for _ in range(2 + len(part.sides))) for part in self._parts]
                approach.nearest = Sighting(gap, time, key, index, parts)

        return witness


def _truths(parts: Sequence[Part]) -> Expression:
    """Returns an expression for one record's `Approach.truths`."""
    total: Expression = constant(0, Type.BIGINT)
    for n, part in enumerate(parts):
        true, false, null = (constant(bits << 2 * n, Type.BIGINT) for bits in (_WAS_TRUE, _WAS_FALSE, 0))
        fails = Operation(Type.BOOLEAN, (part.test,), Op.NOT)
        total = Operation(
            Type.BIGINT, (total, Operation(Type.BIGINT, (part.test, true, fails, false, null), Op.CASE)), Op.ADD
        )
    return total


_Found = TypeVar("_Found", Sighting, Silence)


def _least(*found: _Found | None) -> _Found | None:
    return min(filter(None, found), default=None)
