"""Expiries and forgotten keys, most of which are run by kernels and never reach the heap of timers."""

from random import Random

import pytest

from tests.support.driver import READINGS, Driver
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers

SILENT = "INDEX seen ON s TTL {ttl} RULE silent ON seen WHEN expired AND v > 5 DO ALERT 'log'\n"


def test_keys_that_come_once_cost_no_timers_of_their_own(monkeypatch):
    timers, set_timer = [], Timers.set
    monkeypatch.setattr(Timers, "set", lambda *given: timers.append(given) or set_timer(*given))
    driver = Driver(READINGS + "FORGET AFTER 10m " + SILENT.format(ttl="5m"), taps=False)
    driver.feed((f"k{n}", n, 9 if n == 1000 else 0) for n in range(5000))
    assert driver.events("key") == [("firing", 1300, {"k": "k1000"}), ("resolved", 1600, {"k": "k1000"})]
    assert driver.engine.keys == 601
    assert len(timers) < 100


def test_entries_that_expire_together_do_so_in_the_order_of_their_keys():
    keys = ["b", "aaa", "c" * 40, "ab", "a", "ba"]
    driver = Driver(READINGS + SILENT.format(ttl="1m")).feed([*((key, 0, 9) for key in keys), ("z", 100, 0)])
    assert [firing.key["k"] for firing in driver.firings] == sorted(keys)


DUMPING = "RULE high ON s WHEN v > 8 FOR 5s DO ALERT 'log', DUMP -2 TO 2"
SHORTER = "SELECT SUM(v : 2) AS two STREAM t FROM s FORGET AFTER 20s RULE high ON t WHEN two > 12 DO ALERT 'log'"


@pytest.mark.parametrize(
    ("ttl", "other_ttl", "forget", "more"),
    [(20, 33, 50, DUMPING), (20, 20, 20, DUMPING), (40, 10, 30, DUMPING), (20, 10, 70, SHORTER)],
    ids=["expiries first", "all at once", "forgotten with an entry", "two lifetimes"],
)
def test_kernels_and_the_heap_give_the_same_outputs_in_the_same_order(monkeypatch, ttl, other_ttl, forget, more):
    plan = f"""{READINGS} FORGET AFTER {forget}s {SILENT.format(ttl=f"{ttl}s")}
    INDEX other ON s TTL {other_ttl}s RULE gone ON other WHEN expired AND v = 3 EACH DO ALERT 'log'
    {more}"""
    random, time, records = Random(ttl + forget), 0, []
    for _ in range(1500):
        time += random.choices([0, 1, 45], [70, 29, 1])[0]
        records.append((f"k{random.randrange(300)}", time, random.randrange(10)))

    def outputs(batch):
        driver = Driver(plan).feed(records[:700], batch=batch)
        driver = (driver.restart() if batch else driver).feed(records[700:], batch=batch)
        return driver.events("rule", "key", "index"), driver.streams, driver.dumps(), driver.engine.keys

    by_kernels = outputs(None)
    assert len(by_kernels[0]) > 300
    assert outputs(7) == by_kernels
    monkeypatch.setattr(Deadlines, "fire_by", lambda *_: None)
    assert outputs(None) == by_kernels
