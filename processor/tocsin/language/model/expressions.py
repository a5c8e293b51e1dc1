"""Checked expressions: every name is resolved and every node has a type."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from tocsin.plugin import Fold, Sketch, Tally, Type

KEY = ""
"""The stream of the key's own values."""


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Op(Enum):
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    """Of whole numbers, to a whole result: toward zero."""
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
    IS_NULL = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    CASE = auto()
    """Conditions and results in turn, then the ELSE."""


@dataclass(frozen=True, eq=False)
class Expression:
    type: Type
    operands: tuple["Expression", ...]
    length: int | None = field(default=None, kw_only=True)
    """For a list of values."""
    size: int | None = field(default=None, kw_only=True)
    """The bytes that a STRING takes in a binary layout, if that is known."""
    mask: bool | None = field(default=None, kw_only=True)
    """Whether it is masked, where that doesn't follow from its operands."""

    @cached_property
    def masked(self) -> bool:
        """All that is computed from a masked value is masked too, except for a count and the outcome of a test."""
        if self.mask is not None:
            return self.mask
        if isinstance(self, Window | Total) and self.name == "COUNT":
            return False
        is_test = self.type is Type.BOOLEAN
        return any(operand.masked and (operand.type is Type.BOOLEAN or not is_test) for operand in self.operands)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for expressions that mean the same, however the plan spells them.

        It names stored state, so what goes into it is part of the state format.
        """
        return fingerprint(self.type.widest.name, *self._meaning(), *(o.fingerprint for o in self.operands))

    def _meaning(self) -> tuple[object, ...]:
        raise NotImplementedError

    def walk(self) -> Iterator["Expression"]:
        """Operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: Any

    def _meaning(self) -> tuple[object, ...]:
        return "constant", self.value


@dataclass(frozen=True, eq=False)
class FieldValue(Expression):
    stream: str
    """Or KEY."""
    position: int
    origin: str
    """The fingerprint of the declaration or the expression that the field comes from."""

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


@dataclass(frozen=True, eq=False)
class FunctionCall(Expression):
    name: str
    code: Callable[..., Any]
    takes_null: bool

    def _meaning(self) -> tuple[object, ...]:
        return "function", self.name


@dataclass(frozen=True, eq=False)
class Window(Expression):
    """An aggregate of its one operand."""

    name: str
    settings: tuple[Any, ...]
    aggregate: Fold | Tally
    width: int
    timed: bool
    stream: str
    """It takes in each record of this stream."""
    records: str
    """The fingerprint of which records those are."""

    @property
    def reach(self) -> int:
        """How many records fill a record window."""
        return self.width + (isinstance(self.aggregate, Fold) and self.aggregate.looks_back)

    def _meaning(self) -> tuple[object, ...]:
        return "window", self.name, self.settings, self.width, self.timed, self.records


@dataclass(frozen=True, eq=False)
class Total(Expression):
    """An aggregate of its one operand, over a group."""

    name: str
    settings: tuple[Any, ...]
    aggregate: Fold | Tally | Sketch
    records: str

    def _meaning(self) -> tuple[object, ...]:
        return "total", self.name, self.settings, self.records


@dataclass(frozen=True, eq=False)
class Element(Expression):
    """One value of a list. With no position, each in turn, for the Mapped around it."""

    position: int | None

    def _meaning(self) -> tuple[object, ...]:
        return "element", self.position


@dataclass(frozen=True, eq=False)
class Mapped(Expression):
    """Its one operand, for each position of the lists in it."""

    def _meaning(self) -> tuple[object, ...]:
        return "mapped", self.length

    @cached_property
    def elements(self) -> list[Element]:
        return each_elements(self.operands[0])


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """MIN, MAX, AVG or SUM of all its operands' values."""

    name: str

    def _meaning(self) -> tuple[object, ...]:
        return "reduction", self.name


def each_elements(expression: Expression) -> list[Element]:
    return [node for node in expression.walk() if isinstance(node, Element) and node.position is None]


def element(values: Expression, position: int | None) -> Element:
    return Element(values.type, (values,), position, size=values.size)


def constant(value: Any, type: Type) -> Constant:
    return Constant(type, (), value, size=len(value.encode()) if isinstance(value, str) else None)


def is_null(expression: Expression) -> bool:
    """Whether this is a written NULL, which takes whatever type its place asks for."""
    return isinstance(expression, Constant) and expression.value is None
