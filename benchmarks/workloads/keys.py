"""Keys: the fleet's plan with a million keys. How much memory does each take, and how long does a restore?

A worker reads half of a small fleet's readings, and one reading for each further key, which gives that key its whole
window. Bytes a key is the growth of the worker's resident memory, from when it was empty to a second after its last
commit. A second worker then restores that state, and its time from assignment to ready is set against a bare read of
the state topic. It goes on with the other half, so the firings are right only if the state was. The peak is the higher
of the two workers'. Reads /proc, so it needs Linux.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.contenders import bare, tocsin
from benchmarks.data.messages import as_json
from benchmarks.data.readings import labels, readings
from benchmarks.model import Entry, Measurement, RunError
from benchmarks.workloads import fleet

BYTES, RESTORE = "bytes a key", "restore s"


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, keys, active = bench.kafka, bench.share(6), readings(bench.share(20))
    early, late = active[: len(active) // 2], active[len(active) // 2 :]
    others = np.arange(keys - len(early["device"].unique()))
    columns = {name: pa.repeat(early[name][-1], len(others)) for name in early.column_names}
    columns |= {"device": labels("new-{:06}", others), "temp": 65 + others % 1000 / 100}
    early = pa.concat_tables([early, pa.table(columns)])

    def run() -> Measurement:
        with tocsin.new_app(kafka, fleet.PLAN) as app:
            with app.worker() as first:
                empty = first.resident_bytes
                kafka.load(app.topic, as_json(early))
                app.await_commit(first, len(early))
                time.sleep(1)
                grown, peak = first.resident_bytes - empty, first.peak_bytes - empty
                finished = [first.stop()]
            bare_seconds = bare.read_to_end(kafka, f"{app.name}.state").seconds
            with app.worker() as second:
                restored, seconds = tocsin.restored(second)
                if restored != keys:
                    raise RunError(f"restored {restored:,} keys of {keys:,}")
                figures = {
                    "keys": keys,
                    BYTES: grown / keys,
                    "bytes a key once restored": (second.resident_bytes - empty) / keys,
                    "peak bytes a key": max(peak, second.peak_bytes - empty) / keys,
                    RESTORE: seconds,
                    "bare read s": bare_seconds,
                }
                kafka.load(app.topic, as_json(late))
                app.await_commit(second, len(early) + len(late))
                finished.append(second.stop())
            return tocsin.measurement(finished, app.firings(), figures)

    yield [Entry(tocsin.NAME, tocsin.version(), run, len(early) + len(late), fleet.firings(len(active)))]
