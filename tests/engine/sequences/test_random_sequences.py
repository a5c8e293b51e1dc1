"""Random sequences on random records, against `tests/reference/sequences.py`."""

import operator
import os
import random

import pytest

from tests.reference.sequences import Sequence, Step
from tests.support.driver import Driver
from tocsin.plugin import SECOND

EVENTS = "DECLARE k STRING KEY, ts TIMESTAMP, n BIGINT, kind STRING, ip STRING, v BIGINT STREAM s TOPIC 't' TIME ts\n"
EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", "60"))
COMPARISONS = {"=": operator.eq, "!=": operator.ne, ">": operator.gt}


def random_test(draw, earlier):
    """Gives a part of a condition, as text and as a function."""
    if not earlier or draw.random() < 0.5:
        kinds = draw.sample("abc", draw.choice([1, 1, 2]))
        return f"kind IN ({', '.join(map(repr, kinds))})", lambda record, _: record["kind"] in kinds
    step, field, symbol = draw.choice(earlier), draw.choice(["ip", "v"]), draw.choice(["=", "=", "!=", ">"])

    def holds(record, latest):
        sides = record[field], latest[step][field]
        return None not in sides and COMPARISONS[symbol](*sides)

    return f"{field} {symbol} {step}.{field}", holds


def random_steps(draw):
    texts, steps = [], []
    for n in range(draw.randint(1, 4)):
        times = 0 if n and draw.random() < 0.35 else draw.choice([1, 1, 1, 2, 3])
        parts = [random_test(draw, [step.name for step in steps if step.times]) for _ in range(draw.randint(1, 2))]
        word, join = draw.choice([(" AND ", all), (" AND ", all), (" OR ", any)])
        head = f"s{n}{{{times}}}" if times else f"NOT s{n}"
        texts.append(f"STEP {head} WHEN {word.join(text for text, _ in parts)}")
        steps.append(Step(f"s{n}", lambda *given, p=parts, j=join: j(test(*given) for _, test in p), times))
    return " ".join(texts), steps


def random_records(draw, count, lateness):
    now, records = 100, []
    for n in range(count):
        now += draw.choice([0, 0, 1, 1, 2, 9 * (draw.random() < 0.3)])
        time = now - draw.randint(1, 12) * (draw.random() < lateness)
        ip, v = draw.choice(["x" * 9, "y" * 9, "z", None]), draw.choice([0, 1, 2, None])
        fields = {"k": draw.choice("ppq"), "n": n, "kind": draw.choice("aabc"), "ip": ip, "v": v}
        records.append(fields | {"ts": time, "time": time})
    return records


def matches_of(*drivers):
    firings = [firing for driver in drivers for firing in driver.firings]
    return [(*firing.key.values(), firing.time / SECOND, firing.record["matched.n"]) for firing in firings]


def expected_of(reference):
    return [(key, time, [record["n"] for record in records]) for key, time, records in reference.matches]


def plan(text, within, by=""):
    return f"{EVENTS} SEQUENCE m ON s {by} WITHIN {within}s {text} RULE r ON m WHEN TRUE DO ALERT 'log'"


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_batches_restarts_and_idle_time_change_nothing(seed):
    draw = random.Random(seed)
    (text, steps), within = random_steps(draw), draw.choice([3, 10, 40])
    reference, driver = Sequence(steps, within), Driver(plan(text, within), taps=False)
    records = random_records(draw, 150, draw.choice([0, 0.2]))
    while records:
        size = draw.randint(1, 50)
        some, records = records[:size], records[size:]
        for record in some:
            reference.feed(record["k"], record)
        driver.feed(some, batch=draw.choice([1, 7, None]), commit=draw.random() < 0.3)
        if draw.random() < 0.2 and (present := reference.watermark + draw.randint(1, within + 2)) > reference.present:
            reference.idle(present)
            driver.tick("idle", present)
        if draw.random() < 0.4:
            driver.restart()
    assert matches_of(driver) == expected_of(reference), text


@pytest.mark.parametrize("seed", range(EXAMPLES // 6))
def test_partitions_and_a_new_key_change_nothing(seed):
    draw = random.Random(-seed)
    text, steps = random_steps(draw)
    records, by_key, by_kind = random_records(draw, 120, 0), Sequence(steps, 10), Sequence(steps, 10)
    for record in records:
        by_key.feed(record["k"], record)
        by_kind.feed(record["kind"], record)
    for reference in (by_key, by_kind):
        reference.idle(10_000)
    parts = [Driver(plan(text, 10)).feed(r for r in records if r["k"] == key).advance(10_000) for key in "pq"]
    assert sorted(matches_of(*parts)) == sorted(expected_of(by_key)), text
    rekeyed = Driver(plan(text, 10, "BY kind")).feed(records[:60]).restart().feed(records[60:]).advance(10_000)
    assert sorted(matches_of(rekeyed)) == sorted(expected_of(by_kind)), text
