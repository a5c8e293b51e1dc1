"""`app.query` answers a query from an app's committed state."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from tocsin.api.connection import Connection
from tocsin.api.shown import Rows, Shown, arrow_columns
from tocsin.api.table import Table
from tocsin.common.errors import UsageError
from tocsin.plugin import Field, did_you_mean, to_json


@dataclass(frozen=True, kw_only=True)
class Freshness(Shown):
    """This says how recent an answer is."""

    as_of: datetime
    """All that was committed before this time is in the answer."""
    committed: datetime | None
    """This is the time of the newest commit in it."""
    lag: int
    """The workers have yet to commit this many input records."""


class Answer(Table):
    """An answer is a table of a query's rows, with their `freshness`."""

    def __init__(self, fields: Sequence[Field], rows: Rows, freshness: Freshness) -> None:
        super().__init__(partial(arrow_columns, fields, rows))
        self._fields, self._rows, self.freshness = fields, rows, freshness

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self._fields]

    @property
    def json(self) -> list[dict[str, Any]]:
        """Returns the rows as `tocsin query --json` prints them."""
        return [to_json(self._fields, row) for row in self._rows]


def answer(connection: Connection, text: str, values: Mapping[str, object]) -> Answer:
    from tocsin.server.queries.answerer import Answerer  # It brings in the engine.

    values = query_values(text, values)
    with connection.lent(Answerer, connection.catalog, connection.settings.registry) as answerer:
        view, freshness = answerer.hub_for(text, values).scanned(text)
        return Answer(view.query.fields, view.rows(), Freshness.of(freshness))


def query_values(text: str, values: object) -> dict[str, object]:
    """Returns the values by name, without any `?` in front. Raises `UsageError` if they are no such dict.

    Spare values do no harm, unless one is misspelt and so leaves the plan's LET of that name in force.
    """
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise UsageError("a query's values are a dict by name: write ?device in the query, and give {'device': ...}")
    named = {name.removeprefix("?"): value for name, value in values.items()}
    used = set(re.findall(r"\?(\w+)", text))
    for name in named.keys() - used:
        if hint := did_you_mean(name, sorted(used - named.keys())):
            raise UsageError(f"the query has no ?{name}: {hint}")
    return named
