"""What happens when a rule fires or resolves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from tocsin.compiler.runtime import Column, Key
from tocsin.engine.captures import Captures
from tocsin.engine.cells import Cell
from tocsin.engine.contexts import ActionContext
from tocsin.engine.episodes import Episode, Last, end_episode, firing_id, next_ordinal
from tocsin.engine.keys import KeyTable
from tocsin.engine.outputs import Outputs
from tocsin.language.plan import Plan
from tocsin.language.rules import Rule, Step
from tocsin.plugin import Firing, Status, check_value, to_json

EPISODE_CELL = "episode:"
LAST_CELL = "last:"


@dataclass(frozen=True)
class Shared:
    """What the rules of one flow share."""

    plan: Plan
    table: KeyTable
    captures: Captures
    variables: Mapping[str, Column]
    outputs: Outputs
    salt: list[int]
    """Goes into ids, where the key alone doesn't tell partitions apart."""
    writers: dict[str, int] | None
    """Where a slot may run its rules more than once: the last rule in the plan to have set each variable."""
    open_episodes: dict[Key, int]
    """For the keys that have any."""


class RuleState:
    def __init__(self, rule: Rule, order: int, shared: Shared, latest: Column) -> None:
        self.rule = rule
        self.latest = latest
        self.order = order
        self.shared = shared
        self.witness: Callable[[int, int, int, tuple[Any, ...], tuple[Any, ...]], None] | None = None
        """For a backtest that looks inside: it is shown each record that would fire, and nothing else happens."""
        self._listed = rule.leaves_firing
        self._status: Status = "firing" if rule.episodic else "fired"
        life = [rule.stream.name, rule.name, *([rule.installed] if rule.installed else [])]
        name = msgspec.json.encode(life).decode()
        self.name = f"{name}{rule.generation or ''}"
        """Of the state that goes with its condition."""
        self.episode_cell = EPISODE_CELL + name if rule.episodic else None
        last = Cell(LAST_CELL + name, type=Last)
        since = Cell(f"since:{self.name}", precious=True)
        episodes = Cell(EPISODE_CELL + name, precious=True, type=Episode)
        steps = {step.name: Cell(f"action:{name}:{step.name}", precious=True) for step in rule.steps}
        self.last, self.since, self.episodes = last.values, since.values, episodes.values
        self.step_states = {step: cell.values for step, cell in steps.items()}
        self.cells = [
            last,
            *steps.values(),
            *([since] if rule.hold else []),
            *([episodes] if rule.episodic else []),
        ]
        for cell in self.cells:
            shared.table.add_cell(cell)

    def fire(
        self, number: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...], clock: int
    ) -> None:
        if self.witness:
            self.witness(number, time, index, row, values)
        else:
            self.fire_for(number, time, index, partial(self.contents, row), values, clock)

    def fire_for(
        self,
        number: int,
        time: int,
        index: int,
        contents: Callable[[], dict[str, Any]],
        values: tuple[Any, ...],
        clock: int,
    ) -> None:
        latest = self.latest[number]
        ordinal = next_ordinal(self.last[number], latest)
        self.last[number] = (latest, latest, ordinal)
        context = _FiringContext(self, number, clock, partial(self._firing, number, time, index, contents, ordinal))
        remaining = iter(values)
        for step in self.rule.steps:
            context.step = step
            context.values = dict(zip(step.expressions, remaining, strict=False))
            context.run(step.action, step.action.fire, step.call)
        if self.rule.episodic:
            self.episodes[number] = Episode(context.firing, self._origin(number), context.memos)
            key = self.shared.table.keys[number]
            self.shared.open_episodes[key] = self.shared.open_episodes.get(key, 0) + 1
        context.publish(self._listed)

    def resolve(self, number: int, time: int, index: int, row: tuple[Any, ...]) -> None:
        self.end(number, time=time, index=index, **self.contents(row))

    def end(self, number: int, **changes: Any) -> None:
        shared = self.shared
        if self.rule.episodic and (episode := self.episodes[number]):
            self.episodes[number] = None
            if left := shared.open_episodes.pop(key := shared.table.keys[number]) - 1:
                shared.open_episodes[key] = left
            latest = self.latest[number]
            self.last[number] = end_episode(
                episode, self.last[number], latest, shared.plan.catalog, shared.outputs, **changes
            )

    def start_over(self, number: int) -> None:
        if self.rule.hold:
            self.since[number] = None

    def _firing(
        self, number: int, time: int, index: int, contents: Callable[[], dict[str, Any]], ordinal: int
    ) -> Firing:
        rule, table = self.rule, self.shared.table
        key = rule.stream.key_object(table.keys[number])
        id = firing_id(self._origin(number), self.latest[number], ordinal, self._status)
        return Firing(
            id,
            id,
            rule.name,
            rule.stream.name,
            key,
            index,
            time,
            self._status,
            **contents(),
            rule_version=rule.version,
        )

    def _origin(self, number: int) -> list[Any]:
        rule = self.rule
        return [
            rule.stream.name,
            rule.name,
            rule.generation,
            self.shared.table.values_of(number),
            *self.shared.salt,
        ]

    def contents(self, row: tuple[Any, ...]) -> dict[str, Any]:
        """What a firing holds of its record."""
        stream = self.rule.stream
        digits = {name: f"{row[place]:f}" for place, name in stream.decimals if row[place] is not None}
        return {"record": to_json(stream.fields, row), "digits": digits}


class _FiringContext(ActionContext):
    """Memos and state are held as JSON, so an action can't tell whether they have been restored."""

    step: Step
    values: Mapping[str, Any]

    def __init__(self, rule: RuleState, number: int, clock: int, make_firing: partial[Firing]) -> None:
        super().__init__(rule.shared.outputs, make_firing)
        self._rule = rule
        self._number = number
        self._clock = clock
        self.memos: list[tuple[str, bytes]] = []

    @property
    def state(self) -> Any:
        return msgspec.json.decode(self._rule.step_states[self.step.name][self._number] or b"null")

    @state.setter
    def state(self, value: Any) -> None:
        self._rule.step_states[self.step.name][self._number] = None if value is None else msgspec.json.encode(value)

    def set_variable(self, name: str, value: Any) -> None:
        shared = self._rule.shared
        if name not in self.step.variables:
            raise ValueError(f"?{name} is not one of the action's arguments")
        if shared.writers is not None:
            if shared.writers.get(name, 0) > self._rule.order:
                return
            shared.writers[name] = self._rule.order
        shared.variables[name][self._number] = check_value(value, shared.plan.variables[name].type)

    def remember(self, memo: Any) -> None:
        self.memos.append((self._action, msgspec.json.encode(memo)))

    def capture(self, name: str, memo: Any = None) -> None:
        if (span := self.step.needs.history) is None:
            raise ValueError("prepare() asked for no history")
        encoded = msgspec.json.encode(memo)
        captures, latest = self._rule.shared.captures, self._rule.latest[self._number]
        captures.start(self._number, self._action, name, encoded, span, self.firing, latest, self._clock)

    def cancel_capture(self, name: str) -> None:
        self._rule.shared.captures.cancel(self._number, self._action, name)
