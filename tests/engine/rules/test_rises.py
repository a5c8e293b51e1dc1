"""Tests a SEVERITY that is an expression, and a LABEL that is one."""

import random

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.language.errors import PlanError
from tocsin.language.model.masks import is_pseudonym

LEVEL = "CASE WHEN v > 9 THEN 'critical' WHEN v > 7 THEN 'error' ELSE 'warning' END"
LOAD = f"{READINGS} RULE load ON s WHEN v > 5 DO ALERT 'pager' SEVERITY {LEVEL} MESSAGE 'at {{v:d}}'"
GIVEN = """DECLARE k STRING KEY, ts TIMESTAMP, level STRING, up BOOLEAN STREAM s TOPIC 't' TIME ts
RULE down ON s WHEN NOT up DO ALERT 'pager' SEVERITY level"""


def told(driver, *names):
    statuses = {firing.id: firing.status for firing in driver.firings}
    return [(statuses[id], payload["severity"], *map(payload.get, names)) for id, *_, payload in driver.effects]


def test_an_episode_is_updated_only_when_it_passes_its_highest_level():
    driver = Driver(LOAD).feed(readings([6, 8, 6, 8, 10, 6, 10, 1, 6]))
    assert told(driver, "message") == [
        ("firing", "warning", "at 6"),
        ("updated", "error", "at 8"),
        ("updated", "critical", "at 10"),
        ("resolved", "critical", "at 1"),
        ("firing", "warning", "at 6"),
    ]
    assert [firing.episode for firing in driver.firings[:4]] == [driver.firings[0].id] * 4
    assert [firing.update for firing in driver.firings] == [0, 1, 2, 2, 0]


@pytest.mark.parametrize("seed", range(4))
def test_random_values_give_what_the_manual_says_whatever_the_restarts(seed):
    rng = random.Random(seed)
    records = [("a", n // 3, rng.choice([1, 6, 6, 6, 8, 8, 10, None])) for n in range(120)]
    expected, highest, names = [], None, {6: "warning", 8: "error", 10: "critical"}
    for *_, value in records:
        if value == 1 and highest:
            expected.append(("resolved", names[highest]))
            highest = None
        elif value in names and value > (highest or 0):
            expected.append(("updated" if highest else "firing", names[value]))
            highest = value
    whole, broken = Driver(LOAD).feed(records), Driver(LOAD)
    for start in range(0, len(records), 20):
        broken.feed(records[start : start + 20], batch=3).restart()
    assert told(whole) == expected
    assert broken.firings == whole.firings
    assert len({firing.id for firing in whole.firings}) == len(expected)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([None], ["critical"]),
        (["fatal"], ["critical"]),
        (["INFO", None, "Error"], ["info", "error"]),
        (["info", "fatal"], ["info", "critical"]),
    ],
)
def test_a_doubtful_level_pages(levels, expected):
    driver = Driver(GIVEN).feed([("a", n, level, False) for n, level in enumerate(levels)])
    assert [severity for _, severity in told(driver)] == expected


def test_a_late_record_raises_the_level_only_if_it_lies_in_the_episode():
    driver = Driver(LOAD).feed([("a", 10, 6), ("a", 20, 6), ("a", 5, 10), ("a", 15, 8)])
    assert told(driver) == [("firing", "warning"), ("updated", "error")]


def test_the_level_rises_when_a_window_empties():
    severity = "CASE WHEN COUNT(v : 1m) = 0 THEN 'critical' ELSE 'warning' END"
    driver = Driver(f"{READINGS} RULE few ON s WHEN COUNT(v : 1m) < 3 DO ALERT 'pager' SEVERITY {severity}")
    assert told(driver.feed(readings([1])).advance(600)) == [("firing", "warning"), ("updated", "critical")]


def test_a_rise_runs_no_other_action_and_keeps_the_dump():
    driver = Driver(f"VAR n = 0 {LOAD}, ALERT 'chat' SEVERITY 'info', DUMP -1 TO 1, SET ?n = ?n + 1")
    start, rise = driver.feed(readings([6, 10])).firings
    assert [target for id, _, target, _ in driver.effects if id == rise.id] == ["pager"]
    assert list(driver.files) == [start.annotations["dump"]] == [rise.annotations["dump"]]


def test_a_rise_goes_where_the_start_went_after_an_edit():
    driver = Driver(LOAD + " REPEAT 1m").feed(readings([6])).restart(LOAD.replace("pager", "other"))
    *_, (_, _, target, payload) = driver.feed(readings([10], start=1)).effects
    assert (target, payload["severity"], payload["repeat"]) == ("pager", "critical", 60_000_000)


def test_each_firing_of_an_each_rule_has_its_own_level():
    driver = Driver(LOAD.replace(" DO ", " EACH DO ")).feed(readings([10, 6]))
    assert told(driver) == [("fired", "critical"), ("fired", "warning")]


def test_a_label_is_fixed_at_the_start():
    driver = Driver(f"{LOAD} LABEL size = CASE WHEN v > 7 THEN 'big' ELSE 'small' END LABEL at = ts LABEL no = NULL")
    labels = [labels for *_, labels in told(driver.feed(readings([6, 10, 1])), "labels")]
    assert labels == [{"k": "a", "size": "small", "at": "1970-01-01T00:00:00Z", "no": "null"}] * 3


def test_a_label_of_a_masked_value_is_a_pseudonym():
    source = "DECLARE card STRING MASK, ts TIMESTAMP STREAM s TOPIC 't' TIME ts RULE r ON s WHEN TRUE DO ALERT 'x' "
    driver = Driver(source + "LABEL card LABEL same = card LABEL longer = card + '!'").feed([("4111", 0)])
    [(*_, labels)] = told(driver, "labels")
    assert all(map(is_pseudonym, labels.values()))
    assert labels["card"] == labels["same"] != labels["longer"]
    with pytest.raises(PlanError, match="masked value"):
        Driver(source + "SEVERITY card")


def test_two_alerts_to_one_sink_must_rise_together():
    with pytest.raises(PlanError, match="same severity"):
        Driver(LOAD.replace(" DO ", " DO ALERT 'pager' SEVERITY 'info', "))
