"""A fleet's readings, from a seed: devices idle near 70 degrees, and now and then run hot."""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

KEYS = 10_000
WINDOW = 20
FIRST_TS = 1_700_000_000_000

_SEED = 1
_BURST = 4  # Hot readings in a row: enough to lift the average past 90.
_FEWEST_PER_KEY = 30  # On average. With fewer, hardly any window would fill.
# Temperatures are counted in hundredths, so a window's sum is exact.
_THRESHOLD_SUMS = (80 * 100 * WINDOW, 90 * 100 * WINDOW)


class Reading(NamedTuple):
    device: str
    ts: int
    temp: float
    pressure: float
    rpm: int
    site: str
    status: str


def key_count(records: int) -> int:
    return max(1, min(KEYS, records // _FEWEST_PER_KEY))


@cache
def readings(records: int) -> list[Reading]:
    """The data set that the workloads share."""
    return list(generate(records, key_count(records)))


def generate(records: int, keys: int, firings_per_record: float = 0.001) -> Iterator[Reading]:
    """The same readings at every call, with keys in random order. A device reports about every ten seconds."""
    step = KEYS // keys
    draw = random.Random(_SEED).random
    burst_chance = firings_per_record * _bursts_per_firing(max(records / keys, _FEWEST_PER_KEY))
    devices = [f"dev-{key:05}" for key in range(keys)]
    sites = [f"plant-{key % 40:02}" for key in range(keys)]
    hot_left = [0] * keys
    earlier: list[deque[int]] = [deque(maxlen=WINDOW - 1) for _ in range(keys)]

    for ts in range(FIRST_TS, FIRST_TS + records * step, step):
        key = int(draw() * keys)
        if draw() < burst_chance:
            hot_left[key] = _BURST
        hundredths = 6500 + int(draw() * 1000)
        if hot_left[key]:
            hot_left[key] -= 1
            hundredths += 12_000
        # An average exactly on a threshold would be decided by the order of a contender's additions.
        # Any other is at least 0.0005 away.
        if sum(earlier[key]) + hundredths in _THRESHOLD_SUMS:
            hundredths += 1
        earlier[key].append(hundredths)
        pressure, rpm = (990 + int(draw() * 50)) / 10, 1400 + int(draw() * 200)
        yield Reading(devices[key], ts, hundredths / 100, pressure, rpm, sites[key], "ok")


def as_json(reading: Reading) -> bytes:
    _, ts, temp, pressure, rpm, site, status = reading
    return (
        f'{{"ts":{ts},"temp":{temp},"pressure":{pressure},"rpm":{rpm},"site":"{site}","status":"{status}"}}'
    ).encode()


def messages(data: Iterable[Reading]) -> Iterator[tuple[str, bytes]]:
    return ((reading.device, as_json(reading)) for reading in data)


def _bursts_per_firing(per_key: float) -> float:
    """Bursts are likelier in a short data set, which ends before most of its episodes do."""
    early_enough_to_fire = per_key - _BURST
    early_enough_to_resolve = per_key - _BURST - WINDOW + 2
    return per_key / (early_enough_to_fire + early_enough_to_resolve)
