"""Chains at their edges: ties, tombstones, lifetimes of merged topics, files of unequal length, and edits."""

from decimal import Decimal

import pytest

from tests.support.driver import READINGS, Driver

OTHER = "DECLARE k STRING KEY, ts TIMESTAMP, w DOUBLE STREAM o TOPIC 'o' TIME ts\n"
SILENT = "RULE silent ON seen WHEN expired DO ALERT 'log'\n"


def test_two_groups_pair_the_same_minute():
    driver = Driver(
        READINGS
        + """SELECT COUNT(*) AS n STREAM errors FROM s WHERE v > 0 GROUP BY k EVERY 1m
        SELECT COUNT(*) AS n STREAM requests FROM s GROUP BY k EVERY 1m
        SELECT errors.n / requests.n AS share STREAM rate FROM errors + requests"""
    ).feed([("a", 0, 1), ("a", 1, 0), ("a", 60, 1)])
    assert driver.finish().column("rate", "share") == [0.5, 1]


def test_a_partners_tombstone_takes_the_partner_and_leaves_the_entry():
    driver = Driver(READINGS + OTHER + "SELECT w STREAM p FROM s + o INDEX seen ON p\n" + SILENT)
    driver.feed([("a", 0, 5), ("b", 0, 6), ("c", 2, 7)], "o").feed([("a", 1, 0), ("b", 1, 0), ("b", 3, 0)])
    driver.retire("a", "o").retire("b", "o").advance(500, "o").advance(500)
    assert driver.column("p", "w") == [5, 6, None]
    assert driver.events("key") == [("firing", 121, {"k": "a"}), ("firing", 123, {"k": "b"})]


def test_sharing_a_variable_doesnt_share_forget_after():
    driver = Driver(
        f"""VAR mute = FALSE {OTHER} FORGET AFTER 10s {READINGS} INDEX seen ON s
        RULE mute ON o WHEN TRUE DO SET ?mute = w > 0 RULE silent ON seen WHEN expired AND NOT ?mute DO ALERT 'log'"""
    )
    driver.feed([("a", 0, 1)], "s").advance(500, "s").advance(500, "o")
    assert driver.events() == [("firing", 120)]


@pytest.mark.parametrize(("back_at", "expected"), [(150, []), (181, [("firing", 180), ("resolved", 181)])])
def test_a_timer_completes_for_behind_a_where_while_the_entry_stands(back_at, expected):
    driver = Driver(
        READINGS
        + """INDEX seen ON s SELECT expired STREAM vital FROM seen WHERE v > 0
        RULE silent ON vital WHEN expired FOR 1m DO ALERT 'log'"""
    )
    assert driver.feed([("a", 0, 1), ("a", back_at, 0)]).advance(999).events() == expected


@pytest.mark.parametrize(("hold", "at"), [("10s", 130), ("5m", 420)])
def test_a_waiting_for_follows_an_edit(hold, at):
    text = READINGS + "INDEX seen ON s RULE silent ON seen WHEN expired FOR {} DO ALERT 'log'"
    driver = Driver(text.format("1m")).feed([("a", 0, 1)]).advance(150)
    assert driver.restart(text.format(hold)).advance(999).events() == [("firing", at)]


def test_a_live_group_starts_afresh_with_its_index():
    text = READINGS + "SELECT to_integer(v) AS n, 'x' AS site STREAM d FROM s INDEX seen ON d BY {}\n"
    text += "SELECT COUNT(*) AS alive STREAM up FROM seen GROUP BY site"
    driver = Driver(text.format("k")).feed([("a", 0, 1), ("b", 0, 2)]).restart(text.format("n"))
    assert driver.feed([("a", 1, 1)]).advance(999).column("up", "alive") == [1, 2, 1, 0]


@pytest.mark.parametrize("key", ["k", "site"])
def test_the_last_minute_of_a_file_that_ends_early_is_in_its_hour(key):
    minutes = "SELECT 'x' AS site, COUNT(*) AS n STREAM {0}_minutes FROM {0} GROUP BY {1} EVERY 1m\n"
    driver = Driver(
        (READINGS + OTHER + minutes.format("s", key) + minutes.format("o", key))
        + f"SELECT SUM(n) AS n STREAM hours FROM s_minutes UNION o_minutes GROUP BY {key} EVERY 1h"
    )
    driver.feed([("a", 1, 0)]).end("s").feed([("a", 2, 0), ("a", 9000, 0)], "o").end("o").finish()
    assert (driver.column("hours", "n"), driver.dead_letters) == ([2, 1], [])


def test_a_hosts_row_is_found_however_its_address_is_spelt():
    driver = Driver(
        READINGS + "DECLARE net STRING KEY TABLE nets FILE 'n.csv' SELECT net STREAM d FROM s LOOKUP nets ON k",
        lookups={"nets": {net: (net,) for net in ("10.0.0.0/8", "10.0.0.1", "2001:db8::1")}},
    ).feed([("::ffff:10.0.0.1", 0, 0), ("2001:DB8:0::1", 0, 0)])
    assert driver.column("d", "net") == ["10.0.0.1", "2001:db8::1"]


@pytest.mark.parametrize("source", ["s GROUP BY g EVERY 1m", "i GROUP BY g"])
@pytest.mark.parametrize("interval", ["", ", 10"])
def test_exact_types_and_arrays_survive_a_new_key_and_a_restore(source, interval):
    driver = Driver(
        f"""DECLARE k STRING KEY, ts TIMESTAMP, g BOOLEAN, d DECIMAL, r RATIONAL, a INTEGER[2]
        STREAM s{interval} TOPIC 't' TIME ts INDEX i ON s
        SELECT SUM(d), TOPK(d, 1), SUM(r), COUNT(DISTINCT r), MAX(a[1]) STREAM "z z" FROM {source}"""
    )
    driver.feed([("p", 0, True, Decimal("0.1"), (1, 3), [1, 2])]).restart()
    driver.feed([("q", 1, True, Decimal("0.2"), (2, 6), [3, None])]).restart().finish()
    key, row = driver.streams["z z"][-1]
    assert (key, *list(row.values())[:5]) == (True, Decimal("0.3"), [Decimal("0.1")], (2, 3), 1, 2)
