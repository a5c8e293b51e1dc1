"""The syntax tree: what the text says, before any name is looked up."""

from dataclasses import dataclass
from decimal import Decimal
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
    value: bool | int | Decimal | str | Duration | None


@dataclass(frozen=True)
class Reference(Node):
    """`?name`"""

    name: str


@dataclass(frozen=True)
class Column(Node):
    stream: Name | None
    field: Name


@dataclass(frozen=True)
class Item(Node):
    """`s[3]`, or `s[_]` with no position."""

    of: Column
    position: Node | None


@dataclass(frozen=True)
class Interval(Node):
    numerator: Node
    denominator: Node | None


@dataclass(frozen=True)
class StreamOperator(Node):
    """Its symbol is that of the algebra, or a reducer's name in capitals. A plain stream is a Name."""

    symbol: str
    operands: tuple[Node, ...]
    arguments: tuple[Node, ...] = ()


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


Clauses = dict[str, Any]
"""What follows each optional keyword, by that keyword. One that stands alone maps to its Name."""


@dataclass(frozen=True)
class DeclaredField:
    name: Name
    type: Name
    length: Node | None
    clauses: Clauses

    @property
    def key(self) -> bool:
        return "KEY" in self.clauses


@dataclass(frozen=True)
class Encoding(Node):
    """What follows FORMAT."""

    name: Name
    schema: Node | None


@dataclass(frozen=True)
class Encodings:
    value: Encoding | None
    key: Encoding | None


@dataclass(frozen=True)
class Into(Node):
    topic: Node
    format: Encodings


@dataclass(frozen=True)
class Declare:
    name: Name
    fields: list[DeclaredField]
    interval: Interval | None
    origin: str
    """TOPIC, FILE or TEXTFILE."""
    location: Node
    clauses: Clauses
    is_table: bool = False


@dataclass(frozen=True)
class Star(Node):
    stream: Name | None


@dataclass(frozen=True)
class Named:
    expression: Node
    name: Name | None


@dataclass(frozen=True)
class Lookup:
    table: Name
    on: Node


@dataclass(frozen=True)
class Keys(Node):
    """What follows BY."""

    columns: tuple[Column, ...]
    rolled_up: bool = False


@dataclass(frozen=True)
class Index:
    name: Name
    streams: Name
    keys: Keys | None
    ttl: Node | None


@dataclass(frozen=True)
class Select:
    name: Name
    items: list[Star | Named]
    streams: Node
    lookups: list[Lookup]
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
    renamed_from: Name | None = None


@dataclass(frozen=True)
class Directive:
    name: Name


Statement = Definition | Declare | Select | Index | Rule | Directive


def stream_names(streams: Node) -> list[Name]:
    names, waiting = [], [streams]
    while waiting:
        node = waiting.pop()
        if isinstance(node, StreamOperator):
            waiting += reversed(node.operands)
        elif isinstance(node, Name):
            names.append(node)
    return names
