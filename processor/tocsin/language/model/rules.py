"""The variables and rules of a checked plan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tocsin.language.model.expressions import Expression
from tocsin.language.model.streams import Stream
from tocsin.plugin import Action, Call, Needs, Type


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type
    initial: Any

    @property
    def column_name(self) -> str:
        return f"variable:{self.name}:{self.type.widest.name}"


@dataclass(frozen=True, eq=False)
class Step:
    """One action of one rule."""

    name: str
    """The action's name, and which use of that action in the rule this is."""
    action: Action
    call: Call
    needs: Needs
    expressions: Mapping[str, Expression]
    variables: tuple[str, ...]
    """Those that it may write."""


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    stream: Stream
    condition: Expression
    hold: int
    """FOR, or 0."""
    until: Expression | None
    throttle: int
    episodic: bool
    steps: tuple[Step, ...]
    generation: int = 0
    installed: int | None = None
    """For a stored rule, the version at which it was. One that is installed again has none of the old one's state."""
    version: int | None = None
    until_hold: int = 0
    """The FOR after UNTIL, or 0."""
    renamed_from: str | None = None

    @property
    def id(self) -> str:
        """What it goes by among the rules and output topics that can be suspended."""
        return f"rule {self.name} on {self.stream.name}"

    @property
    def leaves_firing(self) -> bool:
        return any(step.action.leaves_firing for step in self.steps)

    @property
    def is_probe(self) -> bool:
        """Whether a backtest has added it to look at records. Its name is one that no plan could use."""
        return self.name.startswith('"')

    @property
    def alerts(self) -> bool:
        return any(step.action.alerts for step in self.steps)

    @property
    def has_timer(self) -> bool:
        return bool(self.stream.standing and (self.hold or self.throttle))

    @property
    def expressions(self) -> list[Expression]:
        arguments = [expression for step in self.steps for expression in step.expressions.values()]
        return [self.condition, *([self.until] if self.until else []), *arguments]
