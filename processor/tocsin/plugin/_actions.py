"""This module defines actions, which are what follows DO in a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Protocol

from tocsin.plugin._delivery import Destination, Services
from tocsin.plugin._firing import Capture, Firing
from tocsin.plugin._values import Field


class Kind(Enum):
    """A kind says what an argument may be. Its value is how error messages describe it."""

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
    """A parameter declares one argument or option of an action."""

    name: str
    """An option's name is one word, or `group by`, or a word and `to` if it takes a literal, as in `escalate to`."""
    kind: Kind
    repeats: bool = False
    """If this is set, the option may be given many times, and its argument is a list."""
    several: bool = False
    """If this is set, the option takes names with commas between them, and its argument is a list."""
    options: Sequence["Parameter"] = ()
    """These may come right after this option, and belong to it. None of them is an EXPRESSION.

    Its argument is then a dict by parameter name, with its own value and those of them that were given.
    """
    names_values: bool = False
    """If this is set, the option may also be written `OPTION name = expression`.

    `FiringContext.values` has that under `option.name`, as JSON, and as a pseudonym if it is masked.
    """
    levels: Sequence[str] = ()
    """A TEXT parameter with these takes one of them, or an expression. They are in lower case, the lowest first.

    The value of an expression is always one of them too: NULL and any other text count as the highest. When it
    rises during an episode, `Action.rise` is called.
    """


@dataclass(frozen=True, slots=True)
class Offset:
    """An offset is a distance from the firing, in records, or in microseconds if it is `timed`."""

    amount: int
    timed: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """A span is the records [start, end) of one of the key's streams."""

    stream: str
    start: Offset
    end: Offset


@dataclass(frozen=True, slots=True)
class Call:
    """A call is one use of an action in a plan, with its checked arguments."""

    rule: str
    stream: str
    fields: Sequence[str]
    """These are the names of the stream's fields and key fields."""
    fields_of: Callable[[str], Sequence[Field]]
    """This returns the fields of the rule's stream or of a STREAM argument, given its name."""
    arguments: Mapping[str, Any]
    """These are keyed by parameter name. Options that weren't given are absent, and so are expressions."""
    rule_alerts: bool
    """This is set if any action of the rule has the `alerts` trait."""
    each: bool = False
    """This is set if the rule says EACH, and so has no episodes."""
    maps: Sequence[str] = ()
    """These are the fields whose entries a firing has under their own keys: the MAPs that aren't masked."""
    computed: Sequence[str] = ()
    """These are the names of the arguments that are expressions, whose values `FiringContext.values` has."""
    keys: Sequence[str] = ()
    """These are the names of the stream's key fields."""


@dataclass(frozen=True, slots=True)
class Needs:
    """`Action.prepare` returns this, to say what one use of the action asks of Tocsin."""

    history: Span | None = None
    """`FiringContext.capture` collects these records."""
    target: str | None = None
    """The effects go to this target. Each target has its own queue, so that one never delays another."""
    claim: str | None = None
    """This is a name, such as a file's, that no other use in the plan may claim, in any letter case."""
    further: Sequence[Mapping[str, Any]] = ()
    """This use stands for further ones too, which have these arguments and the same expressions. Each is prepared."""


class ArgumentError(ValueError):
    """`Action.prepare` raises this to refuse a plan. It is shown at the named argument, or else at the action."""

    def __init__(self, message: str, parameter: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter
        self.hint = hint


class Outbox(Protocol):
    """An action asks for its effects here. The calls return at once; the effects happen after the commit, in order."""

    def emit(self, target: str, payload: Any) -> None:
        """Has the action's destination for `target` deliver the firing and a JSON payload."""

    def write_file(self, path: str, content: bytes | Capture) -> None:
        """Puts a file in the app's dump store. A capture is written as an Avro container."""

    def remove_file(self, path: str) -> None:
        """Removes a file from the app's dump store."""


class Context(Outbox, Protocol):
    """A context is one firing, as one action sees it. Use it only during the call that it was passed to."""

    @property
    def firing(self) -> Firing: ...

    def annotate(self, name: str, text: str) -> None:
        """Adds an annotation to the firing. All its effects see that, whatever the order of the actions."""


class FiringContext(Context, Protocol):
    """This is the context of `Action.fire`. Memos and state are JSON values, and are checkpointed."""

    @property
    def values(self) -> Mapping[str, Any]:
        """Returns the values of the arguments that are expressions, by the names in `Call.computed`."""

    state: Any
    """This is kept for this use of the action and this key. It is None at first; assign to it to change it."""

    def set_variable(self, name: str, value: Any) -> None:
        """Writes a VARIABLE argument. The value shows from the next instant."""

    def remember(self, memo: Any) -> None:
        """Has `Action.resolve` called with the memo when the episode ends, even if the rule is gone by then."""

    def capture(self, name: str, memo: Any = None) -> None:
        """Starts to collect `Needs.history` for `Action.captured`. This replaces an open capture of that name."""

    def cancel_capture(self, name: str) -> None:
        """Drops the key's open capture of that name."""


class Action(ABC):
    """An action is what follows DO. It has a pure half, run by the engine, and a delivery half, run after the commit.

    The pure half (`prepare`, `fire`, `rise`, `resolve`, `captured`) is run again after a crash and in backtests. One
    instance serves all rules and keys, possibly on several threads. So that half must not block, read a clock or keep
    anything on `self`. The delivery half is the `Destination` that `connect` returns.

    When a stored rule is updated, `fire` is also run again for each effect that is yet to be delivered, with the new
    call. That is done only for an action that emits one effect, and uses no state or captures. The only `values` are
    then the firing's annotations.
    """

    name: ClassVar[str]
    parameters: ClassVar[Sequence[Parameter]] = ()
    """An action has at most two parameters, both required: `NAME first TO second`."""
    options: ClassVar[Sequence[Parameter]] = ()
    alerts: ClassVar[bool] = False
    """If this is set, the rule fires once an episode, unless it says EACH."""
    leaves_firing: ClassVar[bool] = True
    """A rule is left out of the firings if none of its actions has this set."""
    assigns: ClassVar[bool] = False
    """Set this if the action only writes its EXPRESSION to its VARIABLE. The engine may do that without `fire`."""
    needs_a_rule: ClassVar[bool] = True
    """If this is set, an effect that was read from Kafka is delivered only if a rule of the app `could_emit` it."""

    def prepare(self, call: Call) -> Needs:
        """Checks one use of the action, and returns what it needs. Raises ArgumentError to refuse the plan.

        It is called each time the plan is checked, also by commands that run nothing.
        """
        return Needs()

    @abstractmethod
    def fire(self, call: Call, context: FiringContext) -> None:
        """Acts on one firing of the rule, by asking `context` for effects.

        The engine calls it before the commit, and it must not block. If it raises, nothing that it asked for is done,
        the rule's other actions still run, and the firing goes on the failed list.
        """

    def resolve(self, memo: Any, context: Context) -> None:
        """Acts on the end of an episode that `fire` asked to remember. It has the same contract as `fire`."""
        raise NotImplementedError(f"{self.name} remembers episodes, so it needs a resolve method")

    def rise(self, memo: Any, level: str, context: Context) -> Any:
        """Acts on a remembered episode whose level has risen above its highest so far, and returns the new memo.

        The firing's status is `updated`. It has the same contract as `fire`.
        """
        return memo

    def captured(self, name: str, memo: Any, capture: Capture, outbox: Outbox) -> None:
        """Takes the records that `fire` asked to capture. It has the same contract as `fire`.

        An incomplete capture may be followed by a fuller one of the same name.
        """
        raise NotImplementedError(f"{self.name} captures records, so it needs a captured method")

    def could_emit(self, call: Call, target: str, payload: Any) -> bool:
        """Returns whether an effect can have come from this use of the action. It is asked before each delivery.

        Anyone who can write to the app's topics can make up an effect. So an action whose payload says what to do, such
        as a command or an address, compares it with the call here. The payload may be any JSON value. The method must
        not block or raise.
        """
        return True

    def connect(self, target: str, services: Services) -> Destination:
        """Returns the delivery half for a target. Return a `Pager` for reminders and rate limits.

        It is called before the target's first effect, and also just to check the settings, so it should leave slow I/O
        to the destination. It raises ValueError if the settings don't allow the target.
        """
        raise NotImplementedError(f"{self.name} emits effects, so it needs a connect method")
