"""These classes are the syntax tree, which holds what the text says before any name is looked up."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from tocsin.language.errors import Place


class Node(Struct, frozen=True):
    place: Place


class Name(Node, frozen=True):
    text: str


class Duration(Struct, frozen=True):
    microseconds: int


class Literal(Node, frozen=True):
    value: bool | int | Decimal | str | Duration | None


class CalendarLength(Node, frozen=True):
    """A number of weeks or months."""

    count: int
    unit: str


class Literals(Node, frozen=True):
    """This is the list that a LET is given, as in `('a', 'b')`."""

    items: tuple[Node, ...]


class Reference(Node, frozen=True):
    """A reference is the `?name` of a LET or a VAR."""

    name: str


class Column(Node, frozen=True):
    stream: Name | None
    field: Name


class Link(Column, frozen=True):
    """A link is a name that its SELECT also gives to an item. It reads that item unless the record has such a field."""

    item: Node | None
    """This is None if the item doesn't come before the link."""
    in_where: bool


class Item(Node, frozen=True):
    """An item is `s[3]` or `labels['team']`, or `s[_]` if it has no position."""

    of: Node
    position: Node | None


class Interval(Node, frozen=True):
    numerator: Node
    denominator: Node | None


class StreamOperator(Node, frozen=True):
    """This is an operator in a FROM. A reducer has its name in capitals as its symbol. A plain stream is a Name."""

    symbol: str
    operands: tuple[Node, ...]
    arguments: tuple[Node, ...] = ()


class Join(StreamOperator, frozen=True, kw_only=True):
    """This is a JOIN of two operands. Its symbol is its first keyword."""

    on: Node
    within: Node | None
    grace: Node | None


class Operator(Node, frozen=True):
    """This is an operator in an expression. A CASE has its conditions and results in turn, then its ELSE.

    An IN that has a list or a map after it, and no parentheses, has the symbol MEMBER.
    """

    symbol: str
    operands: tuple[Node, ...]


class Alias(Operator, frozen=True):
    """An alias is a SELECT's item that has links to it. Its one operand is the item's expression."""

    name: str


class Call(Node, frozen=True):
    name: Name
    operands: tuple[Node, ...] | None
    """This is None for `*`."""
    distinct: bool
    width: Node | None
    offset: Node | None = None
    full: bool = False
    filter: Node | None = None
    """This is the condition of FILTER (WHERE ...)."""


class Definition(Node, frozen=True):
    name: Name
    variable: bool
    type: Name | None
    value: Node


Clauses = dict[str, Any]
"""This maps each optional keyword to what follows it. A keyword that stands alone maps to its own Name."""


class DeclaredField(Struct, frozen=True):
    name: Name
    type: Name
    length: Node | None
    clauses: Clauses

    @property
    def key(self) -> bool:
        return "KEY" in self.clauses


class Encoding(Node, frozen=True):
    """An encoding is what follows FORMAT."""

    name: Name
    schema: Node | None
    message: Node | None


class Encodings(Struct, frozen=True):
    value: Encoding | None
    key: Encoding | None


class Into(Node, frozen=True):
    topic: Node
    format: Encodings


class Declare(Struct, frozen=True):
    name: Name
    fields: list[DeclaredField]
    interval: Interval | None
    origin: str
    """This is TOPIC, FILE or TEXTFILE."""
    location: Node
    clauses: Clauses
    is_table: bool = False


class Star(Node, frozen=True):
    stream: Name | None


class Named(Struct, frozen=True):
    expression: Node
    name: Name | None


class Lookup(Struct, frozen=True):
    table: Name
    on: Node


class Keys(Node, frozen=True):
    """These are the columns that follow BY."""

    columns: tuple[Column, ...]
    rolled_up: bool = False


class Index(Struct, frozen=True):
    name: Name
    streams: Name
    keys: Keys | None
    ttl: Node | None
    roster: Name | None


class Step(Struct, frozen=True):
    name: Name
    negated: bool
    times: Node | None
    condition: Node


class Sequence(Struct, frozen=True):
    name: Name
    streams: Name
    keys: Keys | None
    within: Node
    steps: tuple[Step, ...]


class Select(Struct, frozen=True):
    name: Name
    items: list[Star | Named]
    streams: Node
    lookups: list[Lookup]
    clauses: Clauses


class Option(Struct, frozen=True):
    name: Name
    value: Node
    given_name: Name | None = None
    """This is the `team` of `LABEL team = value`."""
    further: tuple[Node, ...] = ()
    """These are the items of a list after its first."""


class ActionCall(Struct, frozen=True):
    """A call is what stands between two commas after DO. It may turn out to be a further item of an option's list."""

    name: Name
    arguments: list[Node]
    options: list[Option]
    stream: Name | None = None
    """Only an item can have this before its name."""


class Rule(Struct, frozen=True):
    name: Name
    stream: Name
    condition: Node
    clauses: Clauses
    actions: list[ActionCall]
    renamed_from: Name | None = None


class Directive(Struct, frozen=True):
    name: Name


class SortTerm(Struct, frozen=True):
    expression: Node
    descending: bool


class Query(Struct, frozen=True):
    items: list[Star | Named]
    relation: Name
    lookups: list[Lookup]
    clauses: Clauses


Statement = Definition | Declare | Select | Index | Sequence | Rule | Directive


def aliases(items: list[Star | Named]) -> dict[str, Node]:
    """Returns the expressions that a SELECT names with AS."""
    return {item.name.text: item.expression for item in items if isinstance(item, Named) and item.name}


def parts_of(statement: Struct, but: Struct | None = None) -> list[object]:
    """Returns all that a statement is made of, once each, and leaves out what is only in `but`."""
    parts: list[object] = [statement]
    seen = {id(but)}
    for part in parts:
        inner = astuple(part) if isinstance(part, Struct) else part.values() if isinstance(part, Mapping) else part
        for each in inner if isinstance(inner, Iterable) and not isinstance(inner, str) else ():
            if id(each) not in seen:
                seen.add(id(each))
                parts.append(each)
    return parts


def stream_names(streams: Node) -> list[Name]:
    """Returns the streams that a FROM names, from left to right."""
    names, waiting = [], [streams]
    while waiting:
        node = waiting.pop()
        if isinstance(node, StreamOperator):
            waiting += reversed(node.operands)
        elif isinstance(node, Name):
            names.append(node)
    return names
