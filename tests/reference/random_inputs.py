"""Random records and idle ticks for the random plans."""

from datetime import UTC, datetime, timedelta

from tests.reference.model import Record, Tick

START = datetime(2025, 3, 1, tzinfo=UTC)
TEXTS = ["", "a", "ab", "aba", "abab", "b", "A", "it's", "7", "-2.5", " 1e3", "1e999", "nan", "a\nb", "é%_", "x" * 40]
BIG = [0, 1, -1, 7, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
WILD = [0.0, -0.0, 0.1, 1.5, -3.0, 1e16, 2.0**63, 1.7e308, -1.7e308, 5e-324]
# Gaps that equal the plans' durations try both sides of each boundary.
GAPS = [3, 10, 30, 120, 599, 600, 601, 1800, 86_400, 86_410, 100_000, 200_000]


def random_events(random, length):
    devices = random.choice(["a", "ab", "aaaab", "abcde"])
    ports = random.choice([[1], [1], [0, 1, -1]])
    nulls, late, gaps = (random.choice(odds) for odds in ([0, 0.05, 0.3], [0, 0.1, 0.3], [0, 0.01, 0.05, 0.15]))
    now, level = START, 3.0
    events = []
    while len(events) < length:
        if random.random() < gaps:
            now += timedelta(seconds=random.choice(GAPS))
            if random.random() < 0.5:
                events.append(Tick(now))
                continue
        now += timedelta(seconds=random.choice([0, 0.5, 1, 1, 1, 2]))
        # The skew ahead stays within the minute after which the arrival would replace the time.
        skew = random.choice([-4000, -60, -10, -5, -2, -1, -0.000001, 1, 50]) if random.random() < late else 0
        level = random.randint(-8, 32) / 4 if random.random() < 0.4 else level
        values = {
            "level": level,
            "load": 1e16 if random.random() < 0.02 else random.uniform(0, 100),
            "wild": random.choice(WILD),
            "count": random.randint(-3, 6),
            "big": random.choice(BIG),
            "ok": random.random() < 0.6,
            "note": random.choice(TEXTS),
        }
        fields = {"device": random.choice(devices), "port": random.choice(ports), "ts": now + timedelta(seconds=skew)}
        events.append(Record(fields | {n: None if random.random() < nulls else v for n, v in values.items()}, now))
    return events
