"""Nexmark: the suite's queries on 400,000 events, each as an app of one worker that writes to a topic.

The plans and their references are in `benchmarks/nexmark`. People, auctions and bids are JSON in a topic each, where
the suite has one source for all. People and auctions are keyed by their ids, and bids by their auction. A plan declares
only the fields that it reads, and its rate is of the records in its own topics. The suite's watermark is 4 s behind, so
that is the plans' `GRACE`. Each query runs once, since there are so many.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.auctions import SIDE_INPUT, events, with_closing
from benchmarks.data.messages import as_json
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Measurement
from benchmarks.nexmark.queries import QUERIES, Query, compare


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    yield [_entry(bench.kafka, query, bench.share(15)) for query in QUERIES]


def _entry(kafka: Kafka, query: Query, count: int) -> Entry:
    streams = {name: with_closing(events(count)[name]) for name in query.sources}
    plan = query.plan.replace(f"TOPIC '{query.name}'", "TOPIC '{app}.result'")
    for name, stream in streams.items():
        topic = kafka.shared(f"nexmark-{name}-{count}", lambda stream=stream: as_json(stream))
        plan = plan.replace(f"TOPIC '{name}'", f"TOPIC '{topic}'")

    def run() -> Measurement:
        with tocsin.new_app(kafka, plan, topic) as app:
            rows = [("key", "value"), *SIDE_INPUT.items()]
            (app.folder / "side_input.csv").write_text("".join(f"{key},{value}\n" for key, value in rows))
            worker = app.run_to_end()
            output = kafka.read(f"{app.name}.result")
            values = list(dict(output).values()) if query.updates else [value for _, value in output]
        expected = query.expected(count)
        compare(expected, _decoded(values, expected))
        return tocsin.measurement([worker], [])

    return Entry(f"{tocsin.NAME}, {query.name}", tocsin.version(), run, sum(map(len, streams.values())), most_runs=1)


def _decoded(values: list[bytes], like: pa.Table) -> pa.Table:
    types = dict(zip(like.column_names, map(str, duckdb.from_arrow(like).types), strict=True))
    with tempfile.NamedTemporaryFile(prefix="tocsin-bench-") as file:
        file.write(b"\n".join(values))
        file.flush()
        return duckdb.read_json(file.name, columns=types, format="newline_delimited").to_arrow_table()
