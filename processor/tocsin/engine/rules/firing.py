"""This module holds a rule's state, and carries out its firings and resolutions."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import msgspec

from tocsin.engine.operators.variables import VariableColumn
from tocsin.engine.outputs import Outputs
from tocsin.engine.program.values import TRUTH, Register
from tocsin.engine.rules.arguments import by_step
from tocsin.engine.rules.captures import Captures, Moment
from tocsin.engine.rules.contexts import ActionContext, as_json, as_text
from tocsin.engine.rules.episodes import Episode, Last, end_episode, fired_at, firing_id, next_ordinal
from tocsin.engine.rules.rises import raise_episode, risen_steps
from tocsin.engine.state.columns import MarkedColumn, SparseColumn
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.language.conditions import condition_of
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule, Step
from tocsin.plugin import TIME_MIN, Firing, Status, check_value

EPISODE_COLUMN = "episode:"
LAST_COLUMN = "last:"


@dataclass(frozen=True)
class Shared:
    """What the rules of one stage share."""

    plan: Plan
    table: KeyTable
    captures: Captures
    variables: Mapping[str, VariableColumn]
    outputs: Outputs
    salt: list[int]
    """This goes into ids, where the key alone doesn't tell partitions apart."""
    writers: dict[str, int] | None
    """Where an instant may run its rules more than once: the last rule in the plan to have set each variable."""


class VerdictRecorder(Protocol):
    """A backfill's recorder, which is told of a rule's firings as they happen. `fields` come from the record."""

    def fired(self, rule: Rule, slot: int, fields: dict[str, Any], values: tuple[Any, ...], moment: Moment) -> None: ...

    def ended(self, rule: Rule, slot: int, fields: dict[str, Any], latest: int) -> None: ...


def life_of(rule: Rule, name: str | None = None) -> str:
    """Returns the part that the names of all of a rule's state columns share."""
    return msgspec.json.encode([rule.stream.name, name or rule.name, *filter(None, [rule.installed])]).decode()


def arguments_of(rule: Rule) -> list[str]:
    """Returns the fingerprints of the expressions that the rule's actions are given, in their order."""
    return [expression.fingerprint for step in rule.steps for expression in step.expressions.values()]


class RuleState:
    """One rule's state columns in one task. `fire` and `end` run its actions for the key in a slot."""

    def __init__(self, rule: Rule, order: int, shared: Shared, latest: WholeColumn, sees_early: bool) -> None:
        """`sees_early` says that idle time may show the rule a window ahead of its flush."""
        self.rule = rule
        self.latest = latest
        self.order = order
        self.shared = shared
        self.is_watched = Register.of(TRUTH, False)
        """Whether its firings have to be made in Python, even if it only sets variables."""
        self.witness: Callable[[int, int, int, tuple[Any, ...], tuple[Any, ...]], None] | None = None
        """A backtest may set this to be shown each record that would fire. Nothing else happens then."""
        self.recorder: VerdictRecorder | None = None
        self._listed = rule.is_listed
        self._conditions: dict[Step, str] = {}
        alerting = [step.action.alerts for step in rule.steps for _ in step.expressions]
        self._kept = [(n, name) for n, name in enumerate(arguments_of(rule)) if alerting[n]]
        """An episode keeps the values of these expressions."""
        self._status: Status = "firing" if rule.episodic else "fired"
        self.life = name = life_of(rule)
        self.name = f"{name}{rule.generation or ''}"
        """The part of a name for the state that starts over when the rule's condition changes."""
        self.episode_column = EPISODE_COLUMN + name if rule.episodic else None
        last = SparseColumn(LAST_COLUMN + name, type=Last)
        since = MarkedColumn(f"since:{self.name}", pins_key=True)
        ending = SparseColumn(f"ending:{self.name}", pins_key=True)
        run = SparseColumn(f"run:{self.name}")
        early = SparseColumn(f"early:{name}", pins_key=True)
        episodes = MarkedColumn(EPISODE_COLUMN + name, pins_key=True, type=Episode)
        steps = {step.name: SparseColumn(f"action:{name}:{step.name}", pins_key=True) for step in rule.steps}
        self.last, self.since, self.episodes = last.values, since.values, episodes.values
        self.ending = ending.values
        """Since when UNTIL has held, where it has a FOR."""
        self.run = run.values
        """The index of the last in an unbroken run of true records out of order, whose first opened an episode."""
        self.early = early.values
        """For a rule with no episodes: the windows that it has fired for ahead of their flush."""
        self._keeps_early = sees_early and not rule.episodic
        self.step_states = {step: column.values for step, column in steps.items()}
        self.state_columns = [
            last,
            *steps.values(),
            *([since] if rule.hold else []),
            *([ending] if rule.until_hold else []),
            *([early] if self._keeps_early else []),
            *([episodes, run] if rule.episodic else []),
        ]
        self.firing_columns = [each.name for each in (last, episodes, *steps.values()) if each in self.state_columns]
        """The names of the state columns that only its firings change."""
        for column in self.state_columns:
            shared.table.add_column(column)
        self.since_column, self.episodes_column = since, episodes

    def __setattr__(self, name: str, value: Any) -> None:
        """Tells the kernels to leave all firings to Python, once a witness or a recorder is set."""
        super().__setattr__(name, value)
        if name in ("witness", "recorder") and value is not None:
            self.is_watched.word = True

    def time_of(self, slot: int) -> int:
        """Returns the key's latest time as this rule sees it. Its timers move that on for this rule alone."""
        last = self.last[slot]
        return int(max(self.latest[slot], last[1]) if last else self.latest[slot])

    def is_open(self, slot: int) -> bool:
        return self.rule.episodic and self.episodes[slot] is not None

    def since_of(self, slot: int) -> int | None:
        return self.since[slot] if self.rule.hold else None

    def throttled_until(self, slot: int) -> int:
        fired = fired_at(self.last[slot], self.rule.shadow) if self.rule.throttle else TIME_MIN
        return TIME_MIN if fired == TIME_MIN else int(fired + self.rule.throttle)

    def is_due(self, slot: int, now: int) -> bool:
        """Returns whether THROTTLE lets the rule fire. It serves the rules that need no `Judge`."""
        return bool(now >= self.throttled_until(slot))

    def fired_early(self, slot: int, start: int) -> bool:
        return self._keeps_early and start in (self.early[slot] or ())

    def note_flush(self, slot: int, start: int) -> None:
        """Forgets the early firings for windows up to this one."""
        if self._keeps_early and self.early[slot]:
            self.early[slot] = [early for early in self.early[slot] if early > start] or None

    def fire(
        self, slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...], present: int
    ) -> None:
        if self.witness:
            self.witness(slot, time, index, row, values)
        elif not (self.rule.is_probe or self.fired_early(slot, time)):  # A new probe may have no witness yet.
            self.fire_for(slot, time, index, partial(self.contents, row), values, present)

    def fire_for(
        self,
        slot: int,
        time: int,
        index: int,
        contents: Callable[[], dict[str, Any]],
        values: tuple[Any, ...],
        present: int,
        at: int = TIME_MIN,
        ahead: int = 0,
        behind: Mapping[str, int] | None = None,
        skipped: Container[str] = (),
    ) -> None:
        """Runs the actions, and opens an episode if the rule has those.

        `at` is the moment of a firing with no record. For `ahead` and `behind`, see `Moment`. `skipped` names steps to
        leave out. A shadow rule runs only those that alert, for the sake of their messages, rises and ends.
        """
        latest = max(self.time_of(slot), at)
        ordinal = next_ordinal(self.last[slot], latest)
        for_real = (fired_at(self.last[slot], counts_shadows=False),) if self.rule.shadow else ()
        self.last[slot] = (latest, latest, ordinal, *for_real)
        make_firing = partial(self._firing, slot, time, index, contents, latest, ordinal)
        # The rule's time may be far ahead of a feed that had stalled, and a dump needs the records around this one.
        moment = Moment(max(self.latest[slot], at), present, ahead, behind)
        context = _FiringContext(self, slot, make_firing, moment)
        if self.recorder:
            self.recorder.fired(self.rule, slot, {"time": time, "index": index, **contents()}, values, moment)
        levels = {}
        for step, given in by_step(self.rule, values, self.shared.plan.masker):
            if step.name in skipped or (self.rule.shadow and not step.action.alerts):
                continue
            remembered = len(context.memos)
            context.fire(step, given)
            if step.level and context.memos[remembered:]:
                levels[step.name] = remembered, step.level.levels.index(given[step.level.name])
        if self.rule.episodic:
            self.episodes[slot] = Episode(context.firing, self._origin(slot), context.memos, levels, self._keep(values))
        context.publish(self._listed)

    def rises(self, slot: int, values: tuple[Any, ...]) -> bool:
        """Returns whether these values of the actions' expressions raise the level of the key's open episode."""
        return bool(risen_steps(self.rule, self.episodes[slot], values))

    def rise(self, slot: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
        self.rise_for(slot, time, index, self.contents(row), values)

    def rise_for(
        self, slot: int, time: int, index: int, contents: dict[str, Any], values: tuple[Any, ...], at: int = TIME_MIN
    ) -> None:
        """Updates the key's open episode, if its level has risen. `at` is as in `fire_for`."""
        episode, fields = self.episodes[slot], {"time": time, "index": index, **contents}
        if risen := risen_steps(self.rule, episode, values):
            if self.recorder:
                now = max(self.latest[slot], at)
                self.recorder.fired(self.rule, slot, fields, values, Moment(now, now, 0, None))
            latest, last = max(self.time_of(slot), at), self.last[slot]
            self.last[slot] = last = (last[0], latest, next_ordinal(last, latest), *last[3:])
            episode = msgspec.structs.replace(episode, values=self._keep(values))
            self.episodes[slot] = raise_episode(episode, risen, last, self.shared.outputs, fields)

    def resolve(self, slot: int, time: int, index: int, row: tuple[Any, ...], reason: str) -> None:
        self.end(slot, time=time, index=index, reason=reason or None, **self.contents(row))

    def end(self, slot: int, at: int = TIME_MIN, **changes: Any) -> None:
        """Ends the key's episode, if any. `changes` are the fields that differ from its start. `at` is as in
        `fire_for`.
        """
        catalog, outputs = self.shared.plan.catalog, self.shared.outputs
        if self.rule.episodic and (episode := self.episodes[slot]):
            self.episodes[slot] = None
            if self.rule.until_hold:
                self.ending[slot] = None
            latest = max(self.latest[slot], at)
            if self.recorder:
                self.recorder.ended(self.rule, slot, changes, latest)
            self.last[slot] = end_episode(episode, self.last[slot], latest, catalog, outputs, **changes)

    def start_over(self, slot: int) -> None:
        if self.rule.hold:
            self.since[slot] = None

    def _firing(
        self, slot: int, time: int, index: int, contents: Callable[[], dict[str, Any]], latest: int, ordinal: int
    ) -> Firing:
        rule, stream, status = self.rule, self.rule.stream, self._status
        key = self.shared.plan.masker.key(stream, self.shared.table.keys[slot])
        id = firing_id(self._origin(slot), latest, ordinal, status)
        made = Firing(id, id, rule.name, stream.name, key, index, time, status, **contents(), rule_version=rule.version)
        if rule.shadow:
            made.mark_as_shadow()
        return made

    def condition_for(self, step: Step) -> str:
        """Returns the rule's condition as the step's captures have it."""
        if step not in self._conditions:
            condition = condition_of(self.shared.plan, self.rule, step.dumped or self.rule.stream)
            self._conditions[step] = msgspec.json.encode(condition).decode()
        return self._conditions[step]

    def _keep(self, values: tuple[Any, ...]) -> dict[str, Any]:
        return {name: values[n] for n, name in self._kept}

    def key_of(self, slot: int) -> tuple[Any, ...]:
        """Returns the values of a key's fields, with pseudonyms for those that are masked."""
        return tuple(self.shared.plan.masker.key_values(self.rule.stream, self.shared.table.values_of(slot)))

    def _origin(self, slot: int) -> list[Any]:
        """Returns what a key's firing ids are hashed from. A masked key has its pseudonym, or the hash would give it
        away.
        """
        rule = self.rule
        return [rule.stream.name, rule.name, rule.generation, list(self.key_of(slot)), *self.shared.salt]

    def contents(self, row: tuple[Any, ...]) -> dict[str, Any]:
        """Returns the fields that a firing takes from its record."""
        stream = self.rule.stream
        digits = {name: f"{row[place]:f}" for place, name in stream.decimals if row[place] is not None}
        return {"record": self.shared.plan.masker.record(stream, row), "digits": digits}


class _FiringContext(ActionContext):
    """The context of a rule's own firing. It holds memos and state as JSON, so an action can't tell a restore."""

    step: Step
    values: Mapping[str, Any]
    _state: bytes | None

    def __init__(self, rule: RuleState, slot: int, make_firing: partial[Firing], moment: Moment) -> None:
        super().__init__(rule.shared.outputs, make_firing)
        self._rule = rule
        self._slot = slot
        self._moment = moment
        self.memos: list[tuple[str, bytes]] = []

    def fire(self, step: Step, values: Mapping[str, Any]) -> None:
        states = self._rule.step_states[step.name]
        self.step, self.values, self._state = step, values, states[self._slot]
        if self.run(step.action, step.action.fire, step.call, target=step.needs.target):
            states[self._slot] = self._state

    @property
    def state(self) -> Any:
        return msgspec.json.decode(self._state or b"null")

    @state.setter
    def state(self, value: Any) -> None:
        self._state = None if value is None else as_json(value)

    @property
    def _is_shadow(self) -> bool:
        return self._rule.rule.shadow  # The firing is made only on demand.

    def set_variable(self, name: str, value: Any) -> None:
        if name not in self.step.variables:
            raise ValueError(f"?{name} is not one of the action's arguments")
        self._ask(partial(self._write, name, check_value(value, self._rule.shared.plan.variables[name].type)))

    def _write(self, name: str, value: Any) -> None:
        shared = self._rule.shared
        if shared.writers is not None:
            if shared.writers.get(name, 0) > self._rule.order:
                return
            shared.writers[name] = self._rule.order
        shared.variables[name][self._slot] = value

    def remember(self, memo: Any) -> None:
        self._asked.append(partial(self.memos.append, (self._action, as_json(memo))))

    def capture(self, name: str, memo: Any = None) -> None:
        if (span := self.step.needs.history) is None:
            raise ValueError("prepare() asked for no history")
        wanted = self._slot, self._action, as_text(name), as_json(memo), span, self.firing, self._moment
        self._ask(partial(self._rule.shared.captures.start, *wanted, self._rule.condition_for(self.step)))

    def cancel_capture(self, name: str) -> None:
        self._asked.append(partial(self._rule.shared.captures.cancel, self._slot, self._action, name))
