"""Network flows, from a seed: 10,000 a second, drawn from 100,000 pairs of addresses by Zipf's law."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from benchmarks.data.readings import FIRST_TS, labels
from benchmarks.data.reference import MINUTE

CLOSING = "10.9.9.9"
"""The source of the last records, which take every partition's clock past the others' periods. Their own stays open."""

_PAIRS, _PROBES, _A_MINUTE = 100_000, 64, 600_000
_SCAN_PORTS = 150


@lru_cache(2)
def flows(records: int) -> pa.Table:
    """They are keyed by their probe. Most go to three ports, but the first pair to be seen scans many."""
    draw, size = np.random.default_rng(1), records - _PROBES
    weights = 1 / np.arange(1, _PAIRS + 1)
    pairs = draw.permutation(_PAIRS)[draw.choice(_PAIRS, size, p=weights / weights.sum())]
    ports = draw.choice([53, 80, 443], size)
    pairs[:_SCAN_PORTS], ports[:_SCAN_PORTS] = pairs[0], 1000 + np.arange(_SCAN_PORTS)
    times = FIRST_TS + np.arange(size) * MINUTE // _A_MINUTE
    ordinary = {
        "probe": labels("probe-{}", draw.integers(_PROBES, size=size)),
        "ts": times,
        "src": pa.array([f"10.{n // 250}.0.{n % 250}" for n in range(1000)]).take(pairs % 1000),
        "dst": labels("192.0.2.{}", pairs // 1000),
        "port": ports,
        "bytes": draw.integers(40, 100_040, size),
    }
    end = (int(times[-1]) // (10 * MINUTE) + 1) * 10 * MINUTE + 5 * MINUTE
    closing = [
        {"probe": f"probe-{n}", "ts": end, "src": CLOSING, "dst": CLOSING, "port": 0, "bytes": 0}
        for n in range(_PROBES)
    ]
    return pa.concat_tables([pa.table(ordinary), pa.Table.from_pylist(closing)])
