"""A restart onto an edited plan."""

import pytest

from tests.support.driver import READINGS, Driver, readings

PLAN = f"""VAR n = 0
{READINGS} FORGET AFTER 1h
SELECT v, AVG(v : 3) AS mean, MAX(v : 1m) AS peak, ?n AS n STREAM d FROM s
RULE hot ON d WHEN mean > 80 DO ALERT 'log' MESSAGE 'at {{v}}', SET ?n = ?n + 1
"""
OTHER = "DECLARE x DOUBLE STREAM other TOPIC 'u' "
WIDER = READINGS.replace("v DOUBLE", "extra STRING, v DOUBLE")


def alerting():
    driver = Driver(PLAN).feed(readings([99, 87, 84]))
    assert driver.events() == [("firing", 2)]
    return driver


def edited(old, new):
    assert old in PLAN
    return PLAN.replace(old, new)


def more(driver, *values, start=3):
    return driver.feed([{"k": key, "ts": ts, "v": v} for key, ts, v in readings(values, start)], "s")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("at {v}", "now at {v}", id="message"),
        pytest.param("> 80", "> 70", id="threshold"),
        pytest.param("v DOUBLE", "extra STRING, v DOUBLE", id="field declared"),
        pytest.param("SELECT v,", "SELECT MIN(v : 9) AS low, v,", id="field selected"),
        pytest.param("v DOUBLE", "v FLOAT", id="declared width"),
        pytest.param("AFTER 1h", "AFTER 2h", id="lifetime"),
        pytest.param("FORGET AFTER 1h", "", id="lifetime removed"),
        pytest.param("> 80", "> 80 FOR 1s THROTTLE 1m", id="modifiers"),
        pytest.param("MAX(v : 1m)", "max( (s.v) : 60s ) -- a comment\n", id="spelling"),
        pytest.param("VAR n = 0", "VAR m = 1 VAR n = 5", id="initial value"),
        pytest.param("RULE hot", "RULE new ON d WHEN v > 500 DO ALERT 'log' RULE hot", id="rule added"),
        pytest.param("DECLARE", OTHER + "DECLARE", id="source added"),
        pytest.param("+ 1", "+ 1, DUMP -1 TO 1", id="action added"),
    ],
)
def test_s8_an_edit_pages_no_one_twice_and_keeps_unchanged_state(old, new):
    driver = more(alerting().restart(edited(old, new)), 81, 0)
    assert driver.events("index") == [("firing", 2, 2), ("resolved", 4, 4)]
    assert driver.firings[1].episode == driver.firings[0].id
    assert [driver.column("d", field)[3] for field in ("mean", "peak", "n")] == [84, 99, 1]


def test_s8_an_open_episode_is_judged_by_the_new_text():
    assert more(alerting().restart(edited("> 80", "> 85")), 81).events() == [("firing", 2), ("resolved", 3)]


@pytest.mark.parametrize(("new", "means"), [("AVG(v : 2)", [None, 85, 91]), ("AVG(v + 1 : 3)", [None, None, 88 + 1])])
def test_s8_a_changed_window_starts_afresh_and_resolves_nothing(new, means):
    driver = more(alerting().restart(edited("AVG(v : 3)", new)), 82, 88, 94)
    assert driver.column("d", "mean")[3:] == means
    assert driver.column("d", "peak")[3:] == [99, 99, 99]
    assert driver.events() == [("firing", 2)]


@pytest.mark.parametrize(
    ("old", "new"), [("v AS x", "v * 2 AS x"), ("FROM s", "FROM s WHERE v > 0"), ("v DOUBLE", "v BIGINT")]
)
def test_s8_a_window_starts_afresh_when_what_it_reads_changes(old, new):
    plan = READINGS + "SELECT v AS x STREAM d FROM s SELECT COUNT(x : 1h) AS n STREAM e FROM d"
    assert more(Driver(plan).feed(readings([1, 1])).restart(plan.replace(old, new)), 1).column("e", "n") == [1, 2, 1]


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        pytest.param(PLAN.partition("RULE")[0], "removed", id="rule removed"),
        pytest.param(edited("RULE hot", "RULE warm"), "removed", id="rule renamed"),
        pytest.param(READINGS, "removed", id="stream removed"),
        pytest.param(OTHER, "removed", id="source removed"),
        pytest.param(edited("> 80", "> 80 EACH"), "each record", id="no more episodes"),
        pytest.param(edited("k STRING", "k BIGINT"), "another key", id="key changed"),
    ],
)
def test_s8_an_episode_with_no_rule_left_is_resolved_once_with_the_reason(plan, reason):
    driver = alerting().restart(plan).restart().restart(PLAN)
    opening, end = driver.firings
    assert (end.status, end.episode, end.rule, end.key) == ("resolved", opening.id, "hot", {"k": "a"})
    assert reason in end.reason
    assert [effect[:3] for effect in driver.effects] == [(opening.id, "ALERT", "log"), (end.id, "ALERT", "log")]


def test_s8_the_end_of_an_alert_goes_where_its_start_went():
    driver = more(alerting().restart(edited("'log'", "'pager' SEVERITY 'info'")), 0, 500)
    sent = [(target, payload["severity"]) for _, _, target, payload in driver.effects]
    assert sent == [("log", "critical"), ("log", "critical"), ("pager", "info")]


def test_s8_a_shorter_lifetime_counts_from_the_keys_last_record():
    driver = alerting().advance(100).restart(edited("AFTER 1h", "AFTER 2m"))
    assert driver.advance(122).events() == [("firing", 2)]
    assert driver.advance(123).events() == [("firing", 2), ("resolved", 122)]


def test_s8_a_variable_of_another_type_starts_afresh():
    driver = more(alerting().restart(edited("VAR n = 0", "VAR n = 0.5")), 90)
    assert driver.column("d", "n")[3] == 0.5


def test_s8_state_that_the_plan_has_lost_is_deleted():
    plan = READINGS + "RULE r ON s WHEN MAX(v : 1h) < 0 DO DUMP -1000 TO 0"
    driver = Driver(plan).feed(readings(range(1000)), batch=200, commit=True)
    assert len(driver.store) > 5
    assert len(driver.restart(READINGS).restart().store) == 3  # One block and the two watermarks.
    assert driver.restart(OTHER).restart().store == {}


def test_s8_a_window_that_was_removed_does_not_come_back_with_a_gap():
    plan = READINGS + "SELECT SUM(v : 2) AS short, SUM(v : 1h) AS long STREAM d FROM s"
    driver = more(more(Driver(plan).feed(readings([1, 2])).restart(READINGS), 4).restart(plan), 8, start=4)
    assert driver.streams["d"][-1] == ("a", {"short": None, "long": 8})


@pytest.mark.parametrize("history", [2, 500])
def test_s8_a_field_added_under_an_open_dump_is_null_in_its_older_records(history):
    rule = f"RULE r ON s WHEN v = {history} DO DUMP -{history} TO 3"
    driver = Driver(READINGS + rule).feed(readings(range(history + 1)), batch=100, commit=True)
    driver.restart(WIDER + rule).feed([("a", 600, "x", -1)]).restart().feed([("a", 601, "y", -2)])
    [dump] = driver.files.values()
    assert dump.complete
    assert [field.name for field in dump.fields] == ["k", "ts", "extra", "v"]
    assert [tuple(r[-2:]) for r in dump.records] == [*((None, v) for v in range(history + 1)), ("x", -1), ("y", -2)]


@pytest.mark.parametrize(
    "plan", [READINGS, OTHER, READINGS + "SELECT v STREAM d FROM s RULE r ON d WHEN v < 0 DO DUMP 0 TO 1"]
)
def test_s8_an_open_dump_that_can_no_longer_be_finished_is_written_incomplete(plan):
    driver = Driver(READINGS + "RULE r ON s WHEN v DO DUMP -1 TO 5").feed(readings([0, 0, 1, 0])).restart(plan)
    assert driver.dumps() == {"a/s_r_dump.avro": ([1, 2, 3], False)}


def test_s8_an_open_dump_keeps_the_range_that_it_began_with():
    driver = Driver(READINGS + "RULE r ON s WHEN v DO DUMP -2 TO 70").feed(readings([0, 0, 1]))
    more(driver.restart(READINGS + "RULE r ON s WHEN v DO DUMP 0 TO 1"), *[0] * 80)
    assert driver.dumps() == {"a/s_r_dump.avro": (list(range(72)), True)}


@pytest.mark.parametrize("start", ["-3", "-3s"])
def test_s8_a_new_dump_is_incomplete_until_its_history_has_been_kept(start):
    driver = Driver(READINGS).feed(readings([0, 0, 0]))
    more(driver.restart(f"{READINGS} RULE r ON s WHEN v DO DUMP {start} TO 0 RETENTION 2"), 0, 1, 0, 0, 1)
    assert driver.dumps() == {"a/s_r_dump_0.avro": ([3], False), "a/s_r_dump_1.avro": ([4, 5, 6], True)}


def test_s8_a_select_that_gains_a_lifetime_of_its_own_keeps_its_episodes():
    driver = more(alerting().restart(edited("FROM s", "FROM s FORGET AFTER 2h")), 90, 90, 90, 0)
    assert driver.events() == [("firing", 2), ("resolved", 6)]
