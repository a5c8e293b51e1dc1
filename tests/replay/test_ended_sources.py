"""What ended sources do. Each story runs as files do, and as topics do on several partitions and drivers."""

from random import Random

import pytest

from tests.support.driver import built_in
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.shuffle import exchange
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND
from tocsin.replay.coordinator import Coordinator
from tocsin.replay.driver import Driver
from tocsin.replay.inputs.batches import BatchInput
from tocsin.replay.partition import Partition

DECLARE = "".join(f"DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM {s} TOPIC '{s}' TIME ts\n" for s in "ab")
# How many partitions and drivers there are.
LAYOUTS = [(1, 1), (3, 1), (3, 2), (4, 4)]


def batches(records, size):
    for start in range(0, len(records), size):
        keys, seconds, values = zip(*records[start : start + size], strict=True)
        times = [second * SECOND for second in seconds]
        yield Batch(keys, times, times, [keys, times, values])


def replayed(text, records, layout, size=2, alike=False):
    """A record is its key, its second and its value. Unless `alike`, the topics place a key differently."""
    plan, (count, processes) = check(text, built_in()), layout

    def place(source, key):
        return (ord(key) + (0 if alike else ord(source))) % count

    partitions = [
        Partition(
            [Engine(plan, n, partitions=count)],
            [BatchInput(s, batches([r for r in own if place(s, r[0]) == n], size)) for s, own in records.items()],
        )
        for n in range(count)
    ]
    drivers, coordinator = [Driver(partitions[n::processes]) for n in range(processes)], Coordinator([plan], processes)
    requests = coordinator.next_round()
    while requests:
        requests = coordinator.next_round(
            [driver.turn(request) for driver, request in zip(drivers, requests, strict=True)]
        )
    outputs = [partition.take_outputs()[0] for partition in partitions]
    assert [refused for each in outputs for refused in each.refused] == []
    firings = [fired.firing for each in outputs for fired in each.firings]
    return sorted(((f.key["k"], f.time // SECOND, f.status, f.record) for f in firings), key=lambda told: told[:3])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(6))
def test_two_groups_pair_the_same_window_whichever_input_ends_first(layout, seed):
    text = f"""{DECLARE}SELECT COUNT(*) AS n STREAM left_side FROM a GROUP BY k EVERY 1m
        SELECT COUNT(*) AS m STREAM right_side FROM b GROUP BY k EVERY 1m
        SELECT n, m STREAM both FROM left_side + right_side
        RULE r ON both WHEN TRUE EACH DO ALERT 'log'"""
    random = Random(seed)
    minutes = {source: random.choice([3, 3, 4, 8]) for source in "ab"}
    counts = {(s, k, m): random.randint(1, 4) for s in "ab" for k in "pqr" for m in range(minutes[s])}
    records = {source: [] for source in "ab"}
    for (source, key, minute), count in counts.items():
        records[source] += [(key, 60 * minute + random.randrange(60), 0) for _ in range(count)]
    records = {source: sorted(own, key=lambda record: record[1]) for source, own in records.items()}
    assert replayed(text, records, layout) == [
        (k, 60 * m, "fired", {"n": counts["a", k, m], "m": counts["b", k, min(m, minutes["b"] - 1)]})
        for k in "pqr"
        for m in range(minutes["a"])
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("settings", [[("p", 5, 7)], []], ids=["ends early", "is empty"])
def test_a_right_side_that_is_over_holds_nothing_up(layout, settings, monkeypatch):
    text = f"""{DECLARE}SELECT v AS most STREAM limits FROM b
        SELECT v, most STREAM both FROM a + limits
        RULE r ON both WHEN v = 0 OR v = 399 EACH DO ALERT 'log'"""
    held, merge = [], exchange.Shuffle.merge

    def watched(self):
        held.append(sum(channel.waiting for each in self.merges.values() for channel in each.channels.values()))
        return merge(self)

    monkeypatch.setattr(exchange.Shuffle, "merge", watched)
    assert replayed(text, {"a": [("p", n, n) for n in range(400)], "b": settings}, layout) == [
        ("p", 0, "fired", {"v": 0, "most": None}),
        ("p", 399, "fired", {"v": 399, "most": 7 if settings else None}),
    ]
    assert max(held) < 20


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("meeting", "silent"),
    [("", [("q", 70)]), ("SELECT v STREAM all_of_them FROM a UNION b", [("p", 160), ("q", 70)])],
    ids=["apart", "meeting"],
)
def test_an_index_follows_its_own_source_and_those_that_it_meets(layout, meeting, silent):
    text = f"{DECLARE}INDEX seen ON a TTL 1m RULE silent ON seen WHEN expired DO ALERT 'log'\n{meeting}"
    records = {"a": [("q", 10, 0), ("p", 50, 0), ("p", 100, 0)], "b": [("p", n, 0) for n in range(0, 1000, 100)]}
    assert [told[:2] for told in replayed(text, records, layout)] == silent


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [1, 50])
def test_a_signal_that_ends_early_follows_the_one_that_it_lines_up_with(layout, size):
    text = """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM a, 1 TOPIC 'a' TIME ts
        DECLARE k STRING KEY, ts TIMESTAMP, w BIGINT STREAM b, 1 TOPIC 'b' TIME ts
        INDEX seen ON a TTL 20s RULE silent ON seen WHEN expired DO ALERT 'log'
        SELECT v, w STREAM both FROM a + b RULE r ON both WHEN v + w = 4 EACH DO ALERT 'log'"""
    records = {"a": [("p", n, n) for n in range(5)], "b": [("p", n, n) for n in range(100)]}
    found = replayed(text, records, layout, size, alike=True)
    assert [told[:3] for told in found] == [("p", 2, "fired"), ("p", 24, "firing")]
