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

from benchmarks.contenders import bare, tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Measurement, RunError
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import messages, readings

BYTES, RESTORE_RATIO = "bytes a key", "restore over bare read"


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    keys, active = fleet.share(records, 3), readings(fleet.share(records, 10))
    early, late = active[: len(active) // 2], active[len(active) // 2 :]
    others = range(len({reading.device for reading in early}), keys)
    early += [early[-1]._replace(device=f"new-{n:06}", temp=65 + n % 1000 / 100) for n in others]

    def run() -> Measurement:
        with tocsin.new_app(kafka, fleet.PLAN) as app:
            with app.worker() as first:
                empty = first.resident_bytes
                kafka.load(app.topic, messages(early))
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
                    "restore s": seconds,
                    "bare read s": bare_seconds,
                    RESTORE_RATIO: seconds / bare_seconds,
                }
                kafka.load(app.topic, messages(late))
                app.await_commit(second, len(early) + len(late))
                finished.append(second.stop())
            return tocsin.measurement(finished, app.firings(), figures)

    yield [Entry(tocsin.NAME, tocsin.version(), run, len(early) + len(late), fleet.firings(len(active)))]
