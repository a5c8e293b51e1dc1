"""This module holds an app's committed state under one plan, as far as queries need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tocsin.common.errors import UsageError
from tocsin.engine.expressions.queries import Row
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.inputs.tables import Change
from tocsin.language.check.given_values import Values
from tocsin.language.check.queries import check_query
from tocsin.language.model.plan import Plan
from tocsin.language.model.queries import Query
from tocsin.server.queries.commits import RowChanges
from tocsin.server.queries.relations import Relations
from tocsin.server.queries.views import View


@dataclass(frozen=True)
class Changes:
    """One step, which no answer shows half of."""

    rows: Mapping[str, RowChanges] = field(default_factory=dict)
    tables: Mapping[str, Sequence[Change]] = field(default_factory=dict)
    offsets: Mapping[PartitionId, int] | None = None


class AppState:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.relations = plan, Relations(plan)
        self.rows: dict[str, dict[str, Row]] = {name: {} for name in self.relations.kinds}
        self.tables = {name: LookupTable(table) for name, table in plan.tables.items()}
        self.missing_tables: dict[str, str] = {}
        """The tables that can't be had, each with the reason."""
        self.offsets: Mapping[PartitionId, int] = {}
        """The app had read each input partition up to this offset when it committed these rows."""

    def apply(self, changes: Changes) -> dict[str, list[str]]:
        """Applies one step. Returns, by relation, the ids of the rows that are not as they were."""
        for table, table_changes in changes.tables.items():
            for key, table_row in table_changes:
                self.tables[table].put(key, table_row)
        changed = {}
        for relation, new in changes.rows.items():
            rows = self.rows[relation]
            changed[relation] = [id for id, row in new.items() if row != rows.get(id)]
            for id in changed[relation]:
                if (row := new[id]) is None:
                    del rows[id]
                else:
                    rows[id] = row
        self.offsets = changes.offsets or self.offsets
        return changed

    def check(self, text: str, values: Values | None = None) -> Query:
        return check_query(text, self.plan, self.relations.by_name, values)

    def view(self, text: str, live: bool, values: Values | None = None) -> View:
        query = self.check(text, values)
        for table in (joined.table.name for joined in query.rows.lookups):
            if table in self.missing_tables:
                raise UsageError(f"queries can't read the table {table}: {self.missing_tables[table]}")
        return View(query, self.rows[query.relation], self.tables, live)
