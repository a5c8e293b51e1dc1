"""DUMP's ranges, names, rotation and replacement."""

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.language.errors import PlanError

FILE = "a/s_r_dump.avro"


def dumping(actions, firing_at, length):
    driver = Driver(f"{READINGS} RULE r ON s WHEN v > 0 DO {actions}")
    return driver.feed(readings(n in firing_at for n in range(length)))


@pytest.mark.parametrize(
    ("span", "records", "written_at"),
    [
        ("-3 TO 2", [97, 98, 99, 100, 101], 101),
        ("-5 TO -2", [95, 96, 97], 100),
        ("-5 TO 0", [95, 96, 97, 98, 99], 100),
        ("2 TO 5", [102, 103, 104], 104),
        ("0 TO 1", [100], 100),
        ("-100 TO -98", [0, 1], 100),
        ("-500 TO -98", [0, 1], 100),
        ("-500 TO -400", [], 100),
        ("-2s TO 2s", [98, 99, 100, 101], 102),
        ("-2500ms TO 0s", [98, 99], 100),
        ("-1m TO -58s", [40, 41], 100),
        ("1s TO 2500ms", [101, 102], 103),
        ("-2 TO 2s", [98, 99, 100, 101], 102),
        ("-2s TO 2", [98, 99, 100, 101], 101),
    ],
)
def test_a_range_is_half_open_and_written_as_soon_as_it_is_whole(span, records, written_at):
    driver = dumping(f"DUMP {span}", {100}, written_at)
    assert driver.dumps() == {}
    driver.restart().feed([("a", written_at, written_at == 100)])
    assert driver.dumps() == {FILE: (records, True)}


def test_a_dump_has_its_firing_and_each_records_time_number_and_nulls():
    driver = Driver(READINGS + "SELECT v STREAM d FROM s RULE r ON d WHEN v DO DUMP -1 TO 2")
    dump = driver.feed([("a", 5, None), ("b", 6, 0), ("a", 7, 1), ("a", 4, 0)]).files["a/d_r_dump.avro"]
    assert dump.records == [(5_000_000, 0, None), (7_000_000, 1, 1), (4_000_000, 2, 0)]
    assert [dump.firing] == driver.firings


@pytest.mark.parametrize(
    ("actions", "firing_at", "expected"),
    [
        ("DUMP -1 TO 1", {2, 5}, {"": [4, 5]}),
        ("DUMP 0 TO 3", {2, 3}, {"": [3, 4, 5]}),
        ("DUMP 0 TO 1 RETENTION 1", {2, 5}, {"_0": [5]}),
        ("DUMP 0 TO 1 RETENTION 3", {1, 2}, {"_0": [1], "_1": [2]}),
        ("DUMP 0 TO 1 RETENTION 3", {1, 2, 3, 4, 5}, {"_0": [4], "_1": [5], "_2": [3]}),
        ("DUMP 0 TO 4 RETENTION 2", {1, 2}, {"_0": [1, 2, 3, 4], "_1": [2, 3, 4, 5]}),
        ("DUMP 0 TO 4 RETENTION 2", {1, 2, 3}, {"_0": [3, 4, 5, 6], "_1": [2, 3, 4, 5]}),
    ],
)
def test_rotation_and_replacement(actions, firing_at, expected):
    assert dumping(actions, firing_at, 10).dumps() == {f"a/s_r_dump{n}.avro": (r, True) for n, r in expected.items()}


@pytest.mark.parametrize(("second", "expected"), [(4, {}), (5, {FILE: ([2, 3, 4], True)})])
def test_the_last_record_must_come_before_the_firing_that_reuses_the_file(second, expected):
    assert dumping("DUMP 0 TO 3", {2, second}, second + 1).dumps() == expected


def test_rotation_is_by_key_and_goes_on_after_a_restart():
    driver = dumping("DUMP 0 TO 1 RETENTION 3", {0}, 1).restart().feed([("b", 1, 1), ("a", 1, 1)])
    assert sorted(driver.files) == ["a/s_r_dump_0.avro", "a/s_r_dump_1.avro", "b/s_r_dump_0.avro"]


def test_rules_do_not_cut_each_others_dumps():
    driver = dumping("DUMP 0 TO 4 RULE q ON s WHEN LAG(v : 1) DO DUMP 0 TO 4", {1}, 10)
    assert driver.dumps() == {FILE: ([1, 2, 3, 4], True), "a/s_q_dump.avro": ([2, 3, 4, 5], True)}


@pytest.mark.parametrize(("retention", "kept"), [("", [1, 3, 5]), ("RETENTION 2", [3, 5]), ("RETENTION 1", [5])])
@pytest.mark.parametrize("reach", [1, 9])
@pytest.mark.parametrize("actions", ["ALERT 'log', {}", "{}, ALERT 'log'"])
def test_a_rule_that_alerts_keeps_a_dump_for_each_firing(actions, reach, retention, kept):
    driver = dumping(actions.format(f"DUMP 0 TO {reach} {retention}"), {1, 3, 5}, 20)
    paths = {f.index: f"a/s_r_dump_{f.id}.avro" for f in driver.firings if f.status == "firing"}
    assert driver.dumps() == {paths[n]: (list(range(n, n + reach)), True) for n in kept}
    assert [firing.annotations["dump"] for firing in driver.firings] == [paths[n] for n in (1, 1, 3, 3, 5, 5)]


def test_of_dumps_the_records_behind_a_derived_stream():
    driver = Driver(READINGS + "SELECT v * 2 AS w STREAM d FROM s WHERE v > 5 RULE r ON d WHEN w DO DUMP -2 TO 2 OF s")
    dump = driver.feed(readings([1, 2, 3, 9, 4, 5])).files["a/d_r_dump.avro"]
    assert (dump.stream, [record[-1] for record in dump.records]) == ("s", [2, 3, 9, 4])


def test_a_silent_key_gets_an_incomplete_dump_which_the_complete_one_replaces():
    driver = dumping("DUMP -1 TO 4", {1}, 3).restart()
    assert driver.advance(602).dumps() == {}
    assert driver.advance(603).dumps() == {FILE: ([0, 1, 2], False)}
    driver.files.clear()
    assert driver.restart().advance(5000).dumps() == {}
    assert driver.feed([("a", 5000, 0), ("b", 5601, 0)]).dumps() == {FILE: ([0, 1, 2, 3], False)}
    assert driver.feed([("a", 5602, 0)]).dumps() == {FILE: ([0, 1, 2, 3, 4], True)}


def test_the_end_of_the_input_writes_what_there_is():
    assert dumping("DUMP -1 TO 4", {1}, 3).finish().dumps() == {FILE: ([0, 1, 2], False)}


def test_forgetting_writes_what_there_is_and_closes_the_dump():
    driver = Driver(READINGS + "FORGET AFTER 1m RULE r ON s WHEN v DO DUMP 0 TO 3").feed(readings([1, 0]))
    assert driver.feed(readings([0] * 5, start=100)).finish().dumps() == {FILE: ([0, 1], False)}


def test_a_stream_without_a_key_dumps_into_the_apps_folder():
    driver = Driver("DECLARE v DOUBLE STREAM s TOPIC 't' RULE r ON s WHEN v DO DUMP 0 TO 1")
    assert driver.feed([(1,)]).dumps() == {"s_r_dump.avro": ([0], True)}


def test_a6_no_key_escapes_its_folder_or_shares_one():
    keys = ["../../x", "..", ".", "", "/", "a/b", "a_b", "a\\b", "A", "a", "a.", "a ", "\0", "é", "e\u0301"]
    keys += ["x" * 4000, "x" * 4001, "s_r_dump.avro", "a; rm -rf ~", "<script>"]
    driver = Driver(READINGS + "RULE r ON s WHEN v DO DUMP 0 TO 1").feed((key, 0, 1) for key in keys)
    paths = [path.split("/") for path in driver.files]
    assert len({folder.lower() for folder, _ in paths}) == len(keys)
    assert all(folder.isascii() and folder.isprintable() and folder[0] != "." for folder, _ in paths)


def test_keys_of_two_fields_do_not_share_a_folder():
    driver = Driver("DECLARE a STRING KEY, b STRING KEY STREAM s TOPIC 't' RULE r ON s WHEN TRUE DO DUMP 0 TO 1")
    assert len(driver.feed([("x-y", "z"), ("x", "y-z")]).files) == 2


@pytest.mark.parametrize(("first", "second"), [("b_c ON a", "c ON a_b"), ("r ON Ab", "R ON ab"), ("r ON a", "R ON a")])
def test_two_rules_may_not_share_a_file_name(first, second):
    streams = READINGS + "".join(f"SELECT v STREAM {name} FROM s " for name in ("a", "a_b", "Ab", "ab"))
    plan = f"{streams} RULE {first} WHEN v DO DUMP 0 TO 1 RULE {second} WHEN v DO "
    with pytest.raises(PlanError, match=f"is taken by rule {first.replace('ON', 'on')}"):
        Driver(plan + "DUMP 0 TO 1 RETENTION 2")
    assert len(Driver(plan + "SYSTEM 'x'").feed(readings([1])).files) == 1
