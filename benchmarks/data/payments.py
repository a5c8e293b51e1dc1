"""Eight hours of card payments, from a seed. Each is authorised, and nearly all are captured within ten minutes."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data.readings import FIRST_TS, labels
from benchmarks.data.reference import HOUR, MINUTE, SECOND

END = FIRST_TS + 9 * HOUR
"""The time of the last records, by which all the others' timers are due."""

_CLOSING, _SPREE = 64, 6
_RARE = 0.0005


@lru_cache(1)
def payments(count: int) -> pa.Table:
    """A few are never captured, a few are sent twice, and a few cards are used six times in a row."""
    draw, numbers = np.random.default_rng(1), np.arange(count)
    cards = draw.integers(count // 4, size=count)
    for first in np.flatnonzero(draw.random(count) < _RARE / _SPREE):
        cards[first : first + _SPREE] = cards[first]
    cards[:_SPREE] = cards[0]
    authorised = FIRST_TS + numbers * 8 * HOUR // count
    common = {
        "payment": labels("pay-{:07}", numbers),
        "card": labels("card-{:06}", cards),
        "amount": draw.integers(100, 20_000, count) / 100,
    }

    def events(kind: str, times: np.ndarray) -> pa.Table:
        ids = pc.binary_join_element_wise(common["payment"], kind[0], "-")
        return pa.table({**common, "ts": times, "event_id": ids, "kind": pa.repeat(kind, count)})

    closing = events("capture", np.full(count, END)).slice(0, _CLOSING)
    for column in ("payment", "event_id"):
        closing = closing.set_column(closing.column_names.index(column), column, labels("end-{}", np.arange(_CLOSING)))
    parts = [
        events("authorisation", authorised),
        events("authorisation", authorised + 30 * SECOND).filter(draw.random(count) < _RARE),
        events("capture", authorised + draw.integers(MINUTE, 10 * MINUTE, count)).filter(draw.random(count) > _RARE),
        closing,
    ]
    return pa.concat_tables(parts).sort_by("ts")
