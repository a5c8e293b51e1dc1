"""The syntax tree: what the text says, before any name is looked up."""

from dataclasses import dataclass
from typing import Any

from tocsin.language.errors import Place


@dataclass(frozen=True)
class Node:
    place: Place


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Duration:
    microseconds: int


@dataclass(frozen=True)
class Literal(Node):
    value: bool | int | float | str | Duration | None


@dataclass(frozen=True)
class Reference(Node):
    """`?name`"""

    name: str


@dataclass(frozen=True)
class Column(Node):
    stream: Name | None
    field: Name


@dataclass(frozen=True)
class Operator(Node):
    """CASE has its conditions and results in turn, then its ELSE."""

    symbol: str
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Call(Node):
    name: Name
    operands: tuple[Node, ...] | None
    """None for `*`."""
    distinct: bool
    width: Node | None


@dataclass(frozen=True)
class Definition(Node):
    name: Name
    variable: bool
    type: Name | None
    value: Node


@dataclass(frozen=True)
class DeclaredField:
    name: Name
    type: Name
    length: Node | None
    key: bool


@dataclass(frozen=True)
class Into(Node):
    topic: Node
    format: Name | None


Clauses = dict[str, Any]
"""What follows each optional keyword, by that keyword. One that stands alone maps to its Name."""


@dataclass(frozen=True)
class Declare:
    name: Name
    fields: list[DeclaredField]
    origin: str
    """TOPIC or FILE."""
    location: Node
    clauses: Clauses


@dataclass(frozen=True)
class Star(Node):
    stream: Name | None


@dataclass(frozen=True)
class Named:
    expression: Node
    name: Name | None


@dataclass(frozen=True)
class Select:
    name: Name
    items: list[Star | Named]
    parent: Name
    clauses: Clauses


@dataclass(frozen=True)
class ActionCall:
    name: Name
    arguments: list[Node]
    options: list[tuple[Name, Node]]


@dataclass(frozen=True)
class Rule:
    name: Name
    stream: Name
    condition: Node
    clauses: Clauses
    actions: list[ActionCall]


Statement = Definition | Declare | Select | Rule
