"""These classes are the variables and rules of a checked plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.language.errors import Place
from tocsin.language.model.expressions import Expression
from tocsin.language.model.streams import Stream
from tocsin.plugin import Action, Call, Needs, Parameter, Type


@dataclass(frozen=True)
class Variable:
    """A variable is a VAR. Each key has a value of its own."""

    name: str
    type: Type
    initial: Any

    @property
    def column_name(self) -> str:
        """Returns the name of the state column that holds the variable."""
        return f"variable:{self.name}:{self.type.widest.name}"


@dataclass(frozen=True, eq=False)
class Step:
    """A step is one action of one rule."""

    name: str
    """This is the action's name, and which use of that action in the rule this is."""
    action: Action
    call: Call
    needs: Needs
    expressions: Mapping[str, Expression]
    variables: tuple[str, ...]
    """The action may write these variables."""
    dumped: Stream | None
    """This is the stream of `needs.history`."""
    place: Place
    shown: Sequence[str]
    """The action gets these expressions as a firing would show them: as JSON, and as pseudonyms if they are masked."""
    level: Parameter | None
    """This is the parameter with `levels`, if it was given an expression."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule is a checked RULE statement, of the plan or stored."""

    name: str
    stream: Stream
    condition: Expression
    hold: int
    """This is the duration after FOR, or 0."""
    until: Expression | None
    throttle: int
    episodic: bool
    steps: tuple[Step, ...]
    generation: int = 0
    installed: int | None = None
    """A stored rule was installed at this version. One that is installed again has none of the old one's state."""
    version: int | None = None
    until_hold: int = 0
    """This is the duration of the FOR after UNTIL, or 0."""
    renamed_from: str | None = None
    shadow: bool = False
    """A shadow rule fires and ends as it would otherwise, and its actions have no effect."""

    @property
    def id(self) -> str:
        """Returns the rule's id among the rules and output topics that can be suspended."""
        return f"rule {self.name} on {self.stream.name}"

    @property
    def leaves_firing(self) -> bool:
        return any(step.action.leaves_firing for step in self.steps)

    @property
    def is_listed(self) -> bool:
        """Returns whether its firings are recorded. A shadow rule's are, whatever its actions."""
        return self.leaves_firing or (self.shadow and bool(self.steps))

    @property
    def is_probe(self) -> bool:
        """Returns whether a backtest has added the rule to look at records. No plan could use such a rule's name."""
        return self.name.startswith('"')

    @property
    def alerts(self) -> bool:
        return any(step.action.alerts for step in self.steps)

    @property
    def may_rise(self) -> bool:
        return self.episodic and any(step.level for step in self.steps)

    @property
    def has_timer(self) -> bool:
        return bool(self.stream.standing and (self.hold or self.throttle))

    @property
    def written_variables(self) -> list[str]:
        return [name for step in self.steps for name in step.variables]

    @property
    def expressions(self) -> list[Expression]:
        arguments = [expression for step in self.steps for expression in step.expressions.values()]
        return [self.condition, *([self.until] if self.until else []), *arguments]
