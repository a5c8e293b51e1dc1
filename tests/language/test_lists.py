"""A LET that is a list."""

from decimal import Decimal

import pytest

from tests.support.driver import Driver, built_in
from tocsin.cli.lets import swept_values
from tocsin.language.check.conditions import suited_streams
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

SOURCE = "DECLARE t STRING, n BIGINT, d DECIMAL, ts TIMESTAMP, pin STRING MASK STREAM s TOPIC 't'\n"


@pytest.mark.parametrize(
    ("items", "field", "values", "expected"),
    [
        ("'a', 'b'", "t", ["a", "c", None], [True, False, None]),
        ("'a', NULL", "t", ["a", "c"], [True, None]),
        ("-1, 2.5, 9007199254740993", "n", [-1, 2, 2**53, 2**53 + 1], [True, False, False, True]),
        ("0.1, 2", "d", [Decimal("0.10"), Decimal(2), Decimal(3)], [True, True, False]),
        ("'1970-01-02'", "ts", [86_400, 0], [True, False]),
    ],
)
def test_a_list_means_what_it_would_written_out(items, field, values, expected):
    text = f"LET L = ({items}) {SOURCE}SELECT {field} IN ?L AS a, {field} IN ({items}) AS b STREAM out FROM s"
    driver = Driver(text).feed([{field: value} for value in values])
    assert driver.column("out", "a") == driver.column("out", "b") == expected
    assert len({column.value.fingerprint for column in driver.plan.streams["out"].columns}) == 1


def test_a_list_is_a_value_too_and_may_be_empty():
    items = "?L[1], length(?L), array_join(?L, '+'), n NOT IN ?NONE"
    driver = Driver(f"LET B = 'b' LET L = ('a', ?B) LET NONE = () {SOURCE}SELECT {items} STREAM out FROM s").feed([{}])
    assert list(driver.streams["out"][0][1].values()) == ["b", 2, "a+b", True]


def test_many_rules_share_a_long_list():
    rules = "".join(f"RULE r{n} ON s WHEN n + {n} IN ?L EACH DO ALERT 'log'\n" for n in range(20))
    driver = Driver(f"LET L = {tuple(range(6000))} {SOURCE}{rules}").feed([{"n": 5998}])
    assert [firing.rule for firing in driver.firings] == ["r0", "r1"]


@pytest.mark.parametrize(
    ("written", "given", "expected"),
    [
        ("('x')", "ann, bob", ["ann", "bob"]),
        ("('x')", "('a,b', 'it''s?')", ["a,b", "it's?"]),
        ("('x')", "o'neil,7", ["o'neil", "7"]),
        ("('x')", "", []),
        ("(1)", "(22,-80)", [22, -80]),
    ],
)
def test_a_list_is_set_from_the_command_line(written, given, expected):
    assert check(f"LET L = {written} {SOURCE}", built_in(), overrides={"L": given}).scope.lets["L"].value == expected


def test_a_sweep_takes_lists_in_parentheses():
    assert swept_values(["L=(a,b), ('c)',d),e"]) == {"L": ["(a,b)", "('c)',d)", "e"]}


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("LET L = ('a', 1)", {}, "another item of this list"),
        ("LET L = ['a']", {}, "goes in parentheses"),
        ("LET A = (1) LET L = (?A, 2)", {}, "can't hold another list"),
        ("VAR L = (1, 2)", {}, "a VAR can't hold a list"),
        ("LET L = (1, 2) SELECT -?L STREAM d FROM s", {}, "can't take a BIGINT"),
        ("LET L = (1, 2) SELECT t IN ?L STREAM d FROM s", {}, "can't be compared"),
        ("LET L = (1, 2) SELECT n IN (?L) STREAM d FROM s", {}, "with no parentheses"),
        ("LET L = (1, 2)", {"L": "a,b"}, "give a list"),
        ("LET L = 1", {"L": "(1, 2)"}, "not one literal"),
    ],
)
def test_a_wrong_list_is_refused(text, overrides, message):
    with pytest.raises(PlanError, match=message):
        check(SOURCE + text, built_in(), overrides=overrides)


def test_a_silence_cant_look_for_a_masked_field_among_real_values():
    plan = check(f"LET L = ('1234') {SOURCE}", built_in())
    with pytest.raises(PlanError, match="real value"):
        suited_streams(plan, plan.streams.values(), "pin IN ?L")
