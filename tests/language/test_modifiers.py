import pytest

from tests.support.driver import READINGS, Driver, built_in
from tocsin.language.analysis.kept_keys import kept_for_good
from tocsin.language.analysis.state_parts import new_parts
from tocsin.language.analysis.warm_up_reach import reach
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import DAY, HOUR


def plan_of(expression):
    return check(f"LET BACK = -1d {READINGS} RULE r ON s WHEN {expression} > 0 DO ALERT 'log'", built_in())


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("SUM(v : 1h) OFFSET 7d", "as in SUM(x : 1h OFFSET 7d)"),
        ("SUM(v OFFSET 7d : 1h)", "as in SUM(x : 1h OFFSET 7d)"),
        ("SUM(v : 1h) FULL", "as in SUM(x : 1h FULL)"),
        ("SUM(v : 1h WHERE v > 1)", "as in SUM(x : 1h) FILTER (WHERE x > 0)"),
        ("SUM(v WHERE v > 1 : 1h)", "as in SUM(x : 1h) FILTER (WHERE x > 0)"),
        ("SUM(v : 1h FILTER (WHERE v > 1))", "as in SUM(x : 1h) FILTER (WHERE x > 0)"),
        ("SUM(v : 1h) FILTER (v > 1)", "expected WHERE"),
        ("SUM(v : 1h) FILTER (WHERE k)", "STRING"),
        ("SUM(v : 1h OFFSET 1 OFFSET 1d)", "OFFSET is given twice"),
        ("SUM(v : 1h OFFSET ?BACK)", "can't be negative"),
        ("SUM(v : 1h OFFSET 0.5)", "a whole number of records, or a duration"),
        ("LAG(v : 1 OFFSET 7d)", "as in LAST(x : 5m OFFSET 7d)"),
        ("EWMA(v : 20 FULL)", "FULL needs a duration"),
        ("abs(v) FILTER (WHERE v > 1)", "it is not an aggregate"),
        ("unmask(v) FILTER (WHERE v > 1)", "it takes one value"),
        ("COUNT_IF(* : 1h)", "it takes one condition"),
        ("COUNT_IF(k : 1h)", "not a STRING"),
        ("COUNTIF(v > 1 : 1h)", "COUNT_IF"),
    ],
)
def test_a_wrong_spelling_is_put_right(expression, said):
    with pytest.raises(PlanError) as error:
        plan_of(expression)
    assert said in str(error.value)


def test_the_words_are_not_reserved():
    driver = Driver("""
        LET offset = 1
        DECLARE filter STRING KEY, ts TIMESTAMP, offset BIGINT, full BOOLEAN, count_if BIGINT
        STREAM offset TOPIC 't' TIME ts
        SELECT SUM(offset : ?offset OFFSET ?offset FULL) FILTER (WHERE full) AS offset, abs(count_if) AS full
        STREAM filter FROM offset
        RULE full ON filter WHEN abs(offset) > full DO ALERT 'log' MESSAGE '{filter}'""")
    driver.feed([("a", 0, 5, True, 1), ("a", 1, 7, False, 2), ("a", 2, 9, True, 3)])
    assert driver.column("filter", "offset") == [None, 5, 0]
    assert driver.events() == [("firing", 1), ("resolved", 2)]


def test_each_form_has_its_own_state():
    forms = ["1h)", "1h FULL)", "1h OFFSET 1)", "1h OFFSET 1ms)", "1h) FILTER (WHERE v > 1)", "1h OFFSET 1 FULL)"]
    calls = [f"SUM(v : {form}" for form in forms] + ["SUM(CASE WHEN v > 1 THEN v END : 1h)"]
    same = ["SUM(v : 1h OFFSET 0)", "SUM(v : 1h OFFSET 0s)", "SUM(v : 1h FULL OFFSET 1ms)"]
    assert len(plan_of(" + ".join(calls + same)).stages[0].windows) == len(calls)


@pytest.mark.parametrize(
    ("window", "needed", "useful", "kept"),
    [
        ("1h OFFSET 7d", 7 * DAY + HOUR, 7 * DAY + 2 * HOUR, ["s"]),
        ("1d FULL", DAY, DAY + HOUR, ["s"]),
        ("1h OFFSET 1", HOUR, HOUR, []),
    ],
)
def test_how_far_it_looks_back_and_whether_it_keeps_keys(window, needed, useful, kept):
    plan = plan_of(f"SUM(v : {window})")
    assert reach(plan, new_parts(None, plan), ())["s"] == (needed, useful)
    assert kept_for_good(plan) == kept


def test_a_filter_masks_what_its_case_would():
    driver = Driver("""
        DECLARE k STRING KEY, ts TIMESTAMP, card STRING MASK, v DOUBLE STREAM s TOPIC 't' TIME ts
        SELECT LAST(card : 1h OFFSET 1) FILTER (WHERE v > 0), ARG_MAX(card, v : 1h) FILTER (WHERE v > 0),
            SUM(v : 1h) FILTER (WHERE card = '4'), COUNT_IF(card = '4' : 1h)
        STREAM d FROM s""")
    assert [column.value.masked for column in driver.plan.streams["d"].columns] == [True, True, False, False]
