"""Follows a rule's judgements of one key through a replay, and keeps the one that is to be explained."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from tocsin.backtest.explain.question import Question
from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.probes import Watch, Watches, Witness, computed_with
from tocsin.backtest.wording import Wording, as_json
from tocsin.engine.engine import Engine
from tocsin.engine.rules.episodes import Last
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.rules.quiet import Occasion, Recompute
from tocsin.engine.rules.recomputing import Again, compile_again
from tocsin.engine.task import Task
from tocsin.language.model.expressions import Expression, VariableValue, Window
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Select
from tocsin.plugin import TIME_MIN, Type

Cause = Occasion | Literal["record", "out of order"]


class Stand(NamedTuple):
    """Where a rule stands for a key."""

    since: int | None = None
    opened: int | None = None
    ending: int | None = None
    last: Last | None = None
    run: int | None = None


class Record(NamedTuple):
    time: int
    number: int
    row: tuple[Any, ...]
    values: tuple[Any, ...]
    """Of its watch's expressions."""
    version: int


class Break(NamedTuple):
    """What last stopped a FOR, or made it start again."""

    time: int
    occasion: Cause
    value: bool | None
    began: int


class Judgement(NamedTuple):
    time: int
    occasion: Cause
    version: int
    values: tuple[Any, ...] | None
    """None at a quiet moment at which a WHERE keeps the record out."""
    before: Stand
    after: Stand
    now: int
    """The time up to which a FOR has run."""
    records: tuple[Record, ...]
    """The last few of the rule's stream by then."""
    broken: Break | None
    suspended: bool
    """Whether the rule was only being warmed."""

    @property
    def acted(self) -> bool:
        """Whether it made the rule fire or resolve."""
        return (self.before.opened, self.before.last) != (self.after.opened, self.after.last)


class Version:
    """One form that the rule has had, and what is watched for it."""

    def __init__(self, number: int, plan: Plan, rule: Rule, key: KeyValues) -> None:
        self.number, self.rule, self.key, self.words = number, rule, key, Wording(plan, rule.stream)
        reads = [*rule.expressions, *(read for select in computed_with(rule.stream) for read in select.reads)]
        state = [node for read in reads for node in read.walk() if isinstance(node, Window | VariableValue)]
        self.state = list({node.fingerprint: node for node in state}.values())
        self.ahead = Watch(plan.masker, rule, rule.stream, [key], (), ahead=True)
        self.own = Watch(
            plan.masker, rule, rule.stream, [key], [*nodes(rule.condition), *nodes(rule.until), *self.state]
        )
        lineage = [each for each in rule.stream.lineage if len(each.keys) == len(key)]
        self.upstream = [Watch(plan.masker, rule, each, [key], ()) for each in lineage[1:] if each.is_named]
        self.filters = {
            each: Watch(plan.masker, rule, each.parent, [key], nodes(each.where))
            for each in lineage
            if isinstance(each, Select) and each.where and not isinstance(each.parent, Inlet)
        }
        self.watches = Watches([self.ahead, self.own, *self.upstream, *self.filters.values()])

    def label(self, watch: Watch) -> str:
        """The same for the same watch of another version."""
        return next((f"WHERE {select.name}" for select, own in self.filters.items() if own is watch), watch.stream.name)


@dataclass
class Findings:
    judgement: Judgement | None = None
    """The last up to the time. Of several at one time, it is the last that made a difference."""
    rank: tuple[int, bool] = (TIME_MIN - 1, False)
    records: dict[str, tuple[Record, ...]] = field(default_factory=dict)
    """By the label of each other watch: its last record up to the time, and the few before it."""
    first: int | None = None
    """The time of the first record that the rule judged for the key."""


@dataclass
class _Course:
    """What is remembered of the key in one partition, from one judgement to the next."""

    records: dict[str, deque[Record]] = field(default_factory=dict)
    stand: Stand = field(default_factory=Stand)
    newest: int = TIME_MIN
    broken: Break | None = None


class Trace:
    """A probe for backtests. In an app's exact replay it goes on through plan edits and changes of stored rules."""

    def __init__(self, question: Question) -> None:
        self.question, self.found = question, Findings()
        self.versions: dict[Rule, Version] = {}
        self.was_absent = False
        """Whether it has seen a plan without the rule."""
        self._courses: dict[int, _Course] = {}

    def watched(self, plan: Plan) -> Plan:
        """The plan with the probes that its version of the rule needs."""
        for rule in (rule for rule in plan.rules if self.question.is_about(rule.name, rule.stream.name)):
            if (key := self.question.key_for(rule)) is not None:
                if rule not in self.versions:
                    self.versions[rule] = Version(len(self.versions), plan, rule, key)
                return self.versions[rule].watches.added_to(plan)
        self.was_absent = True
        return plan

    def version(self, number: int) -> Version:
        return list(self.versions.values())[number]

    def attach(self, engine: Engine) -> None:
        course = self._courses.setdefault(engine.partition, _Course())
        for task in engine.tasks:
            for version in filter(None, map(self.versions.get, task.stage.rules)):
                version.watches.attach(engine, partial(self._witness, version, course, task))
                if quiet := task.state.quiet.get(version.rule):
                    again = cache(partial(compile_again, version.watches.probes[version.own], task.state))
                    quiet.witness = partial(self._at_quiet_moment, version, course, quiet.state, again)

    def findings(self) -> Findings:
        return self.found

    def absorb(self, findings: Findings) -> None:
        ours = self.found
        best = max(findings, ours, key=lambda each: each.rank)
        records = {
            label: max(findings.records.get(label, ()), ours.records.get(label, ()), key=_time_of_last)
            for label in {*findings.records, *ours.records}
        }
        first = min((each.first for each in (findings, ours) if each.first is not None), default=None)
        self.found = replace(best, records=records, first=first)

    def _witness(self, version: Version, course: _Course, task: Task, watch: Watch, state: RuleState) -> Witness:
        label, rule = version.label(watch), version.rule
        recent = course.records.setdefault(label, deque(maxlen=self.question.count))

        def witness(number: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            if watch is version.ahead:
                course.stand = _stand(state, number)
                return
            recent.append(Record(time, index, row, values[len(watch.stream.keys) :], version.number))
            if watch is not version.own:
                if _time_of_last(self.found.records.get(label, ())) <= time <= self.question.at:
                    self.found.records[label] = tuple(recent)
                return
            if index == 0:  # The key is new, or was forgotten.
                course.newest, course.broken = TIME_MIN, None
            self.found.first = time if self.found.first is None else self.found.first
            sampled = not (rule.stream.standing or task.stage.tick)
            occasion: Cause = "out of order" if sampled and time < course.newest else "record"
            course.newest = max(course.newest, time)
            now = time if sampled else state.time_of(number)
            suspended = rule.id in task.stage.suspended
            self._note(version, course, time, occasion, recent[-1].values, _stand(state, number), now, suspended)

        return witness

    @contextmanager
    def _at_quiet_moment(
        self,
        version: Version,
        course: _Course,
        state: RuleState,
        again: Callable[[], Again],
        number: int,
        moment: int,
        occasion: Occasion,
        recompute: Recompute,
    ) -> Iterator[None]:
        if state.key_of(number) != version.key:
            yield
            return
        found, course.stand = recompute(again()), _stand(state, number)
        values = found.values()[len(version.key) :] if found.row is not None else None
        yield
        self._note(version, course, moment, occasion, values, _stand(state, number), moment, False)

    def _note(
        self,
        version: Version,
        course: _Course,
        time: int,
        occasion: Cause,
        values: tuple[Any, ...] | None,
        after: Stand,
        now: int,
        suspended: bool,
    ) -> None:
        before, course.stand = course.stand, after
        if before.since is not None and after.since != before.since and before.opened is None:
            course.broken = Break(time, occasion, values[0] if values else None, before.since)
        elif after.opened is not None:
            course.broken = None
        records = tuple(course.records.get(version.label(version.own), ()))
        judgement = Judgement(
            time, occasion, version.number, values, before, after, now, records, course.broken, suspended
        )
        # A record out of order that restarts a FOR changes how things stand as of the newest one.
        restarts = occasion == "out of order" and (before.since, before.ending) != (after.since, after.ending)
        rank = course.newest if restarts and course.newest <= self.question.at else time, judgement.acted
        if time <= self.question.at and rank >= self.found.rank:
            self.found.judgement, self.found.rank = judgement, rank


def nodes(condition: Expression | None) -> list[Expression]:
    """Each part, with what it is computed from. What a window takes in is no part."""
    if condition is None or condition.length:
        return []
    inner = () if isinstance(condition, Window) else condition.operands
    return [condition, *(node for operand in inner for node in nodes(operand))]


def values_of(watch: Watch, values: Sequence[Any]) -> dict[Expression, Any]:
    """As JSON. The truth of a test is never masked, since that is what is being explained."""
    real = {node: as_json(value, node.type) for node, value in zip(watch.expressions, values, strict=True)}
    masked = (node for node in real if node.masked and node.type is not Type.BOOLEAN)
    return real | {node: watch.masker.pseudonym(real[node]) for node in masked}


def _stand(state: RuleState, number: int) -> Stand:
    opened = state.episodes[number].opening.time if state.is_open(number) else None
    ending = state.ending[number] if state.rule.until_hold else None
    run = state.run[number] if state.rule.episodic else None
    return Stand(state.since_of(number), opened, ending, state.last[number], run)


def _time_of_last(records: Sequence[Record]) -> int:
    return records[-1].time if records else TIME_MIN - 1
