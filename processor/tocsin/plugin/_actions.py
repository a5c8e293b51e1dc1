"""Actions: what follows DO in a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Protocol

from tocsin.plugin._delivery import Destination, Services
from tocsin.plugin._firing import Capture, Firing
from tocsin.plugin._values import Field


class Kind(Enum):
    """What an argument may be. The value is how error messages call it."""

    TEXT = "text in single quotes"
    COUNT = "a whole number, zero or more"
    DURATION = "a duration, such as 30s"
    OFFSET = "a number of records or a duration"
    WORD = "a name"
    FIELD = "a field of the rule's stream"
    STREAM = "the rule's stream, or one that it is derived from"
    VARIABLE = "a variable"
    EXPRESSION = "a value, or an expression in parentheses"


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    kind: Kind
    repeats: bool = False
    """For an option that may be given many times. Its argument is then a list."""


@dataclass(frozen=True, slots=True)
class Offset:
    """A distance from the firing: in records, or in microseconds if `timed`."""

    amount: int
    timed: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """The records [start, end) of one of the key's streams."""

    stream: str
    start: Offset
    end: Offset


@dataclass(frozen=True, slots=True)
class Call:
    """One use of an action in a plan."""

    rule: str
    stream: str
    fields: Sequence[str]
    """The names of the stream's fields and key fields."""
    fields_of: Callable[[str], Sequence[Field]]
    """Those of the rule's stream, or of a STREAM argument."""
    arguments: Mapping[str, Any]
    """By parameter name. Options that weren't given are absent, and so are expressions."""
    rule_alerts: bool
    """Whether any action of the rule has the `alerts` trait."""
    each: bool = False
    """Whether the rule says EACH, and so has no episodes."""


@dataclass(frozen=True, slots=True)
class Needs:
    """What one use of an action asks of Tocsin."""

    history: Span | None = None
    """The records that `Context.capture` collects."""
    target: str | None = None
    """Where its effects go. Each target has its own queue, so that one never delays another."""
    claim: str | None = None
    """A name, such as a file's, that no other use in the plan may claim, in any letter case."""


class ArgumentError(ValueError):
    """Raised by `Action.prepare`. It is shown at the named argument, or else at the action."""

    def __init__(self, message: str, parameter: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter
        self.hint = hint


class Outbox(Protocol):
    """What an action may ask for. It happens once the commit has, and in order."""

    def emit(self, target: str, payload: Any) -> None:
        """Have the action's destination for `target` deliver the firing and a JSON payload."""

    def write_file(self, path: str, content: bytes | Capture) -> None:
        """Put a file in the app's dump store. A capture is written as an Avro container."""

    def remove_file(self, path: str) -> None: ...


class Context(Outbox, Protocol):
    """One firing, as one action sees it."""

    @property
    def firing(self) -> Firing: ...

    def annotate(self, name: str, text: str) -> None:
        """Add to the firing. Every effect of the firing sees it, whatever the order of the actions."""


class FiringContext(Context, Protocol):
    """The context of `Action.fire`. Memos and state are JSON values, and are checkpointed."""

    @property
    def values(self) -> Mapping[str, Any]:
        """The values of the EXPRESSION arguments, by parameter name."""

    state: Any
    """Kept for this use of the action and this key. None at first; assign to change it."""

    def set_variable(self, name: str, value: Any) -> None:
        """Write a VARIABLE argument. The value shows from the next slot."""

    def remember(self, memo: Any) -> None:
        """Have `Action.resolve` called when the episode ends, even if the rule is gone by then."""

    def capture(self, name: str, memo: Any = None) -> None:
        """Collect `Needs.history` for `Action.captured`. This replaces an open capture of that name."""

    def cancel_capture(self, name: str) -> None: ...


class Action(ABC):
    """An action has a pure half, run by the engine, and a delivery half, run after the commit.

    The pure half (`prepare`, `fire`, `resolve`, `captured`) is run again after a crash and in every
    backtest. It must not block, read a clock or keep anything on `self`.

    When a stored rule is updated, `fire` is also run again for each effect that is yet to be delivered, with
    the new call. That is done only for an action that emits one effect, and uses no state, values or captures.
    """

    name: ClassVar[str]
    parameters: ClassVar[Sequence[Parameter]] = ()
    """At most two, all required: `NAME first TO second`."""
    options: ClassVar[Sequence[Parameter]] = ()
    alerts: ClassVar[bool] = False
    """Makes the rule fire once an episode, unless it says EACH."""
    leaves_firing: ClassVar[bool] = True
    """A rule none of whose actions has this is left out of the firings."""
    assigns: ClassVar[bool] = False
    """It only ever writes its EXPRESSION to its VARIABLE, so the engine may do that without calling `fire`."""
    needs_a_rule: ClassVar[bool] = True
    """An effect that was read from Kafka is delivered only if a rule of the app `could_emit` it."""

    def prepare(self, call: Call) -> Needs:
        """Check one use, when the plan is checked. Raises ArgumentError."""
        return Needs()

    @abstractmethod
    def fire(self, call: Call, context: FiringContext) -> None: ...

    def resolve(self, memo: Any, context: Context) -> None:
        """Report the end of an episode that `fire` asked to remember."""
        raise NotImplementedError(f"{self.name} remembers episodes, so it needs a resolve method")

    def captured(self, name: str, memo: Any, capture: Capture, outbox: Outbox) -> None:
        """Take a capture. An incomplete one may be followed by a fuller one of the same name."""
        raise NotImplementedError(f"{self.name} captures records, so it needs a captured method")

    def could_emit(self, call: Call, target: str, payload: Any) -> bool:
        """Say whether this use of the action can be where an effect came from. It is asked before each delivery.

        Anyone who can write to the app's topics can make up an effect. So an action whose payload says what
        to do, such as a command or an address, compares it with the call here. The payload may be any JSON value.
        """
        return True

    def connect(self, target: str, services: Services) -> Destination:
        """Make the delivery half for a target. Raises ValueError if the settings don't allow it.

        Return a `Pager` for reminders and rate limits.
        """
        raise NotImplementedError(f"{self.name} emits effects, so it needs a connect method")
