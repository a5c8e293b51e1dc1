"""A fleet's readings, from a seed: devices idle near 70 degrees, and now and then run hot."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from benchmarks.data.reference import ByKey

KEYS = 10_000
WINDOW = 20
FIRST_TS = 1_700_000_400_000
"""The start of a period of ten minutes."""

_BURST = 4  # Hot readings in a row: enough to lift the average past 90.
_FEWEST_PER_KEY = 30  # On average. With fewer, hardly any window would fill.
_THRESHOLD_SUMS = (80 * 100 * WINDOW, 90 * 100 * WINDOW)
_LAST_RECORDS = 100
"""These share one time, so that the clocks of all partitions end at the same place."""


@lru_cache(3)
def readings(records: int) -> pa.Table:
    """The data set that most workloads share. Keys come in random order, each about every ten seconds."""
    keys = key_count(records)
    return generate(np.random.default_rng(1).integers(keys, size=records), step=KEYS // keys)


def key_count(records: int) -> int:
    return max(1, min(KEYS, records // _FEWEST_PER_KEY))


def generate(keys: np.ndarray, step: int = 1, firings_per_record: float = 0.001) -> pa.Table:
    """Gives a reading for each of the keys' numbers, `step` milliseconds after the one before."""
    draw, records = np.random.default_rng(2), len(keys)
    table = pa.table(
        {
            "device": labels("dev-{:05}", keys),
            "ts": FIRST_TS + step * np.minimum(np.arange(records), records - _LAST_RECORDS),
        }
    )
    own = ByKey(table, "device")
    chance = firings_per_record * _bursts_per_firing(max(records / len(own.names), _FEWEST_PER_KEY))
    is_hot = own.sum(draw.random(records) < chance, own.last(_BURST)) > 0
    hundredths = draw.integers(6500, 7500, records) + 12_000 * is_hot
    # An average exactly on a threshold would be decided by the order of a contender's additions.
    # Any other is at least 0.0005 away.
    while (ties := np.isin(own.sum(hundredths, own.last(WINDOW)), _THRESHOLD_SUMS)).any():
        hundredths += ties
    others = {
        "temp": own.unsorted(hundredths) / 100,
        "pressure": draw.integers(990, 1040, records) / 10,
        "rpm": draw.integers(1400, 1600, records),
        "site": labels("plant-{:02}", keys % 40),
        "status": pa.repeat("ok", records),
    }
    return pa.table({"device": table["device"], "ts": table["ts"], **others})


def labels(pattern: str, numbers: np.ndarray) -> pa.Array:
    return pa.array([pattern.format(number) for number in range(numbers.max() + 1)]).take(numbers)


def _bursts_per_firing(per_key: float) -> float:
    """Bursts are likelier in a short data set, which ends before most of its episodes do."""
    early_enough_to_fire = per_key - _BURST
    early_enough_to_resolve = per_key - _BURST - WINDOW + 2
    return per_key / (early_enough_to_fire + early_enough_to_resolve)
