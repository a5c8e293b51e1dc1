"""A query: what it may read, its syntax, and its checked form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from lark import Lark, Token, UnexpectedInput, v_args
from lark.lexer import TerminalDef

from tocsin.language import limits
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, Total
from tocsin.language.model.relations import LookedUp
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree as syntax
from tocsin.language.syntax.errors import explain
from tocsin.language.syntax.grammar import load_parser
from tocsin.language.syntax.parser import Builder, require_text
from tocsin.plugin import Field


@dataclass(frozen=True)
class Relation:
    """Rows that stand until they change. Their key's fields are ordinary columns."""

    stream: Stream
    order: Sequence[str]
    """The columns that sort an answer, after its ORDER BY."""
    hidden: Sequence[str] = ()
    """Those that `*` leaves out."""
    has_variables: bool = False
    """Whether `?name` is its column `name`."""


@dataclass(frozen=True)
class QueryStep:
    """Computes values from each row of a stream that passes the condition."""

    stream: Stream
    values: Sequence[Expression]
    where: Expression | None = None
    lookups: Sequence[LookedUp] = ()


@dataclass(frozen=True)
class Groups:
    keys: int
    totals: Sequence[Total]
    rolled_up: bool
    results: QueryStep
    """It reads a group's key and totals."""


@dataclass(frozen=True)
class Query:
    """The last stage gives the fields, then the sort terms. With groups, the first gives keys, then operands."""

    relation: str
    rows: QueryStep
    groups: Groups | None
    fields: Sequence[Field]
    descending: Sequence[bool]
    """For each sort term."""
    limit: int | None


@dataclass(frozen=True)
class SortTerm:
    expression: syntax.Node
    descending: bool


@dataclass(frozen=True)
class WrittenQuery:
    items: list[syntax.Star | syntax.Named]
    relation: syntax.Name
    lookups: list[syntax.Lookup]
    clauses: syntax.Clauses


def parse_query(text: str) -> WrittenQuery:
    """Raises the first Mistake."""
    require_text(text, "a query", limits.QUERY_BYTES)
    try:
        return cast(WrittenQuery, _parser().parse(text))
    except UnexpectedInput as error:
        mistake = explain(error, text)
        message = mistake.message.replace("the plan ends", "the query ends", 1)
        raise Mistake(mistake.place, message, mistake.hint) from None


@cache
def _parser() -> Lark:
    return load_parser("query", transformer=_QueryBuilder(), edit_terminals=_free_words)


def _free_words(terminal: TerminalDef) -> None:
    """An alert has the fields `rule` and `stream`, and a query has no use for them as keywords."""
    if terminal.name == "NAME":
        terminal.pattern.value = terminal.pattern.value.replace("|rule|", "|").replace("|stream|", "|")


@v_args(inline=True)
class _QueryBuilder(Builder):
    def query(
        self, items: list[Any], relation: syntax.Column, lookups: list[syntax.Lookup], clauses: syntax.Clauses
    ) -> WrittenQuery:
        return WrittenQuery(items, relation.field, lookups, clauses)

    def sort_terms(self, *terms: SortTerm) -> list[SortTerm]:
        return list(terms)

    def sort_term(self, expression: syntax.Node, direction: Token | None) -> SortTerm:
        return SortTerm(expression, direction is not None and direction.type == "DESC")
