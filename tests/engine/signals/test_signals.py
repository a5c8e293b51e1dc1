"""Signals at their edges: limits, sources that drift apart, streams without an interval, and RAW dumps."""

import struct

import pytest

from tests.support.driver import Driver, built_in
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.signals.grid import MADE_UP
from tocsin.files.inputs import tables
from tocsin.files.inputs.tables import Files
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.replay.files import replay

ONE = "DECLARE v INTEGER STREAM s, 1 TOPIC 's' "
TWO = """
DECLARE k STRING KEY, x INTEGER STREAM a, 1 TOPIC 'a'
DECLARE k STRING KEY, y INTEGER STREAM b, 1 TOPIC 'b'
SELECT x, y STREAM both FROM a + b
"""


def numbers(*values):
    return [(value,) for value in values]


def rows(driver, stream):
    return [list(row.values()) for _, row in driver.streams[stream]]


def star(expression):
    return f"{ONE} SELECT * STREAM d FROM {expression}"


def shifts(count):
    """That many different operators, a hundred to a SELECT."""
    chains = [">".join(["s", *map(str, range(n, min(n + 100, count)))]) for n in range(0, count, 100)]
    return ONE + "".join(f"SELECT * STREAM d{n} FROM {chain} " for n, chain in enumerate(chains))


@pytest.mark.parametrize(
    ("build", "limit", "message"),
    [
        pytest.param(lambda n: star(f"s > {n}"), 10**7, "at most 10,000,000 records", id="shift"),
        pytest.param(lambda n: star(f"s - 86400 > {n}"), 3660, "and 3660d", id="shift in days"),
        pytest.param(lambda n: star(f"s@(1, -{n}).max"), 10**6, "a width of 1 to 1,000,000", id="width"),
        pytest.param(lambda n: star(f"s@({n}, 1)"), 10**7, "a step of at most 10,000,000", id="step"),
        pytest.param(lambda n: star(f"MAX(s + s@(1, {n - 1}))"), 10**6, "at most 1,000,000 values", id="values"),
        pytest.param(lambda n: ONE.replace("INTEGER", f"BYTE[{n}]"), 10**6, "at most 1,000,000", id="array"),
        pytest.param(lambda n: star("s" + " > 1" * n), 100, "nests at most 100 deep", id="nesting"),
        pytest.param(shifts, 500, "at most 500 operators", id="operators"),
        pytest.param(lambda n: f"{ONE} SELECT v ^ {n} STREAM d FROM s", 1024, "at most 1,024", id="exponent"),
        pytest.param(lambda n: ONE.replace(", 1", f", 1/{n}"), 10**9, "up to 1,000,000,000", id="interval"),
        pytest.param(lambda n: star(f"s - {n}"), 3660 * 86400, "at most 3660d", id="long interval"),
        pytest.param(
            lambda n: star("s + t") + f" DECLARE u BYTE STREAM t, 1/{n} TOPIC 't'", 10**6, "1,000,000 times", id="ratio"
        ),
        pytest.param(
            lambda n: f"{ONE} SELECT MAX(s[_] : 2) STREAM d FROM s@(1, {n})", 1000, "than 1,000 fields", id="copies"
        ),
    ],
)
def test_at_and_past_each_limit(build, limit, message):
    assert check(build(limit), built_in()).stages
    with pytest.raises(PlanError, match=message):
        check(build(limit + 1), built_in())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (star("(s & 2/3) + s"), "falls ever further behind"),
        (star("s % 1/3"), "faster than"),
        (star("s # t") + " SELECT v STREAM t FROM s WHERE v", "takes only signals"),
        (star("s FORGET AFTER 1h"), "can't forget apart from its sources"),
        (TWO.replace("k STRING KEY, y", "y"), "don't have the same key"),
    ],
)
def test_what_would_wait_without_bound_or_leave_gaps_is_refused(text, message):
    with pytest.raises(PlanError, match=message):
        check(text, built_in())


def test_a_file_beside_a_topic_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_VALUES", 4)
    plan = check(star("s + c") + " DECLARE t BYTE[2] STREAM c, 1 FILE 'c.txt'", built_in())
    path = tmp_path / "c.txt"
    path.write_text("1 2\n3 4\n")
    assert tables.load_tables(plan, Files({"c": str(path)}))["c"].rows == [([1, 2],), ([3, 4],)]
    path.write_text("1 2\n3 4\n5 6\n")
    with pytest.raises(UsageError, match="over 4 values"):
        tables.load_tables(plan, Files({"c": str(path)}))


def test_a_source_waits_for_its_partner_up_to_the_limit_and_then_goes_on_with_nulls():
    driver = Driver(TWO).feed([("p", n) for n in range(100_000)] + [("q", 7)], "a").restart()
    assert driver.engine.awaited_by("b") == []
    assert rows(driver.feed([("p", -1)], "b").feed([("p", 100_000)], "a"), "both") == [[0, -1]]
    assert driver.engine.awaited_by("a") == ["b"]

    driver.feed([("p", 100_001)], "a")
    assert rows(driver, "both")[1:] == [[n, None] for n in range(1, 100_002)]
    assert driver.counts[MADE_UP] == 100_001
    assert driver.engine.awaited_by("a") == []

    driver.restart().feed([("p", 5), ("q", 6)], "b").feed([("p", 8)], "a")
    assert rows(driver, "both")[100_002:] == [[7, 6], [8, 5]]
    assert sum(map(len, driver.restart().store.values())) < 1000


def test_files_line_up_by_number_however_far_apart_their_times_are(tmp_path):
    text = """
        DECLARE x INTEGER, ts TIMESTAMP STREAM a, 1 FILE 'a.csv' TIME ts
        DECLARE y INTEGER, ts TIMESTAMP STREAM b, 1 FILE 'b.csv' TIME ts
        SELECT x = y AS same STREAM both FROM a + b
    """
    for name, field, year in [("a", "x", 2020), ("b", "y", 2021)]:
        (tmp_path / name).write_text(f"{field},ts\n" + "".join(f"{n},{year}-01-01\n" for n in range(105_000)))
    outputs = replay(check(text, built_in()), Files({n: str(tmp_path / n) for n in "ab"}), Summary(), ["both"])
    assert [same for batch in outputs for _, (same,) in batch.records.get("both", ())] == [True] * 105_000


def test_signals_that_share_a_variable_and_are_also_joined_keep_their_state_apart():
    rules = "RULE ra ON a WHEN x > ?TOP DO SET ?TOP = x RULE rb ON b WHEN y > ?TOP EACH DO ALERT 'log'"
    driver = Driver(f"VAR TOP = 0 {TWO} {rules}").feed([("p", 5), ("p", 1)], "a").feed([("p", 1)], "b").restart()
    driver.feed([("p", 3), ("p", 6)], "b").restart().feed([("p", 2)], "a")
    assert rows(driver, "both") == [[5, 1], [1, 3], [2, 6]]
    assert [firing.index for firing in driver.firings] == [0, 2]


def test_the_last_record_of_a_slow_window_lasts_its_whole_interval():
    driver = Driver(star("s@(4, 1) + c") + " DECLARE t BYTE STREAM c, 1 TOPIC 'c'")
    driver.feed(numbers(1, 2, 3, 4, 5), "s").feed(numbers(*range(10)), "c").end("s").end("c")
    assert rows(driver, "d") == [[1 if n < 4 else 5, n] for n in range(8)]


def test_without_an_interval_operators_count_records_and_numbers_are_as_in_sql():
    driver = Driver(f"""{ONE}
        SELECT v STREAM kept FROM s WHERE v > 0
        SELECT v / 2 STREAM late FROM kept > 1
        SELECT * STREAM pairs FROM kept@(2, -2)
        SELECT * STREAM mean FROM AVG(kept@(1, 10))
    """)
    driver.feed(numbers(1, -1, 2, 3, 0, 4, 5)).restart().feed(numbers(6, 7, -1, 8, 9, 10, 11, 12))
    assert rows(driver, "late") == [[n / 2] for n in range(1, 12)]
    assert rows(driver, "pairs") == [[n, n + 1] for n in (2, 4, 6, 8, 10)]
    assert rows(driver, "mean") == [[5.5], [6.5], [7.5]]


def test_a_running_sum_skips_nulls_and_keeps_no_trace_of_an_overflow():
    values = [2**63 - 1, *range(1, 15), None, None, *range(15), *[None] * 11, 4]
    driver = Driver(f"{ONE} SELECT to_integer(d[0]) AS r STREAM d FROM SUMC(s@(1, 10))").feed(numbers(*values))
    windows = [[v for v in values[n - 10 : n] if v is not None] for n in range(11, len(values) + 1)]
    assert driver.column("d", "r") == [None, *(sum(window) if window else None for window in windows)]


def test_minus_binds_tighter_than_a_power_on_a_literal():
    driver = Driver(f"{ONE} SELECT -2^2, -v^2, -7/2, Sqrt(v) STREAM d FROM s").feed(numbers(2))
    assert rows(driver, "d") == [[4, -4, -3, 2**0.5]]


@pytest.mark.parametrize(
    ("span", "wanted"),
    [
        ("-3 TO 2", [3, 4, 5, 6, 7]),
        ("-5 TO -2", [1, 2, 3]),
        ("-5 TO 0", [1, 2, 3, 4, 5]),
        ("2 TO 5", [8, 9, 10]),
        ("-7 TO 1", [0, 0, 1, 2, 3, 4, 5, 6]),
        ("-9 TO -7", [0, 0]),
    ],
)
def test_a_raw_dump_is_its_range_with_zeros_for_missing_history(span, wanted):
    driver = Driver(f"{ONE} RULE r ON s WHEN v = 6 DO DUMP {span} FORMAT RAW")
    driver.feed(numbers(*range(1, 7))).restart().feed(numbers(*range(7, 13)))
    assert driver.files == {"s_r_dump.tmp": struct.pack(f"<{len(wanted)}i", *wanted)}


def test_raw_dumps_rotate_and_a_new_one_replaces_an_unfinished_one():
    driver = Driver(f"{ONE} RULE r ON s WHEN v IN (1, 2, 3) DO DUMP 0 TO 4 RETENTION 2 FORMAT RAW")
    assert driver.feed(numbers(*range(9))).files == {
        "s_r_dump_0.tmp": struct.pack("<4i", 3, 4, 5, 6),
        "s_r_dump_1.tmp": struct.pack("<4i", 2, 3, 4, 5),
    }


def test_a_raw_record_is_packed_at_the_declared_widths():
    fields = "b BYTE, i INTEGER[2], u UINT, q RATIONAL, f FLOAT, d DOUBLE, t STRING[4], big BIGINT"
    driver = Driver(f"DECLARE {fields} STREAM s, 1 TOPIC 's' RULE r ON s WHEN b = 1 DO DUMP 0 TO 2 FORMAT RAW")
    driver.feed(
        [(1, [-2, 3], 2**32 - 1, (-2, 4), 1.5, -2, "ab", 5), (256, [None, 2**31], -1, None, 1e39, None, "abcde", None)]
    )
    first = "01 feffffff 03000000 ffffffff ffffffff02000000 0000c03f 00000000000000c0 61620000 0500000000000000"
    assert driver.files == {"s_r_dump.tmp": bytes.fromhex(first) + bytes(33) + b"abcd" + bytes(8)}


def test_a_raw_dump_needs_the_width_of_a_string():
    with pytest.raises(PlanError, match="needs the width of t"):
        Driver("DECLARE t STRING STREAM s, 1 TOPIC 's' RULE r ON s WHEN TRUE DO DUMP 0 TO 1 FORMAT RAW")
