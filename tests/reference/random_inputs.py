"""Random records and ticks for the random plans: out of order, with gaps, from wrong clocks, and damaged."""

from datetime import UTC, datetime, timedelta

from tests.reference.model import Record, Tick

START = datetime(2025, 3, 1, tzinfo=UTC)
TEXTS = ["", "a", "ab", "aba", "abab", "b", "A", "it's", "7", "-2.5", " 1e3", "1e999", "nan", "a\nb", "é%_", "x" * 40]
BIG = [0, 1, -1, 7, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
WILD = [0.0, -0.0, 0.1, 1.5, -3.0, 1e16, 2.0**63, 1.7e308, -1.7e308, 5e-324]
UNREADABLE = ['"-"', '""', '"NaN"', "NaN", "Infinity", "-Infinity", "[]"]
# Gaps and skews that equal the plans' durations, or the time model's, try both sides of each boundary.
GAPS = [3, 10, 30, 35, 40, 60, 120, 599, 600, 601, 1800, 86_400, 86_410, 100_000, 200_000]
SKEWS = [-4000, -60, -10, -5, -2, -2, -1, -1, -0.000001, 1, 5, 6, 50, 60, 3600, 86_401]


def random_events(random, length):
    devices = random.choice(["a", "ab", "aaaab", "abcde"])
    ports = random.choice([[1], [1], [0, 1, -1]])
    nulls, damage = (random.choice(odds) for odds in ([0, 0.05, 0.3], [0, 0, 0.1]))
    skews, gaps, pauses = (random.choice(odds) for odds in ([0, 0.1, 0.3], [0, 0.01, 0.05, 0.15], [0, 0, 0, 0.03]))
    # Device a may have a clock that is always slow or fast, or keep its records and upload them now and then.
    offset, upload_every = random.choice([(0, 0)] * 5 + [(-45, 0), (-10_800, 0), (3600, 0), (0, 20), (0, 3600)])
    now, level, paused = START, 3.0, False
    events, kept = [], []
    while len(events) < length:
        if random.random() < (0.2 if paused else pauses):
            events.append(Tick("pause" if (paused := not paused) else "resume"))
        if random.random() < gaps:
            gap = timedelta(seconds=random.choice(GAPS))
            events += _ticks(random, now, gap)
            # If the feed has only stalled, it goes on from where it was.
            now += gap * (random.random() < 0.8)
        now += timedelta(seconds=random.choice([0, 0.5, 1, 1, 1, 2]))
        level = random.randint(-8, 32) / 4 if random.random() < 0.4 else level
        device = random.choice(devices)
        skew = (random.choice(SKEWS) if random.random() < skews else 0) + offset * (device == "a")
        fields = {"device": device, "port": random.choice(ports), "ts": now + timedelta(seconds=skew)}
        fields |= {name: None if random.random() < nulls else value for name, value in _values(random, level).items()}
        record = Record(fields, now, _damage(random) if random.random() < damage else {})
        (kept if upload_every and device == "a" else events).append(record)
        if kept and (now - kept[0].arrival >= timedelta(seconds=upload_every) or len(kept) > 25):
            events += [record._replace(arrival=now) for record in kept]
            kept = []
    return events[:length]


def _ticks(random, start, gap):
    kinds = random.choice([[], [], ["advance"], ["idle"], ["idle", "idle", "idle"], ["idle", "advance", "idle"]])
    return [Tick(kind, start + gap * (n + 1) / len(kinds)) for n, kind in enumerate(kinds)]


def _values(random, level):
    return {
        "level": level,
        "load": 1e16 if random.random() < 0.02 else random.uniform(0, 100),
        "wild": random.choice(WILD),
        "count": random.randint(-3, 6),
        "big": random.choice(BIG),
        "ok": random.random() < 0.6,
        "note": random.choice(TEXTS),
    }


def _damage(random):
    names = random.sample(["level", "level", "load", "wild", "count", "big", "ok", "ts"], random.choice([1, 1, 2]))
    return {name: random.choice(UNREADABLE) for name in names}
