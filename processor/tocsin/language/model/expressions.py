"""These classes are checked expressions, in which every name is resolved and every node has a type."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

from tocsin.guards.batches import BatchCode
from tocsin.guards.states import StatefulCode
from tocsin.plugin import Fold, Sketch, Tally, Type, format_duration

KEY = ""
"""A `FieldValue` has this as its stream if it reads the key."""
MAP_ITEM, LIST_ITEM, HAS_KEY, HAS_ITEM, WIDEN_LIST = "MAP ITEM", "LIST ITEM", "HAS KEY", "HAS ITEM", "WIDEN LIST"
"""These name the `FunctionCall`s that the operators on lists and maps become. The list or the map comes first."""
E = TypeVar("E", bound="Expression")


def fingerprint(*parts: object) -> str:
    """Returns a short hash of the parts, which is the same in every process. Stored state is named by these."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Op(Enum):
    """This enum lists the built-in operators of an `Operation`."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    """If the result is a whole number, it is rounded toward zero."""
    REMAINDER = auto()
    """The result has the sign of the first operand."""
    POWER = auto()
    NEGATE = auto()
    JOIN = auto()
    SECONDS_BETWEEN = auto()
    ADD_SECONDS = auto()
    TO_FLOAT = auto()
    TO_RATIONAL = auto()
    NOT_ZERO = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    LESS = auto()
    AT_MOST = auto()
    GREATER = auto()
    AT_LEAST = auto()
    AMONG = auto()
    """The first operand is one of the others, which are constants."""
    LIKE = auto()
    """The operands are the text, the pattern, and the ESCAPE if there is one."""
    ILIKE = auto()
    IS_NULL = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    CASE = auto()
    """The operands are conditions and results in turn, and then the ELSE."""


@dataclass(frozen=True, eq=False)
class Expression:
    """An expression is one node of a typed tree. Nodes compare by identity: use `fingerprint` to compare meanings."""

    type: Type
    operands: tuple["Expression", ...]
    length: int | None = field(default=None, kw_only=True)
    """For a list of values, this is how many there are."""
    size: int | None = field(default=None, kw_only=True)
    """A STRING takes this many bytes in a binary layout, if that is known."""
    mask: bool | None = field(default=None, kw_only=True)
    """This says whether the value is masked, where that doesn't follow from its operands."""
    stored_name: str = field(default="", kw_only=True)
    """For a call of a plugin, this is its name in the fingerprint. See `Catalog.stored_name`."""
    alias: str | None = field(default=None, kw_only=True)
    """A SELECT's item that its later expressions read has its name here. They all share this one node."""

    @cached_property
    def height(self) -> int:
        return 1 + max((operand.height for operand in self.operands), default=-1)

    @cached_property
    def masked(self) -> bool:
        """Returns whether it is masked. All that is computed from a masked value is, except a count or a test."""
        if self.mask is not None:
            return self.mask
        if isinstance(self, Window | Total) and self.name == "COUNT":
            return False
        is_test = self.type is Type.BOOLEAN
        return any(operand.masked and (operand.type.item is Type.BOOLEAN or not is_test) for operand in self.operands)

    @cached_property
    def fingerprint(self) -> str:
        """Returns a hash that is equal for expressions that mean the same, however the plan spells them.

        It names stored state, so what goes into it is part of the state format.
        """
        return fingerprint(self.type.widest.name, *self._meaning(), *(o.fingerprint for o in self.operands))

    def _meaning(self) -> tuple[object, ...]:
        raise NotImplementedError

    def walk(self, seen: set["Expression"] | None = None) -> Iterator["Expression"]:
        """Yields every node of the tree, each after its operands. One with an alias comes only once."""
        seen = set() if seen is None else seen
        for operand in self.operands:
            if operand not in seen:
                if operand.alias:
                    seen.add(operand)
                yield from operand.walk(seen)
        yield self


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: Any

    def _meaning(self) -> tuple[object, ...]:
        return "constant", self.value


@dataclass(frozen=True, eq=False)
class Listed(Constant):
    """This is the list of a LET. Its `items` are as they were written, and its value has them all in one type."""

    items: tuple[Constant, ...]

    @cached_property
    def item_types(self) -> frozenset[Type]:
        return frozenset(item.type.widest for item in self.items)

    @cached_property
    def choices(self) -> frozenset[Any]:
        return frozenset(item.value for item in self.items)


@dataclass(frozen=True, eq=False)
class FieldValue(Expression):
    """This expression reads one column of a stream's record."""

    stream: str
    """This is the name of the stream, or KEY."""
    position: int
    origin: str
    """This is the fingerprint of the declaration or the expression that the field comes from."""

    @cached_property
    def fingerprint(self) -> str:
        return self.origin


@dataclass(frozen=True, eq=False)
class VariableValue(Expression):
    name: str

    def _meaning(self) -> tuple[object, ...]:
        return "variable", self.name


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    op: Op

    def _meaning(self) -> tuple[object, ...]:
        return "operation", self.op.name

    @property
    def choices(self) -> frozenset[Any]:
        """Returns the values that an AMONG looks in."""
        return frozenset(operand.value for operand in self.operands[1:] if isinstance(operand, Constant))


@dataclass(frozen=True, eq=False)
class AmongListed(Operation):
    """This is an AMONG whose second operand is a whole `Listed`, so that many rules can share a long one."""

    @property
    def _listed(self) -> Listed:
        assert isinstance(self.operands[1], Listed)
        return self.operands[1]

    @property
    def choices(self) -> frozenset[Any]:
        return self._listed.choices

    @cached_property
    def fingerprint(self) -> str:
        """Returns that of the list written out, so that moving a list into a LET keeps all state."""
        return Operation(self.type, (self.operands[0], *self._listed.items), self.op).fingerprint


@dataclass(frozen=True, eq=False)
class FunctionCall(Expression):
    name: str
    code: Callable[..., Any]
    takes_null: bool

    @property
    def takes_batch(self) -> bool:
        return isinstance(self.code, BatchCode)

    def _meaning(self) -> tuple[object, ...]:
        return "function", self.stored_name or self.name


@dataclass(frozen=True, eq=False)
class Arguments(Expression):
    """This is the one operand of an aggregate of several values: a tuple of them, with the type of the first.

    It is NULL if any of them is that isn't nullable.
    """

    positions: tuple[int, ...]
    """These say where each operand stands in the call."""
    nullable: tuple[bool, ...]

    def _meaning(self) -> tuple[object, ...]:
        return "arguments", self.nullable


@dataclass(frozen=True, eq=False)
class Window(Expression):
    """A window aggregates its one operand over a key's last `width` records, or microseconds if it is `timed`.

    The call of a stateful function is a window too, whose width is one record.
    """

    name: str
    settings: tuple[Any, ...]
    aggregate: Fold | Tally | StatefulCode
    width: int
    timed: bool
    stream: str
    """The window takes in each record of this stream."""
    records: str
    """This is the fingerprint of which records those are."""
    delay: int = 0
    """An OFFSET that is a duration makes the window end this many microseconds before the key's latest time."""
    skip: int = 0
    """An OFFSET that is a number leaves out this many of the records that came last."""
    full: bool = False
    """If this is set, a time window is NULL until the key has been seen for its whole `span`."""
    filtered: bool = False
    """This is set for a FILTER. The operand is then a CASE, which is NULL for a record that doesn't pass."""

    @property
    def reach(self) -> int:
        """Returns how many records fill a record window."""
        return self.width + (self._looks_back and not self.filtered)

    @property
    def held_back(self) -> int:
        """Returns how many of the last records stay out. A filtered LAG counts back from before the current one."""
        return self.skip + (self._looks_back and self.filtered)

    @property
    def span(self) -> int:
        """Returns how long before the key's latest time a time window starts."""
        return self.width + self.delay

    @property
    def extent(self) -> str:
        """Returns what a plan has after the colon, such as `1h OFFSET 7d`."""
        width = format_duration(self.width) if self.timed else str(self.width)
        if self.delay:
            return f"{width} OFFSET {format_duration(self.delay)}"
        return width + (f" OFFSET {self.skip}" if self.skip else "") + (" FULL" if self.full else "")

    @property
    def fades(self) -> bool:
        """Returns whether the width is a half-life. Values then lose weight, but never leave."""
        return isinstance(self.aggregate, Fold) and self.aggregate.fades

    @property
    def is_function(self) -> bool:
        return isinstance(self.aggregate, StatefulCode)

    @property
    def empties(self) -> bool:
        """Returns whether time alone empties the window."""
        return self.timed and not self.fades

    @property
    def pins_key(self) -> bool:
        """Returns whether its state for a key matters however long the key has been silent."""
        return self.full or not self.empties

    @property
    def _looks_back(self) -> bool:
        return isinstance(self.aggregate, Fold) and self.aggregate.looks_back

    def _meaning(self) -> tuple[object, ...]:
        modifiers = self.delay, self.skip, self.full, self.filtered
        plain = "window", self.stored_name or self.name, self.settings, self.width, self.timed, self.records
        return (*plain, *modifiers) if any(modifiers) else plain


@dataclass(frozen=True, eq=False)
class Total(Expression):
    """A total aggregates its one operand over a group."""

    name: str
    settings: tuple[Any, ...]
    aggregate: Fold | Tally | Sketch
    records: str
    filtered: bool = False
    """This is as in `Window`."""

    def _meaning(self) -> tuple[object, ...]:
        return "total", self.stored_name or self.name, self.settings, self.records, *["filtered"] * self.filtered


@dataclass(frozen=True, eq=False)
class Element(Expression):
    """An element is one value of a list. With no position it is each in turn, for the `Mapped` around it."""

    position: int | None

    def _meaning(self) -> tuple[object, ...]:
        return "element", self.position


@dataclass(frozen=True, eq=False)
class Mapped(Expression):
    """This expression is a list: it computes its one operand for each position of the lists in that operand."""

    def _meaning(self) -> tuple[object, ...]:
        return "mapped", self.length

    @cached_property
    def elements(self) -> list[Element]:
        return each_elements(self.operands[0])


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """A reduction is the MIN, MAX, AVG or SUM of all its operands' values."""

    name: str

    def _meaning(self) -> tuple[object, ...]:
        return "reduction", self.name


def nodes_in(expressions: Iterable[Expression | None], kind: type[E]) -> Iterator[E]:
    """Yields the nodes of one kind in all of these expressions. A None among them is skipped."""
    return (node for expression in expressions if expression for node in expression.walk() if isinstance(node, kind))


def each_elements(expression: Expression) -> list[Element]:
    """Returns the uses of `[_]` in an expression."""
    return [node for node in nodes_in([expression], Element) if node.position is None]


def largest_size(values: Iterable[Expression]) -> int | None:
    """Returns the `size` that holds any of these values, or None if one of theirs isn't known."""
    sizes = [value.size for value in values]
    return None if None in sizes else max(filter(None, sizes), default=None)


def element(values: Expression, position: int | None) -> Element:
    return Element(values.type, (values,), position, size=values.size)


def constant(value: Any, type: Type) -> Constant:
    return Constant(type, (), value, size=len(value.encode()) if isinstance(value, str) else None)


def is_null(expression: Expression) -> bool:
    """Returns whether this is a written NULL, which takes whatever type its place asks for."""
    return isinstance(expression, Constant) and expression.value is None
