"""A trace follows a rule's judgements of one key through a replay, and keeps the one that is to be explained."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from tocsin.backtest.explain.attempts import Progress
from tocsin.backtest.explain.join_sides import Sides
from tocsin.backtest.explain.question import Question
from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.probes import Watch, Watches, Witness, computed_with
from tocsin.columns import Key
from tocsin.engine.engine import Engine
from tocsin.engine.joins.waiting import Waiting
from tocsin.engine.rules.episodes import Last
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.rules.quiet import Occasion, Recompute
from tocsin.engine.rules.recomputing import compile_again
from tocsin.engine.task import Task
from tocsin.language.model.expressions import Expression, VariableValue, Window
from tocsin.language.model.joins import Join
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.rules import Rule
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.streams import Select
from tocsin.language.wording import Wording, as_json
from tocsin.plugin import TIME_MIN, Type

Cause = Occasion | Literal["record", "out of order"]


class RuleSnapshot(NamedTuple):
    """This is a snapshot of a rule's state for one key."""

    since: int | None = None
    opened: int | None = None
    ending: int | None = None
    last: Last | None = None
    run: int | None = None


class Record(NamedTuple):
    """This is a record that a watch has seen."""

    time: int
    number: int
    row: tuple[Any, ...]
    values: tuple[Any, ...]
    """These are the values of the watch's expressions."""
    version: int


class Break(NamedTuple):
    """A break is what last stopped a FOR, or made it start again."""

    time: int
    occasion: Cause
    value: bool | None
    began: int


class Judgement(NamedTuple):
    """A judgement is one evaluation of the rule for the key, on a record or at a quiet moment."""

    time: int
    occasion: Cause
    version: int
    values: tuple[Any, ...] | None
    """The values are None at a quiet moment at which a WHERE keeps the record out."""
    before: RuleSnapshot
    after: RuleSnapshot
    now: int
    """A FOR has run up to this time."""
    suspended: bool = False
    """This says that the rule was only being warmed."""
    records: tuple[Record, ...] = ()
    """These are the last few records of the rule's stream by then."""
    broken: Break | None = None

    @property
    def acted(self) -> bool:
        """Tells whether the judgement made the rule fire or resolve."""
        return (self.before.opened, self.before.last) != (self.after.opened, self.after.last)


class Version:
    """A version is one form that the rule has had, with the watches that it needs."""

    def __init__(self, number: int, plan: Plan, rule: Rule, key: KeyValues) -> None:
        self.number, self.rule, self.key, self.words = number, rule, key, Wording(plan, rule.stream)
        reads = [*rule.expressions, *(read for select in computed_with(rule.stream) for read in select.reads)]
        state = [node for read in reads for node in read.walk() if isinstance(node, Window | VariableValue)]
        self.state = list({node.fingerprint: node for node in state}.values())
        self.ahead = Watch(plan.masker, rule, rule.stream, [key], (), ahead=True)
        shown = [*nodes(rule.condition), *nodes(rule.until), *self.state]
        self.own = Watch(plan.masker, rule, rule.stream, [key], shown)
        lineage = [each for each in rule.stream.lineage if len(each.keys) == len(key)]
        self.upstream = [Watch(plan.masker, rule, each, [key], ()) for each in lineage[1:] if each.is_named]
        self.sequences = [each for each in lineage if isinstance(each, EventSequence)]
        self.joins = [each.outlet for each in lineage if isinstance(each, Inlet) and isinstance(each.outlet, Join)]
        self.filters = {
            each: Watch(plan.masker, rule, each.parent, [key], nodes(each.where))
            for each in lineage
            if isinstance(each, Select) and each.where and (each.is_having or not isinstance(each.parent, Inlet))
        }
        self.watches = Watches([self.ahead, self.own, *self.upstream, *self.filters.values()])

    def label(self, watch: Watch) -> str:
        """Returns a name for the watch that is the same in other versions."""
        return next((f"WHERE {select.name}" for select, own in self.filters.items() if own is watch), watch.stream.name)


@dataclass
class Findings:
    """The findings are what a trace has kept. They can be pickled."""

    judgement: Judgement | None = None
    """This is the last judgement up to the time. Of several at one time, it is the last that made a difference."""
    rank: tuple[int, bool] = (TIME_MIN - 1, False)
    records: dict[str, tuple[Record, ...]] = field(default_factory=dict)
    """This has, by the label of each other watch, its last few records up to the time."""
    attempts: dict[str, Progress] = field(default_factory=dict)
    """This has, by the name of each sequence that the rule reads, what became of the key's attempts."""
    joins: dict[str, Sides] = field(default_factory=dict)
    """This has, by the name of each SELECT with a JOIN that the rule reads, the key's records on both sides."""
    first: int | None = None
    """This is the time of the first record that the rule judged for the key."""


@dataclass
class _KeyHistory:
    """This is remembered of the key in one partition, from one judgement to the next."""

    records: dict[str, deque[Record]] = field(default_factory=dict)
    snapshot: RuleSnapshot = field(default_factory=RuleSnapshot)
    newest: int = TIME_MIN
    broken: Break | None = None


class Trace:
    """A trace is a backtest's `Probe`, and an exact replay's `Inspector`, where it lasts through changes of plan."""

    def __init__(self, question: Question) -> None:
        self.question, self.found = question, Findings()
        self.versions: dict[Rule, Version] = {}
        self.was_absent = False
        """This says that the replay has run a plan without the rule."""
        self._histories: dict[int, _KeyHistory] = {}

    def register(self, plan: Plan) -> Version | None:
        """Returns the plan's version of the rule, if it has one, and adds it to `versions` if it is new."""
        for rule in (rule for rule in plan.rules if self.question.is_about(rule.name, rule.stream.name)):
            if (key := self.question.key_for(rule)) is not None:
                if rule not in self.versions:
                    self.versions[rule] = Version(len(self.versions), plan, rule, key)
                return self.versions[rule]
        self.was_absent = True
        return None

    def watched(self, plan: Plan) -> Plan:
        """Returns the plan with the probes that its version of the rule needs."""
        version = self.register(plan)
        return version.watches.added_to(plan) if version else plan

    def version(self, number: int) -> Version:
        return list(self.versions.values())[number]

    def attach(self, engine: Engine) -> None:
        history = self._histories.setdefault(engine.partition, _KeyHistory())
        for task in engine.tasks:
            for version in filter(None, map(self.versions.get, task.stage.rules)):
                version.watches.attach(engine, partial(self._witness, version, history, task))
                for sequence in version.sequences:
                    self._follow_attempts(version, sequence, task)
                for waiting in (each for other in engine.tasks for each in other.state.joins):
                    if waiting.join.name in (join.name for join in version.joins):
                        self._follow_join(version, waiting)
                if quiet := task.state.quiet.get(version.rule):
                    quiet.witness = self._quiet_witness(version, history, task, quiet.state)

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
        by_time = sorted([*ours.attempts.items(), *findings.attempts.items()], key=lambda pair: pair[1].time)
        joins = sorted([*ours.joins.items(), *findings.joins.items()], key=lambda pair: pair[1].time)
        self.found = replace(best, records=records, attempts=dict(by_time), joins=dict(joins), first=first)

    def _follow_join(self, version: Version, waiting: Waiting) -> None:
        join, masker = waiting.join, version.own.masker
        if (known := self.found.joins.get(join.owner)) is None or known.meaning != join.meaning:
            self.found.joins[join.owner] = Sides.of(join, self.question.count)

        def witness(side: int, key: Key, time: int, fields: Callable[[], dict[str, Any]]) -> None:
            values = masker.key_values(join, key if isinstance(key, tuple) else [key])
            if time <= self.question.at and tuple(values) == version.key:
                self.found.joins[join.owner].note(side, time, fields())

        waiting.watch(witness)

    def _follow_attempts(self, version: Version, sequence: EventSequence, task: Task) -> None:
        state, fresh = task.state.rules[version.rule], Progress.of(sequence, self.question.count)
        known = self.found.attempts.get(sequence.name)
        if known is None or (known.steps, known.within) != (fresh.steps, fresh.within):
            self.found.attempts[sequence.name] = fresh

        def witness_for(slot: int, time: int) -> Any:
            is_asked = time <= self.question.at and state.key_of(slot) == version.key
            return partial(self.found.attempts[sequence.name].note, time) if is_asked else None

        task.state.sequences[sequence].watch(witness_for)

    def _witness(self, version: Version, history: _KeyHistory, task: Task, watch: Watch, state: RuleState) -> Witness:
        label, rule = version.label(watch), version.rule
        recent = history.records.setdefault(label, deque(maxlen=self.question.count))

        def witness(slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            if watch is version.ahead:
                history.snapshot = _snapshot(state, slot)
                return
            recent.append(Record(time, index, row, values[len(watch.stream.keys) :], version.number))
            if watch is not version.own:
                if _time_of_last(self.found.records.get(label, ())) <= time <= self.question.at:
                    self.found.records[label] = tuple(recent)
                return
            if index == 0:  # The key is new, or was forgotten.
                history.newest, history.broken = TIME_MIN, None
            self.found.first = time if self.found.first is None else self.found.first
            sampled = not (rule.stream.standing or task.stage.tick)
            occasion: Cause = "out of order" if sampled and time < history.newest else "record"
            history.newest = max(history.newest, time)
            now = time if sampled else state.time_of(slot)
            after, suspended = _snapshot(state, slot), rule.id in task.stage.suspended
            before = history.snapshot
            judged = Judgement(time, occasion, version.number, recent[-1].values, before, after, now, suspended)
            self._note(version, history, judged)

        return witness

    def _quiet_witness(self, version: Version, history: _KeyHistory, task: Task, state: RuleState) -> Any:
        """Returns the context manager that the engine enters around each judgement at a quiet moment."""
        again = cache(partial(compile_again, version.watches.probes[version.own], task.state))

        @contextmanager
        def witness(slot: int, moment: int, occasion: Occasion, recompute: Recompute) -> Iterator[None]:
            if state.key_of(slot) != version.key:
                yield
                return
            found, before = recompute(again()), _snapshot(state, slot)
            values = found.values()[len(version.key) :] if found.row is not None else None
            yield
            after = _snapshot(state, slot)
            self._note(version, history, Judgement(moment, occasion, version.number, values, before, after, moment))

        return witness

    def _note(self, version: Version, history: _KeyHistory, judgement: Judgement) -> None:
        """Takes in a judgement, and keeps it if it is the best answer so far."""
        time, occasion, _, values, before, after, *_ = judgement
        history.snapshot = after
        if before.since is not None and after.since != before.since and before.opened is None:
            history.broken = Break(time, occasion, values[0] if values else None, before.since)
        elif after.opened is not None:
            history.broken = None
        records = tuple(history.records.get(version.label(version.own), ()))
        # A record out of order that restarts a FOR changes how things stand as of the newest one.
        restarts = occasion == "out of order" and (before.since, before.ending) != (after.since, after.ending)
        rank = history.newest if restarts and history.newest <= self.question.at else time, judgement.acted
        if time <= self.question.at and rank >= self.found.rank:
            self.found.judgement, self.found.rank = judgement._replace(records=records, broken=history.broken), rank


def nodes(condition: Expression | None) -> list[Expression]:
    """Returns the condition and all that it is computed from, except for the inputs of windows and aliases."""
    if condition is None or condition.length:
        return []
    inner = () if isinstance(condition, Window) or condition.alias else condition.operands
    return [condition, *(node for operand in inner for node in nodes(operand))]


def values_of(watch: Watch, values: Sequence[Any]) -> dict[Expression, Any]:
    """Returns the watch's values as JSON. A test's truth is never masked, since that is what is being explained."""
    real = {node: as_json(value, node.type) for node, value in zip(watch.expressions, values, strict=True)}
    masked = (node for node in real if node.masked and node.type is not Type.BOOLEAN)
    return real | {node: watch.masker.pseudonym(real[node]) for node in masked}


def _snapshot(state: RuleState, slot: int) -> RuleSnapshot:
    opened = state.episodes[slot].opening.time if state.is_open(slot) else None
    ending = state.ending[slot] if state.rule.until_hold else None
    run = state.run[slot] if state.rule.episodic else None
    return RuleSnapshot(state.since_of(slot), opened, ending, state.last[slot], run)


def _time_of_last(records: Sequence[Record]) -> int:
    return records[-1].time if records else TIME_MIN - 1
