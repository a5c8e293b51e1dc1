"""Functions and window aggregates. All of them are pure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from tocsin.plugin._values import Type


@dataclass(frozen=True, slots=True)
class Function:
    """`name(x, ...)`, in any letter case."""

    name: str
    bind: Callable[[Sequence[Type]], tuple[Type, Callable[..., Any]]]
    """From the arguments' types, the result's type and the code. Raises TypeError to refuse them.

    The code raises ValueError or ArithmeticError for "no result", which is NULL and is counted.
    """
    takes_width: bool = False
    """Allows `name(x : n)`, where n comes as one more argument."""
    takes_null: bool = False
    """Otherwise the result is NULL, without a call, if an argument is."""
    takes_rationals: bool = False
    """Otherwise a RATIONAL comes as a DOUBLE."""
    takes_decimals: bool = False
    """Otherwise a DECIMAL does."""
    takes_alike: bool = False
    """Its arguments are first brought to one type, as the results of a CASE are."""
    literals: Mapping[int, Callable[[Sequence[Any]], object]] = field(default_factory=dict)
    """By position, a check for an argument that the plan gives as a literal or a LET. It runs after `bind`.

    It gets the values of all the arguments, None where they vary, and raises ValueError to refuse the plan.
    """


@dataclass(frozen=True, slots=True)
class Fold:
    """An aggregate that merges partial results, so that a record costs constant time.

    GROUP BY saves partial results, so they are made of numbers, text, None, and tuples that may come back as lists.
    """

    type: Type
    combine: Callable[[Any, Any], Any]
    """Merges an older partial result with a newer one. It must be associative."""
    lift: Callable[[Any], Any] | None = None
    """Makes a partial result of one value; by default, the value is one."""
    finish: Callable[[Any, int], Any] | None = None
    """Makes the result of a partial result and its number of values; by default, it is one."""
    empty: Any = None
    timed: bool = False
    """Values come as (time, value). A window folds them in order of time, and a period in order of arrival."""
    looks_back: bool = False
    """The width counts records before the current one, and NULLs are values too."""
    ordered: bool = False
    """The result depends on the order of the values, so an index's entries, which have none, are refused."""
    zero: Any = None
    """The result where there was no record at all, as in an empty period. By default it is `empty`."""
    baseline: Callable[[Any], Any] | None = None
    """For a timed fold that starts from the last value before its window or period, which counts as one more value.

    It takes a partial result, and gives the partial result of just the latest value in it.
    """
    compiled: bool = False
    """Whether Numba can compile its functions, whose partial result is then a number or a flat tuple of numbers.

    Only Tocsin's own folds are compiled. Those of other packages are called as they are, so that they may fail.
    """


class Bag(Protocol):
    """The values now in one window."""

    def add(self, value: Any) -> None: ...

    def remove(self, value: Any) -> None: ...

    def result(self) -> Any:
        """It must depend only on which values are in the bag, not on which have been."""


@dataclass(frozen=True, slots=True)
class Tally:
    """An aggregate that has to see every value in the window."""

    type: Type
    new_bag: Callable[[], Bag]
    length: int | None = None
    """For a result that is a list of this many values, which only GROUP BY allows."""


class Summariser(Protocol):
    """What is kept of one group's values."""

    def add(self, value: Any) -> None: ...

    def result(self) -> Any: ...

    def save(self) -> Any:
        """Numbers, text, bytes and lists, from which it goes on exactly as it would have."""


@dataclass(frozen=True, slots=True)
class Sketch:
    """An aggregate over a period, where values only ever come in, so that it need not keep them."""

    type: Type
    load: Callable[[Any], Summariser]
    """Takes what `save` gave, or None for a new one."""
    length: int | None = None


class Over(Enum):
    WINDOW = auto()
    PERIOD = auto()
    """GROUP BY ... EVERY"""
    ENTRIES = auto()
    """GROUP BY over an index."""


@dataclass(frozen=True, slots=True)
class Operands:
    """What stands before the colon in `NAME([DISTINCT] value, constant, ... : width)`."""

    type: Type | None
    """None for `*`."""
    constants: Sequence[Any] = ()
    distinct: bool = False
    exact: bool = False
    """Set on a signal, where a sum or a mean of whole numbers is a RATIONAL."""
    over: Over = Over.WINDOW


@dataclass(frozen=True, slots=True)
class Aggregate:
    name: str
    bind: Callable[[Operands], Fold | Tally | Sketch]
    """Raises TypeError to refuse the operands. A Sketch is only for `Over.PERIOD`."""
    takes_rationals: bool = False
    """Otherwise a RATIONAL comes as a DOUBLE."""
    takes_decimals: bool = False
    """Otherwise a DECIMAL does."""
