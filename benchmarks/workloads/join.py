"""Join: each order with its payments of the 30 s before and after it, and a record for each payment that falls short.

Two million orders are keyed by their id, and about as many payments by their own, so the payments need a new key. Each
order is a key of its own, and some 55,000 records wait at any time. Flink has its interval join. Neither is given any
grace, since both topics are in order. DuckDB says which pairs there must be.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from benchmarks.bench import Bench
from benchmarks.contenders import flink, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.messages import as_json
from benchmarks.data.orders import orders_and_payments
from benchmarks.data.reference import SECOND
from benchmarks.model import Entry, Firing, Input

PLAN = """\
DECLARE id STRING KEY, ts TIMESTAMP, customer STRING, amount BIGINT STREAM orders TOPIC '{topic}' TIME ts
DECLARE payment STRING KEY, ts TIMESTAMP, order_id STRING, paid BIGINT STREAM payments TOPIC '{payments}' TIME ts
SELECT customer, amount - paid AS owed STREAM short
FROM orders JOIN payments ON orders.id = payments.order_id WITHIN 30s GRACE 0s
WHERE paid < amount INTO TOPIC '{app}.short'
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, count = bench.kafka, bench.share(3)
    orders = kafka.shared(f"orders-{count}", lambda: as_json(orders_and_payments(count)[0]))
    payments = kafka.shared(f"order-payments-{count}", lambda: as_json(orders_and_payments(count)[1]))
    given = Input(orders, *_expected(count))
    plan = PLAN.replace("{payments}", payments)
    yield [
        *tocsin.one_and_two_workers(kafka, plan, given, lambda app: _read(kafka.read(f"{app.name}.short"))),
        flink.entry(bench, "Join", given, _read, other_topic=payments, holds_records=True),
    ]


@cached
def _expected(count: int) -> tuple[int, list[Firing]]:
    """Returns the number of records in both topics, and the pairs."""
    orders, payments = orders_and_payments(count)
    pairs = duckdb.sql(
        "SELECT id, amount - paid, customer FROM orders JOIN payments ON id = order_id "
        f"WHERE abs(orders.ts - payments.ts) <= {30 * SECOND} AND paid < amount"
    )
    return len(orders) + len(payments), [Firing(*pair) for pair in pairs.fetchall()]


def _read(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    rows = ((key.decode(), json.loads(value)) for key, value in output)
    return [Firing(order, row["owed"], row["customer"]) for order, row in rows]
