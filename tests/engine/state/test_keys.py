"""PARTITION BY, UNION, `a + b` and the caps, on one engine."""

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.language import limits

PAYMENTS = "DECLARE id STRING KEY, ts TIMESTAMP, card STRING, amount DOUBLE STREAM pay TOPIC 'p' TIME ts\n"
TWO = """DECLARE k STRING KEY, ts TIMESTAMP, x BIGINT STREAM a TOPIC 'a' TIME ts
DECLARE k STRING KEY, ts TIMESTAMP, x DOUBLE, y STRING STREAM b TOPIC 'b' TIME ts
"""


def test_windows_go_by_the_new_key_and_the_old_one_leaves_no_state():
    driver = Driver(
        PAYMENTS
        + """SELECT id, COUNT(* : 1m) AS n STREAM cards FROM pay WHERE amount > 0 PARTITION BY card
        RULE fast ON cards WHEN n >= 3 DO ALERT 'log'"""
    )
    driver.feed([("p1", 1, "c", 5), ("p2", 2, "d", 5), ("p3", 3, "c", 0), ("p4", 4, "c", 5)]).restart()
    driver.feed([("p5", 5, "c", 5)])
    assert driver.events("key", "index", "record") == [("firing", 5, {"card": "c"}, 2, {"id": "p5", "n": 3})]
    assert driver.engine.keys == 2


def test_a_null_key_is_a_dead_letter_for_that_stream_alone():
    driver = Driver(
        PAYMENTS + "SELECT amount STREAM cards FROM pay PARTITION BY card SELECT amount STREAM every FROM pay"
    ).feed([("p1", 1, None, 5), ("p2", 2, "c", 6)])
    assert (driver.column("cards", "amount"), driver.column("every", "amount")) == ([6], [5, 6])
    [letter] = driver.dead_letters
    assert (letter.stream, letter.reason, letter.record["id"]) == ("cards", "the key card is NULL", "p1")


def test_a_key_that_holds_the_old_one_needs_no_shuffle():
    driver = Driver(PAYMENTS + "SELECT SUM(amount : 1m) AS total STREAM both FROM pay PARTITION BY card, id")
    driver.feed([("p", 1, "c", 1), ("p", 2, "d", 2), ("p", 3, "c", 4)])
    assert not driver.plan.shuffles
    assert [(key, row["total"]) for key, row in driver.streams["both"]] == [
        (("c", "p"), 1),
        (("d", "p"), 2),
        (("c", "p"), 5),
    ]


def test_a_union_merges_by_time_whichever_topic_is_read_first():
    driver = Driver(TWO + "SELECT x, y STREAM u FROM b UNION a")
    driver.feed([("k", 1, 1), ("k", 3, 3), ("k", 5, 5)], "a").restart()
    assert driver.streams["u"] == []
    driver.feed([("k", 2, 2.5, "two"), ("k", 3, 3.5, "three")], "b").restart().finish()
    assert [tuple(row.values()) for _, row in driver.streams["u"]] == [
        (1.0, None),
        (2.5, "two"),
        (3.5, "three"),
        (3.0, None),
        (5.0, None),
    ]


def test_a_union_of_one_source_gives_its_sides_in_turn():
    driver = Driver(
        READINGS
        + """SELECT v STREAM low FROM s WHERE v < 3 SELECT v * 10 AS v STREAM high FROM s WHERE v > 1
        SELECT v * 100 AS v STREAM huge FROM s SELECT v, SUM(v : 2) AS two STREAM u FROM low UNION high UNION huge"""
    ).feed(readings([1, 2, 3]))
    assert driver.column("u", "v") == [1, 100, 2, 20, 200, 30, 300]
    assert driver.column("u", "two") == [None, 101, 102, 22, 220, 230, 330]


def test_a_pair_takes_the_latest_of_the_other_topic_or_nulls():
    driver = Driver(TWO + "SELECT k, a.x AS x, b.x AS limit STREAM p FROM a + b")
    driver.feed([("k", 2, 7.0, ""), ("other", 3, 9.0, ""), ("k", 4, 8.0, "")], "b")
    driver.feed([("k", 1, 1), ("k", 3, 3)], "a").restart().feed([("k", 5, 5)], "a").finish()
    assert [tuple(row.values()) for _, row in driver.streams["p"]] == [("k", 1, None), ("k", 3, 7), ("k", 5, 8)]


def test_a_variable_serves_two_topics_of_one_key():
    driver = Driver(
        "VAR quiet = FALSE\n"
        + TWO
        + """RULE mute ON b WHEN TRUE DO SET ?quiet = y = 'on'
        RULE high ON a WHEN x > 0 AND NOT ?quiet EACH DO ALERT 'log'"""
    )
    driver.feed([("k", 1, 1), ("k", 3, 1), ("k", 5, 1)], "a").feed([("k", 2, 0, "on"), ("k", 4, 0, "off")], "b")
    assert driver.finish().events() == [("fired", 1), ("fired", 5)]


def test_rows_on_their_way_follow_their_fields_through_an_edit():
    driver = Driver(TWO + "SELECT x STREAM u FROM a UNION b").feed([("k", 1, 1)], "a")
    driver.restart(TWO.replace("x BIGINT", "w STRING, x BIGINT") + "SELECT w, x STREAM u FROM a UNION b").finish()
    assert driver.streams["u"] == [("k", {"w": None, "x": 1})]


@pytest.mark.parametrize("batch", [1, 100])
def test_a_key_past_the_cap_is_a_dead_letter_until_another_is_forgotten(monkeypatch, batch):
    monkeypatch.setattr(limits, "KEYS", 2)
    driver = Driver(READINGS + "FORGET AFTER 10s RULE r ON s WHEN TRUE EACH DO ALERT 'log'")
    driver.feed([("a", 0, 1), ("b", 5, 1), ("c", 6, 1), ("b", 7, 1), ("c", 11, 1)], batch=batch)
    assert [(f.key["k"], f.index) for f in driver.firings] == [("a", 0), ("b", 0), ("b", 1), ("c", 0)]
    assert [(letter.key, letter.record["v"]) for letter in driver.dead_letters] == [({"k": "c"}, 1)]
    assert "cap of 2 keys" in driver.dead_letters[0].reason


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_a_record_past_a_windows_cap_is_a_dead_letter(monkeypatch, batch):
    monkeypatch.setattr(limits, "WINDOW_RECORDS", 100)
    driver = Driver(READINGS + "SELECT COUNT(* : 110s) AS n STREAM d FROM s").feed(readings([1] * 115), batch=batch)
    assert driver.column("d", "n") == [*range(1, 101), *[100] * 5]
    assert [letter.time // 10**6 for letter in driver.dead_letters] == list(range(100, 110))
