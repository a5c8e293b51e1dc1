"""What 10,000 users do on a site, from a seed. There is one record in each millisecond."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from benchmarks.data.readings import FIRST_TS, labels

_USERS = 10_000
_KINDS = {"fail": 0.1, "ok": 0.1, "password": 0.01, "view": 0.79}


@lru_cache(1)
def logins(records: int) -> pa.Table:
    """Each user has two addresses. A small input has fewer users, so that it has matches too."""
    draw = np.random.default_rng(1)
    users = draw.integers(min(_USERS, records // 6), size=records)
    return pa.table(
        {
            "account": labels("user-{:05}", users),
            "ts": FIRST_TS + np.arange(records),
            "kind": pa.array(list(_KINDS)).take(draw.choice(len(_KINDS), records, p=list(_KINDS.values()))),
            "ip": labels("2001:db8::{:x}", 2 * users + draw.integers(2, size=records)),
        }
    )
