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
    with pytest.raises(PlanError, match=r"blocked\.k can't be read"):
        Driver(plan.format("k STRING KEY", "blocked.k IS NOT NULL"))
    renamed = plan.format("listed STRING KEY PATH 'k'", "listed IS NOT NULL")
    driver = Driver(renamed, lookups={"blocked": {"b": ("b",)}}).feed([("a", 0, 1), ("b", 1, 2)])
    assert driver.column("d", "v") == [2]
