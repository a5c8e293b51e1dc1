"""These classes describe a checked query, and the relations that it may read."""

from collections.abc import Sequence
from dataclasses import dataclass

from tocsin.language.model.expressions import Expression, Total
from tocsin.language.model.relations import LookedUp
from tocsin.language.model.streams import Stream
from tocsin.plugin import Field


@dataclass(frozen=True)
class Relation:
    """A relation is a set of rows that stand until they change. The fields of their key are ordinary columns."""

    stream: Stream
    order: Sequence[str]
    """These columns sort an answer, after its ORDER BY."""
    hidden: Sequence[str] = ()
    """`*` leaves these columns out."""
    has_variables: bool = False
    """If this is set, `?name` reads the column `name`."""


@dataclass(frozen=True)
class QueryStep:
    """A step computes values from each row of a stream that passes the condition."""

    stream: Stream
    values: Sequence[Expression]
    where: Expression | None = None
    lookups: Sequence[LookedUp] = ()


@dataclass(frozen=True)
class Groups:
    """This is a query's GROUP BY. `keys` is the number of its key fields."""

    keys: int
    totals: Sequence[Total]
    rolled_up: bool
    results: QueryStep
    """This step reads a group's key and totals."""


@dataclass(frozen=True)
class Query:
    """A query runs as one step over the rows, and a second over the groups if it has any.

    The last step computes the fields, then the sort terms. With groups, the first computes keys, then operands.
    """

    relation: str
    rows: QueryStep
    groups: Groups | None
    fields: Sequence[Field]
    descending: Sequence[bool]
    """This has the direction of each sort term."""
    limit: int | None
