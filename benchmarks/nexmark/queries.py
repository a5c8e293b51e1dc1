"""Nexmark's queries, and the check of their results.

`qN.rql` is a plan, whose first lines say where it departs from the query of github.com/nexmark/nexmark. `qN.sql` is the
same query for DuckDB, with no bound on a join and with exact counts. Two queries have no plan. q12 counts in windows of
the wall clock, whose result could not be repeated. q19 keeps each auction's ten highest bids, which takes retractions.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.data.auctions import SIDE_INPUT, events, with_closing
from benchmarks.model import RunError

_FOLDER = Path(__file__).parent
_UPDATING = {"q4", "q18"}
_DISTINCT_COUNTS = ("bidders", "auctions")
_EXACT_UP_TO = 4096


@dataclass(frozen=True)
class Query:
    name: str

    @property
    def plan(self) -> str:
        return (_FOLDER / f"{self.name}.rql").read_text()

    @property
    def sources(self) -> list[str]:
        return re.findall(r"STREAM (\w+) TOPIC", self.plan)

    @property
    def updates(self) -> bool:
        """Whether a record of the result replaces the one before it of its key. Only the last is then checked."""
        return self.name in _UPDATING

    def expected(self, count: int) -> pa.Table:
        """Returns DuckDB's result for a run that has read `count` events and their closing records."""
        has_windows = re.search(r"\b(EVERY|SESSION)\b", self.plan)  # Those of the closing records stay open.
        with duckdb.connect() as database:
            database.register("side_input", pa.table({"key": list(SIDE_INPUT), "value": list(SIDE_INPUT.values())}))
            for name, stream in events(count).items():
                database.register(name, _with_times(stream if has_windows else with_closing(stream)))
            return database.sql((_FOLDER / f"{self.name}.sql").read_text()).to_arrow_table()


QUERIES = [Query(f"q{number}") for number in range(23) if number not in (12, 19)]


def compare(expected: pa.Table, found: pa.Table) -> None:
    """Raises `RunError` unless they have the same rows, in any order. Large distinct counts may be 1% apart."""
    if not len(expected):
        raise RunError("The query has no result in so few records, so nothing can be checked. Raise --records.")
    if len(found) != len(expected):
        raise RunError(f"found {len(found):,} rows, and DuckDB has {len(expected):,}")
    order = ", ".join(sorted(expected.column_names, key=lambda name: name.endswith(_DISTINCT_COUNTS)))
    differences = duckdb.sql(
        f"SELECT e, f FROM (FROM expected ORDER BY {order}) e POSITIONAL JOIN (FROM found ORDER BY {order}) f "
        f"WHERE NOT ({' AND '.join(map(_agrees, expected.column_names))}) LIMIT 1"
    ).fetchall()
    if differences:
        raise RunError(f"found {differences[0][1]}, where DuckDB has {differences[0][0]}")


def _agrees(column: str) -> str:
    same = f"e.{column} IS NOT DISTINCT FROM f.{column}"
    if column.endswith(_DISTINCT_COUNTS):
        return f"({same} OR (e.{column} > {_EXACT_UP_TO} AND abs(f.{column} / e.{column} - 1) <= 0.01) IS TRUE)"
    return same


def _with_times(stream: pa.Table) -> pa.Table:
    fields = (
        field.with_type(pa.timestamp("us")) if field.name in ("ts", "expires") else field for field in stream.schema
    )
    return stream.cast(pa.schema(fields))
