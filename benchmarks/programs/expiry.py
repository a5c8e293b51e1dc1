"""Fills an index with so many keys, and expires them in two steps. Prints the count, and each step's time and keys."""

import gc
import json
import sys
import time
from collections import Counter

from tocsin.bootstrap.registry import load_catalog
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import from_file
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND, TIME_MAX, Decoded

PLAN = """
DECLARE device STRING KEY, ts TIMESTAMP, lease DOUBLE STREAM beats TOPIC 'beats' TIME ts
INDEX seen ON beats TTL lease
RULE silent ON seen WHEN expired EACH DO ALERT 'log'
"""
START, SHORT, LONG = 1_700_000_000 * SECOND, 100.0, 1000.0
BATCH = 1000
TICKS = 100


def fill(engine: Engine, keys: int) -> None:
    """The records' times are spread over a minute."""
    for first in range(0, keys, BATCH):
        numbers = range(first, min(first + BATCH, keys))
        rows = [(f"dev-{n}", START + 60 * SECOND * n // keys, LONG if n % 100 else SHORT) for n in numbers]
        decoded = Decoded([list(column) for column in zip(*rows, strict=True)])
        engine.feed("beats", from_file(engine.plan.streams["beats"], decoded, Counter(), TIME_MAX))
    engine.checkpoint()


def expire(engine: Engine, lease: float) -> dict:
    """In ticks, as under a worker, which takes the firings as they come."""
    seconds, expired = 0.0, []
    gc.collect()  # Or one that the filling has earned could fall in the short step.
    for tick in range(1, TICKS + 1):
        began = time.perf_counter()
        engine.advance("beats", START + round(lease * SECOND) + 60 * SECOND * tick // TICKS)
        firings = engine.outputs.take().firings
        seconds += time.perf_counter() - began
        expired += [fired.firing.key["device"] for fired in firings]
    return {"seconds": seconds, "expired": expired}


def main() -> None:
    engine = Engine(check(PLAN, load_catalog()))
    fill(engine, int(sys.argv[1]))
    print(json.dumps([engine.keys, [expire(engine, SHORT), expire(engine, LONG)]]))


if __name__ == "__main__":
    main()
