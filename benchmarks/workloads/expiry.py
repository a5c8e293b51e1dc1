"""Expiry: timers should cost what is due, and not what is held.

One engine, with no broker, holds an index of a million keys and a rule that fires at each expiry. Every hundredth key
has a short TTL. The clock is moved past that, and then past the others'. The figure is the first step's share of the
time of both, and each step must expire just its own keys.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry, Firing, Measurement
from benchmarks.process import PROGRAMS, run_process

SHARE = "% of the time"


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    keys = bench.share(6)

    def run() -> Measurement:
        process = run_process(sys.executable, PROGRAMS / "expiry.py", str(keys))
        held, steps = json.loads(process.stdout)
        firings = [Firing(key, n, "fired") for n, step in enumerate(steps) for key in step["expired"]]
        few, seconds = steps[0]["seconds"], sum(step["seconds"] for step in steps)
        figures = {"1% expire in s": few, "all expire in s": seconds, SHARE: 100 * few / seconds}
        return Measurement(held, seconds, process.wall_seconds, firings, figures)

    # A firing's number is here the step that it must come in.
    expected = [Firing(f"dev-{n}", 1 if n % 100 else 0, "fired") for n in range(keys)]
    yield [Entry(tocsin.NAME, tocsin.version(), run, keys, expected)]
