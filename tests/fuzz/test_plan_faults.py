"""Plans that once ended in a traceback, or took minutes or gigabytes."""

import pytest

from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import TIME_MAX, to_datetime

SOURCE = "DECLARE v BIGINT, w STRING STREAM s TOPIC 't'\n"


def chain(count, link):
    return SOURCE + "".join(link.format(n=n, parent=f"s{n or ''}", child=f"s{n + 1}") for n in range(count))


def test_a_union_fills_in_an_array_that_one_side_lacks():
    plan = "DECLARE v BIGINT, a BYTE[2] STREAM s TOPIC 't' SELECT v STREAM e FROM s SELECT * STREAM u FROM e UNION s"
    assert Driver(plan).feed([(1, [2, 3])]).column("u", "a") == [[None, None], [2, 3]]


def test_a_session_that_ends_after_the_year_9999_is_late_for_the_next_group():
    driver = Driver("""DECLARE k STRING KEY, ts TIMESTAMP STREAM s TOPIC 't' TIME ts
        SELECT COUNT(*) AS n STREAM visits FROM s GROUP BY k SESSION 30m
        SELECT SUM(n) AS n STREAM hours FROM visits GROUP BY k EVERY 1h""")
    driver.feed([("a", to_datetime(TIME_MAX))]).finish()
    assert driver.streams["hours"] == []
    assert [letter.reason for letter in driver.dead_letters] == ["late"]


def test_zero_may_have_any_exponent():
    assert Driver(SOURCE + f"SELECT 0e+{'9' * 30} AS r STREAM d FROM s").feed([(1, "a")]).column("d", "r") == [0.0]


def test_a_set_value_is_checked_as_the_plans_own_text_is():
    plan = f"LET t = 'a' {SOURCE}"
    assert check(plan, built_in(), overrides={"t": "it's ?"}).scope.lets["t"].value == "it's ?"
    with pytest.raises(PlanError, match="must be UTF-8"):
        check(plan, built_in(), overrides={"t": "\udcff"})


def test_the_names_of_flows_do_not_double_with_each_index():
    link = "INDEX i{n} ON {parent} BY w SELECT SUM(v) AS v, w STREAM {child} FROM i{n} GROUP BY w "
    assert max(len(flow.name) for flow in check(chain(18, link), built_in()).stages) < 2000


def test_hash_comments_are_not_in_doubt_for_being_many():
    rules = "".join(f"RULE r{n} ON s WHEN v DO ALERT 'log'\n# s\n" for n in range(100))
    assert len(check(f"{SOURCE}SELECT v STREAM d FROM s\n{rules}", built_in()).rules) == 100


def test_a_long_text_takes_fewer_replacements():
    driver = Driver(SOURCE + "SELECT regexp_replace(w, 'b', '') AS r STREAM d FROM s")
    driver.feed([(1, ("b" * count).ljust(10**6, "a")) for count in (1000, 1001)])
    assert driver.column("d", "r") == ["a" * 999_000, None]


def test_checking_stops_at_the_twentieth_mistake():
    with pytest.raises(PlanError) as caught:
        check("".join(f"LET a{n} = ?b{n} LET c{n} = 1 " for n in range(2000)) + SOURCE, built_in())
    assert len(caught.value.mistakes) == 20


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        pytest.param(
            chain(40, "SELECT * STREAM {child} FROM {parent} UNION {parent} "), "to s14 over 10,000 times", id="UNION"
        ),
        pytest.param(
            chain(40, "INDEX i{n} ON {parent} BY w SELECT COUNT(*) STREAM {child} FROM i{n} GROUP BY ROLLUP(w) "),
            "to s14 over 10,000 times",
            id="ROLLUP",
        ),
        pytest.param(SOURCE + f"RULE r ON s WHEN v DO ALERT 'log' MESSAGE '{'{w}' * 101}'", "100 fields", id="MESSAGE"),
        pytest.param(
            SOURCE + "SELECT to_string(v : 1000000) STREAM d FROM s RULE r ON d WHEN TRUE DO DUMP -999 TO 1 FORMAT RAW",
            "at most 256 MiB",
            id="RAW",
        ),
        pytest.param(
            f"LET t = '{'a' * 100_000}' {SOURCE} SELECT w IN ({'?t, ' * 200}'') STREAM d FROM s",
            "at most 100,000 fields",
            id="LET",
        ),
        pytest.param(
            chain(40, "SELECT * STREAM {child} FROM n @ (1, 1000000) ") + "DECLARE v BIGINT STREAM n TOPIC 'n'",
            "at most 100,000 fields",
            id="@",
        ),
    ],
)
def test_a_plan_that_would_blow_up_is_refused(plan, message):
    with pytest.raises(PlanError, match=message):
        check(plan, built_in())
