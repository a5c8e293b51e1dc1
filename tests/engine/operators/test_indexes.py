"""INDEX: entries, expiry, tombstones, and groups of live entries."""

import pytest

from tests.support.driver import READINGS, Driver

SEEN = READINGS + "INDEX seen ON s\n"
SILENT = "RULE silent ON seen WHEN expired DO ALERT 'log'\n"
PODS = """DECLARE pod STRING KEY, ts TIMESTAMP, service STRING, load DOUBLE STREAM beats TOPIC 'b' TIME ts
INDEX pods ON beats TTL 30s
"""


def test_an_entry_of_time_1_is_alive_at_121_and_expired_at_122():
    driver = Driver(SEEN + SILENT).feed([("a", 1, 5)]).advance(121)
    assert driver.firings == []
    driver.restart().advance(122).feed([("a", 200, 6)])
    assert [(f.status, f.time // 10**6, f.record["v"], f.index) for f in driver.firings] == [
        ("firing", 121, 5, 1),
        ("resolved", 200, 6, 2),
    ]


def test_an_older_record_leaves_the_entry_alone():
    driver = Driver(SEEN).feed([("a", 10, 1), ("a", 9, 2), ("a", 10, 3)]).advance(999)
    assert list(zip(driver.column("seen", "v"), driver.column("seen", "expired"), strict=True)) == [
        (1, False),
        (3, False),
        (3, True),
    ]


def test_a_ttl_field_can_bring_the_deadline_forward():
    driver = Driver(READINGS + "INDEX seen ON s TTL v\n" + SILENT)
    driver.feed([("a", 0, 500), ("a", 1, 2.5), ("b", 2, None)]).advance(1000)
    assert driver.events("key") == [("firing", 3.5, {"k": "a"}), ("firing", 122, {"k": "b"})]


def test_with_ttl_none_nothing_expires_and_an_edit_counts_from_the_last_record():
    driver = Driver(READINGS + "INDEX seen ON s TTL NONE\n" + SILENT).feed([("a", 0, 1)]).advance(10**6)
    assert driver.firings == []
    assert driver.restart(READINGS + "INDEX seen ON s TTL 1m\n" + SILENT).events() == [("firing", 60)]


def test_an_expiry_leaves_the_sources_windows_as_they_were():
    driver = Driver(SEEN + "SELECT SUM(v : 30s) AS total STREAM d FROM s")
    driver.feed([("a", 0, 1), ("b", 500, 0), ("a", 10, 2)])
    assert driver.column("d", "total") == [1, 0, 3]


@pytest.mark.parametrize(("back_at", "expected"), [(179, []), (181, [("firing", 180), ("resolved", 181)])])
def test_a_timer_completes_for(back_at, expected):
    driver = Driver(SEEN + "RULE silent ON seen WHEN expired FOR 1m DO ALERT 'log'")
    driver.feed([("a", 0, 1)]).advance(150).restart().feed([("a", back_at, 1)]).advance(290)
    assert driver.events() == expected


def test_a_timer_completes_a_throttle():
    driver = Driver(READINGS + "INDEX seen ON s TTL NONE RULE hot ON seen WHEN v > 5 THROTTLE 1m DO ALERT 'log'")
    driver.feed([("a", 0, 9), ("a", 1, 0), ("a", 2, 8)]).advance(500)
    assert driver.events() == [("firing", 0), ("resolved", 1), ("firing", 60)]


def test_a_tombstone_retires_a_key_with_no_expiry():
    driver = Driver(SEEN + SILENT).feed([("a", 0, 1), ("b", 200, 1)]).retire("a").retire("b").restart().advance(999)
    assert driver.events("reason") == [("firing", 120, None), ("resolved", 120, "the key was retired")]


def test_nothing_expires_at_the_end_of_a_file():
    assert Driver(SEEN + SILENT).feed([("a", 0, 1), ("b", 100, 1)]).finish().firings == []


def test_an_index_by_another_key_and_on_a_signal():
    driver = Driver(
        """DECLARE k STRING KEY, ts TIMESTAMP, site STRING STREAM s, 10 TOPIC 't' TIME ts
        INDEX sites ON s BY site TTL 15s INDEX own ON s TTL 15s
        RULE site ON sites WHEN expired DO ALERT 'log' RULE device ON own WHEN expired DO ALERT 'log'"""
    ).feed([("a", 0, "x"), ("b", 10, "x"), ("c", 20, "y")])
    assert sorted((f.rule, f.time // 10**6, *f.key.values()) for f in driver.advance(26).firings) == [
        ("device", 15, "a"),
        ("device", 25, "b"),
        ("site", 25, "x"),
    ]


def test_live_groups_follow_moves_filters_expiries_and_tombstones():
    driver = Driver(PODS + "SELECT COUNT(*) AS n, MAX(load) AS top STREAM up FROM pods WHERE load < 9 GROUP BY service")
    driver.feed([("p", 0, "web", 1), ("q", 1, "web", 5), ("r", 2, "web", 3)]).restart()
    driver.feed([("q", 3, "db", 5), ("r", 4, "web", 99), ("s", 5, "web", 2)]).restart().retire("s").advance(31)
    assert [(key, *row.values()) for key, row in driver.streams["up"]] == [
        ("web", 1, 1),
        ("web", 2, 5),
        ("web", 3, 5),
        ("web", 2, 3),
        ("db", 1, 5),
        ("web", 1, 1),
        ("web", 2, 2),
        ("web", 1, 1),
        ("web", 0, None),
    ]


def test_too_few_pods_for_a_while_fires_with_no_further_record():
    driver = Driver(
        PODS
        + """SELECT COUNT(*) AS n STREAM up FROM pods GROUP BY service
        RULE few ON up WHEN n < 2 FOR 5s DO ALERT 'log'"""
    )
    driver.feed([("p", 0, "web", 1), ("q", 1, "web", 1), ("q", 20, "web", 1)]).advance(40)
    assert driver.events("record") == [("firing", 35, {"n": 1})]


def test_a_change_to_a_large_group_commits_little():
    driver = Driver(PODS + "SELECT SUM(load) AS total STREAM up FROM pods GROUP BY service")
    driver.feed([(f"p{n}", 0, "web", 1) for n in range(2000)], commit=True)
    changes = driver.feed([("p7", 1, "web", 1e16), ("p7", 2, "web", 2)]).checkpoint()
    assert sum(map(len, changes.values())) < 1000
    assert driver.restart().feed([("p8", 3, "web", 2)]).column("up", "total")[-2:] == [2001, 2002]
