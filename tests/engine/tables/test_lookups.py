"""TABLE and LOOKUP."""

from random import Random

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.language.errors import PlanError


@pytest.mark.parametrize("on", ["k", "k = limits.k", "limits.k = s.k"])
def test_a_threshold_for_each_device_and_null_without_one(on):
    driver = Driver(
        READINGS
        + f"""DECLARE k STRING KEY, most DOUBLE TABLE limits TOPIC 'limits'
        SELECT * STREAM d FROM s LOOKUP limits ON {on} RULE high ON d WHEN v > most DO ALERT 'log'""",
        lookups={"limits": {"a": ("a", 5.0), "b": ("b", 9.0)}},
    ).feed([("a", 0, 7), ("b", 1, 7), ("c", 2, 7)])
    assert driver.column("d", "most") == [5, 9, None]
    driver.engine.lookups["limits"].put("a", ("a", 8.0))
    driver.engine.lookups["limits"].put("b", None)
    driver.feed([("a", 3, 7), ("b", 4, 99)])
    assert driver.events("key") == [("firing", 0, {"k": "a"}), ("resolved", 3, {"k": "a"})]


def test_the_longest_prefix_wins():
    nets = {net: (net, zone) for net, zone in [("10.0.0.0/8", "lan"), ("10.1.0.0/16", "lab"), ("10.1.2.3", "gate")]}
    nets["2001:db8::/32"] = ("2001:db8::/32", "six")
    addresses = ["10.9.9.9", "10.1.9.9", "10.1.2.3", "::ffff:10.1.0.1", "2001:db8::1", "11.0.0.1", "a word"]
    driver = Driver(
        READINGS
        + "DECLARE net STRING KEY, zone STRING TABLE nets FILE 'n.csv' SELECT zone STREAM d FROM s LOOKUP nets ON k",
        lookups={"nets": nets},
    ).feed([(address, 0, 0) for address in addresses])
    assert driver.column("d", "zone") == ["lan", "lab", "gate", "lab", "six", None, None]


@pytest.mark.parametrize(
    ("on", "holds"),
    [
        ("v BETWEEN low AND high", lambda v, low, high: low <= v <= high),
        ("v >= bands.low AND bands.high > v", lambda v, low, high: low <= v < high),
        ("v <= high AND v > low", lambda v, low, high: low < v <= high),
    ],
)
def test_of_overlapping_ranges_the_last_to_start_wins(on, holds):
    random = Random(1)
    bands = sorted({(low := random.randrange(100), low + random.randrange(12)) for _ in range(40)})
    driver = Driver(
        READINGS
        + f"DECLARE low BIGINT, high BIGINT TABLE bands FILE 'b' SELECT bands.* STREAM d FROM s LOOKUP bands ON {on}",
        lookups={"bands": dict(enumerate(bands))},
    ).feed(readings([*range(-2, 115), None]))
    best = [
        max((b for b in bands if holds(v, *b)), key=lambda b: (b[0], -b[1]), default=(None, None))
        for v in range(-2, 115)
    ]
    assert [tuple(row.values()) for _, row in driver.streams["d"]] == [*best, (None, None)]


def test_a_block_list_whose_key_is_called_as_the_records_never_matches_everything():
    plan = READINGS + "DECLARE {} TABLE blocked TOPIC 'b' SELECT v STREAM d FROM s LOOKUP blocked ON k WHERE {}"
    for key, test in [("k STRING KEY", "blocked.k"), ("listed STRING KEY PATH 'k'", "listed")]:
        driver = Driver(plan.format(key, f"{test} IS NOT NULL"), lookups={"blocked": {"b": ("b",)}})
        assert driver.feed([("a", 0, 1), ("b", 1, 2)]).column("d", "v") == [2]
    with pytest.raises(PlanError, match="not a field of blocked"):
        Driver(plan.format("listed STRING KEY PATH 'k'", "blocked.k IS NOT NULL"))


@pytest.mark.parametrize(
    ("select", "rows"),
    [
        ("t.k, v STREAM d {} RULE r ON d WHEN k IS NULL DO ALERT 'log'", [{"k": None, "v": 1}, {"k": "b", "v": 2}]),
        ("k, t.k AS row STREAM d {}", [{"k": "a", "row": None}, {"k": "b", "row": "b"}]),
        ("* STREAM d {} WHERE t.k IS NULL", [{"k": "a", "ts": 0, "v": 1, "w": None}]),
        ("t.*, t.k AS row STREAM d {}", [{"w": None, "row": None}, {"w": 7, "row": "b"}]),
        ("ts AS at, t.k AS row STREAM d {} PARTITION BY ts", [{"at": 0, "row": None}, {"at": 10**6, "row": "b"}]),
    ],
)
def test_a_tables_key_is_null_where_there_is_no_row(select, rows):
    plan = (
        f"{READINGS} DECLARE k STRING KEY, w INTEGER TABLE t TOPIC 'b' SELECT {select.format('FROM s LOOKUP t ON k')}"
    )
    driver = Driver(plan, lookups={"t": {"b": ("b", 7)}}).feed([("a", 0, 1), ("b", 1, 2)])
    assert [row for _, row in driver.streams["d"]] == rows


def test_a_group_counts_the_rows_that_were_found_and_does_not_take_its_key_for_a_tables():
    plan = (
        READINGS
        + "DECLARE k STRING KEY TABLE t TOPIC 'b' SELECT {} AS n STREAM d FROM s LOOKUP t ON k GROUP BY k EVERY 1m"
    )
    driver = Driver(plan.format("COUNT(t.k)"), lookups={"t": {"b": ("b",)}}).feed([("a", 0, 1), ("b", 1, 2)])
    assert driver.finish().column("d", "n") == [0, 1]
    with pytest.raises(PlanError, match="not a field of t"):
        Driver(plan.format("t.k"))
