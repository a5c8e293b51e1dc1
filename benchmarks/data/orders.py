"""Orders and their payments, from a seed. A thousand orders come each second, and nearly all are paid within 25 s."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from benchmarks.data.readings import FIRST_TS, labels
from benchmarks.data.reference import SECOND


@lru_cache(1)
def orders_and_payments(count: int) -> tuple[pa.Table, pa.Table]:
    """About one payment in a thousand falls short, and as many come too late, or come twice."""
    draw, numbers = np.random.default_rng(1), np.arange(count)
    times, amounts = FIRST_TS + numbers, draw.integers(100, 20_000, count)
    customers = labels("customer-{:06}", draw.integers(count // 10, size=count))
    orders = pa.table({"id": labels("order-{:08}", numbers), "ts": times, "customer": customers, "amount": amounts})
    paid = np.concatenate([numbers, np.flatnonzero(draw.random(count) < 0.001)])
    delays = draw.integers(-SECOND, 25 * SECOND, len(paid)) + 30 * SECOND * (draw.random(len(paid)) < 0.001)
    payments = {
        "payment": labels("pay-{:08}", np.arange(len(paid))),
        "ts": times[paid] + delays,
        "order_id": labels("order-{:08}", paid),
        "paid": amounts[paid] - 50 * (draw.random(len(paid)) < 0.001),
    }
    return orders, pa.table(payments).sort_by("ts")
