"""Nexmark's plans give what DuckDB does, on half a minute of events and across a restart."""

import pyarrow as pa
import pytest

from benchmarks.data.auctions import SIDE_INPUT, events, with_closing
from benchmarks.model import RunError
from benchmarks.nexmark.queries import QUERIES, compare
from tests.support.driver import Driver

EVENTS = 10_000


def records(stream, fields):
    """The driver takes times in seconds."""
    columns = [
        stream[name].to_numpy() / 1e6 if name in ("ts", "expires") else stream[name].to_numpy() for name in fields
    ]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.name)
def test_a_query_gives_duckdbs_result(query):
    lookups = {"side_input": {key: (key, value) for key, value in SIDE_INPUT.items()}} if query.name == "q13" else None
    driver = Driver(query.plan, lookups=lookups)
    streams = {
        source.name: records(with_closing(events(EVENTS)[source.name]), [field.name for field in source.fields])
        for source in driver.plan.sources
    }
    for name, stream in streams.items():
        driver.feed(stream[: len(stream) // 2], name)
    driver.restart()
    for name, stream in streams.items():
        driver.feed(stream[len(stream) // 2 :], name)

    output, expected = driver.streams[query.name], query.expected(EVENTS)
    rows = list(dict(output).values()) if query.updates else [row for _, row in output]
    compare(expected, pa.Table.from_pylist(rows, expected.schema))
    assert not driver.dead_letters


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        ({"price": [1, 2]}, {"price": [1]}),
        ({"price": [1, 1, 2]}, {"price": [1, 2, 2]}),
        ({"price": [1, 2]}, {"price": [1, None]}),
        ({"price": [100_000]}, {"price": [100_001]}),
        ({"bidders": [4096]}, {"bidders": [4097]}),
        ({"bidders": [10_000]}, {"bidders": [10_101]}),
        ({"bidders": [10_000, 1]}, {"bidders": [None, 1]}),
        ({"price": []}, {"price": []}),
    ],
)
def test_a_wrong_or_empty_result_is_refused(expected, found):
    with pytest.raises(RunError):
        compare(pa.table(expected), pa.table(found))
