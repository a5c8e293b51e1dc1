"""This module defines functions and aggregates.

All their code must be pure: the engine calls it for each record, on any thread that runs an engine, and again in
replays. It must not block, or read a clock or random numbers. If it raises unexpectedly or returns the wrong type, the
failure is logged and counted, and costs only that value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal, Protocol

from tocsin.plugin._values import Type


@dataclass(frozen=True, slots=True)
class Function:
    """A function is what `name(x, ...)` calls, in any letter case.

    Its code runs in the engine, possibly on several threads. It must be pure, and must not block.
    """

    name: str
    bind: Callable[[Sequence[Type]], tuple[Type, Callable[..., Any]]]
    """This takes the arguments' types and returns the result's type and the code, when the plan is checked.

    It raises TypeError to refuse the arguments. The code raises ValueError or ArithmeticError for "no result", which is
    NULL and is counted.
    """
    takes_width: bool = False
    """If this is set, a plan may write `name(x : n)`, and n comes as one more argument."""
    takes_null: bool = False
    """Unless this is set, a NULL argument makes the result NULL without a call."""
    takes_rationals: bool = False
    """Unless this is set, a RATIONAL comes as a DOUBLE."""
    takes_decimals: bool = False
    """Unless this is set, a DECIMAL comes as a DOUBLE."""
    takes_alike: bool = False
    """If this is set, the arguments are first converted to one type, as the results of a CASE are."""
    literals: Mapping[int, Callable[[Sequence[Any]], object]] = field(default_factory=dict)
    """This maps a position to a check, for an argument that the plan gives as a literal or a LET.

    A check runs after `bind`. It gets the values of all the arguments, with None for those that vary, and raises
    ValueError to refuse the plan.
    """
    takes_collections: bool = False
    """Unless this is set, a plan that gives it a list or a map is refused before `bind` is asked."""
    takes_batch: bool = False
    """If this is set, the code takes and returns columns, as with `@batch`."""
    state_version: int | None = None
    """If this is set, the code takes its key's state first, as with `@stateful`."""

    def __post_init__(self) -> None:
        if self.takes_batch and (self.state_version is not None or self.takes_collections or self.takes_rationals):
            raise TypeError("a batch function has no state, and takes no lists, maps or rationals")


@dataclass(frozen=True, slots=True)
class Fold:
    """A fold is an aggregate that merges partial results, so that a record costs constant time.

    GROUP BY saves partial results, so they are made of numbers, text, None, and tuples that may come back as lists.
    """

    type: Type
    combine: Callable[[Any, Any], Any]
    """This merges an older partial result with a newer one. It must be associative."""
    lift: Callable[[Any], Any] | None = None
    """This makes a partial result of one value. By default, the value is its own partial result."""
    finish: Callable[[Any, int], Any] | None = None
    """This makes the result from a partial result and its number of values. By default, it is that partial result."""
    empty: Any = None
    """This is the result where there is no value to fold."""
    timed: bool = False
    """If this is set, values come as (time, value).

    A window folds them by time, and a tumbling window as they arrive.
    """
    looks_back: bool = False
    """If this is set, the width counts records before the current one, and NULLs are values too."""
    ordered: bool = False
    """Set this if the result depends on the values' order. An index's entries have none, so they are then refused."""
    zero: Any = None
    """This is the result where there was no record at all, as in an empty tumbling window. By default it is `empty`."""
    baseline: Callable[[Any], Any] | None = None
    """Set this for a timed fold that starts from the last value before its window, which counts as one more value.

    It takes a partial result, and returns the partial result of just the latest value in it.
    """
    compiled: bool = False
    """This says that Numba can compile the functions. A partial result is then a number or a flat tuple of numbers.

    Only Tocsin's own folds are compiled. Those of other packages are called as they are, so that they may fail.
    Either `combine` or `finish` may be a `functools.partial` with one float, so that all plans share its machine code.
    """
    picks: Literal["greatest", "least"] | None = None
    """This says that a fold of two values gives the first, of the oldest record whose second is greatest or least.

    A kernel then does the work of the functions. Like `compiled`, it holds only for Tocsin's own folds.
    """
    fades: bool = False
    """Set this for a timed fold whose width is a half-life. No value ever leaves, so only one partial result is kept.

    Values are merged as they arrive. If the width is in records, a record's number stands for its time.
    """


class Bag(Protocol):
    """A bag holds the values that are now in one window. It is not saved: the engine adds the values to a new one."""

    def add(self, value: Any) -> None:
        """Takes in a value that has entered the window."""

    def remove(self, value: Any) -> None:
        """Takes out a value that was added before, and has left the window."""

    def result(self) -> Any:
        """Returns the aggregate. It must depend only on which values are in the bag, not on which have been."""


@dataclass(frozen=True, slots=True)
class Tally:
    """A tally is an aggregate that has to see every value in the window, such as a median."""

    type: Type
    new_bag: Callable[[], Bag]
    length: int | None = None
    """Set this for a result that is a list of this many values. Only GROUP BY allows that."""


class Summariser(Protocol):
    """A summariser holds what a sketch keeps of one group's values."""

    def add(self, value: Any) -> None: ...

    def result(self) -> Any: ...

    def save(self) -> Any:
        """Returns numbers, text, bytes and lists, from which `Sketch.load` goes on exactly as this would have."""


@dataclass(frozen=True, slots=True)
class Sketch:
    """A sketch is an aggregate over a tumbling window. Values only ever come in there, so it need not keep them."""

    type: Type
    load: Callable[[Any], Summariser]
    """This makes a summariser from what `save` returned, or a new one from None."""
    length: int | None = None


class Over(Enum):
    """This says what an aggregate is computed over."""

    WINDOW = auto()
    """It is a sliding window, as in `AVG(x : 5m)`."""
    PERIOD = auto()
    """It is a window of a GROUP BY ... EVERY, or a session."""
    ENTRIES = auto()
    """It is a group of an index's entries, or of a query's rows."""


@dataclass(frozen=True, slots=True)
class Operands:
    """The operands describe what stands before the colon in `NAME([DISTINCT] value, constant, ... : width)`."""

    type: Type | None
    """This is the type of the value, or of the first if there are several. It is None for `*`."""
    constants: Sequence[Any] = ()
    distinct: bool = False
    exact: bool = False
    """This is set on a signal, where a sum or a mean of whole numbers is a RATIONAL."""
    over: Over = Over.WINDOW
    others: Sequence[Type] = ()
    """These are the types of the values after the first. See `Aggregate.values`."""
    width: int | None = None
    """This is a sliding window's width, in records or in microseconds."""
    has_window: bool = False
    """This is set if a value has a sliding window in it, as in `SUM(RATE(x : 5m))`."""


@dataclass(frozen=True, slots=True)
class Aggregate:
    """An aggregate is what `NAME(x : width)` computes over a window, and `NAME(x)` under a GROUP BY.

    The code that `bind` returns runs in the engine, possibly on several threads. It must be pure, and must not block.
    """

    name: str
    bind: Callable[[Operands], Fold | Tally | Sketch]
    """This is called for each use when the plan is checked, and raises TypeError to refuse the operands.

    It may return a Sketch only for `Over.PERIOD`.
    """
    takes_rationals: bool = False
    """Unless this is set, a RATIONAL comes as a DOUBLE."""
    takes_decimals: bool = False
    """Unless this is set, a DECIMAL comes as a DOUBLE."""
    takes_collections: bool = False
    """Unless this is set, a plan that gives it a list or a map is refused before `bind` is asked."""
    values: Sequence[int] = (0,)
    """These are the positions of the arguments that are computed for each record. All others are constants.

    If there are several, a record's value is a tuple of them, and a fold of those can't be `compiled`.
    """
    nullable: Sequence[int] = ()
    """Of several values, those at these positions may come as None. A NULL in any other leaves the record out."""
