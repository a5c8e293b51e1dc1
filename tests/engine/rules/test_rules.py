"""Episodes, modifiers, slots and ids."""

from random import Random

import pytest

from tests.support.driver import READINGS, Driver, readings


def run(plan, values):
    return Driver(READINGS + plan).feed(readings(values))


def test_a1_a_restart_neither_repeats_nor_loses_an_alert():
    driver = Driver(READINGS + "RULE hot ON s WHEN v > 80 FOR 5m DO ALERT 'log'")
    driver.feed([("A", 0, 90), ("B", 0, 90), ("C", 120, 90), ("A", 300, 90), ("B", 300, 90), ("C", 360, 90)])
    assert driver.events("key") == [("firing", 300, {"k": "A"}), ("firing", 300, {"k": "B"})]
    driver.restart().feed([("A", 370, 90), ("B", 380, 20), ("C", 419, 90), ("C", 420, 90), ("A", 430, 90)])
    assert driver.events("key")[2:] == [("resolved", 380, {"k": "B"}), ("firing", 420, {"k": "C"})]
    assert driver.firings[2].episode == driver.firings[1].id
    assert len(driver.effects) == 4


def test_a2_until_and_null_keep_an_episode_open():
    driver = run("RULE hot ON s WHEN v > 80 UNTIL v < 70 DO ALERT 'log'", [79, 81, 79, None, 82, 75, 69])
    assert [(f.status, f.record["v"], f.index) for f in driver.firings] == [("firing", 81, 1), ("resolved", 69, 6)]


@pytest.mark.parametrize(
    ("rule", "values", "expected"),
    [
        ("DO SYSTEM 'x'", [1, 1, 0, None, 1], "fired 0, fired 1, fired 4"),
        ("ONCE DO SYSTEM 'x'", [1, 1, 0, 1, None, 1], "firing 0, firing 3"),
        ("DO ALERT 'log'", [1, None, 1, 0, 0, 1], "firing 0, resolved 3, firing 5"),
        ("EACH DO ALERT 'log'", [1, 1, 0], "fired 0, fired 1"),
        ("FOR 0s DO SYSTEM 'x'", [1, 1, 0, 1], "firing 0, firing 3"),
        ("FOR 2s DO ALERT 'log'", [1, 1, 0, 1, 1, 1], "firing 5"),
        ("FOR 2s DO ALERT 'log'", [1, None, None, 1, 1, 1], "firing 5"),
        ("FOR 2s EACH DO SYSTEM 'x'", [1, 1, 1, 1, 0, 1], "fired 2, fired 3"),
        ("UNTIL v > 0 DO ALERT 'log'", [1, 1, 1], "firing 0, resolved 1, firing 2"),
        ("UNTIL v < 0 DO SYSTEM 'x'", [1, 0, 1, -1, 1], "firing 0, firing 4"),
        ("THROTTLE 2s DO SYSTEM 'x'", [1] * 5, "fired 0, fired 2, fired 4"),
        ("THROTTLE 4s DO ALERT 'log'", [1, 0, 1, 1, 1], "firing 0, resolved 1, firing 4"),
        ("THROTTLE 4s DO ALERT 'log'", [1, 0, 1, 1, 0, 0], "firing 0, resolved 1"),
    ],
)
def test_when_a_rule_fires(rule, values, expected):
    driver = run(f"RULE r ON s WHEN v > 0 {rule}", values)
    assert ", ".join(f"{firing.status} {firing.index}" for firing in driver.firings) == expected


def test_a_slot_reads_variables_as_they_were_and_the_later_write_wins():
    driver = run(
        """VAR a = 0 VAR b = 10
        SELECT ?a AS a, ?b AS b STREAM seen FROM s
        RULE swap ON seen WHEN TRUE DO SET ?a = ?b, SET ?b = ?a
        RULE clear ON s WHEN v = 1 DO SET ?a = NULL""",
        [0, 0, 1, 0],
    )
    assert [tuple(row.values()) for _, row in driver.streams["seen"]] == [(0, 10), (10, 0), (0, 10), (None, 0)]
    assert driver.firings == []


def test_a_variable_set_to_null_is_still_null_after_a_restart():
    driver = run("VAR a = 7 SELECT ?a AS a STREAM seen FROM s RULE r ON s WHEN v DO SET ?a = NULL", [1])
    assert driver.restart().feed([("a", 1, 0), ("b", 1, 0)]).column("seen", "a") == [7, None, 7]


def test_rules_fire_in_plan_order_across_streams():
    rules = "".join(f"RULE {name} ON {on} WHEN v DO SYSTEM 'x' " for name, on in ["zd", "ys", "xd"])
    assert [firing.rule for firing in run("SELECT v STREAM d FROM s " + rules, [1]).firings] == ["z", "y", "x"]


def test_index_counts_the_records_of_the_rules_own_stream():
    driver = run("SELECT v STREAM d FROM s WHERE v > 0 RULE r ON d WHEN v > 1 DO SYSTEM 'x'", [0, 1, 0, 0, 2])
    assert driver.events("index", "key", "record") == [("fired", 4, 1, {"k": "a"}, {"v": 2})]


def test_firings_at_one_time_have_different_ids():
    driver = Driver(READINGS + "RULE r ON s WHEN v DO ALERT 'log'").feed(readings([1, 0, 1], step=0))
    driver.restart().feed(readings([0, 1, 0], step=0))
    assert len({firing.id for firing in driver.firings}) == 6


@pytest.mark.parametrize(("key", "distinct"), [("KEY", 1), ("", 2)])
def test_an_id_depends_on_the_partition_only_without_a_key(key, distinct):
    plan = READINGS.replace("KEY", key) + "RULE r ON s WHEN v DO SYSTEM 'x'"
    assert len({Driver(plan, partition=n).feed(readings([1])).firings[0].id for n in (0, 1)}) == distinct


def test_an_id_does_not_depend_on_where_reading_began():
    plan = READINGS + "RULE r ON s WHEN v DO SYSTEM 'x'"
    whole, part = Driver(plan).feed(readings([0, 0, 1])), Driver(plan).feed([("a", 2, 1)], arrivals=[900])
    assert whole.firings[0].id == part.firings[0].id


def test_many_thresholds_fire_as_each_would_alone():
    conditions = ["v > 5", "v >= 7", "v < 1 UNTIL v > 6", "v <= 0 EACH", "AVG(v : 2) > 4.5", "v > 8 EACH THROTTLE 3s"]
    rules = [f"RULE r{n} ON s WHEN {condition} DO ALERT 'log' " for n, condition in enumerate(conditions)]
    random = Random(1)
    records = [(random.choice("ab"), n, random.choice([None, *range(10), 3, 3, 3, 3])) for n in range(400)]
    together = Driver(READINGS + "".join(rules)).feed(records[:200]).restart().feed(records[200:])
    alone = [firing for rule in rules for firing in Driver(READINGS + rule).feed(records).firings]
    assert together.firings == sorted(alone, key=lambda firing: firing.time)
