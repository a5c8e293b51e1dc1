"""A plan at a limit runs, and one past it is refused."""

import pytest

from tests.support.driver import Driver
from tocsin.language.errors import PlanError

SOURCE = "DECLARE v BIGINT STREAM s TOPIC 't' "


def select(expression):
    return f"{SOURCE} SELECT {expression} AS r STREAM d FROM s "


def nested(template, depth, inner="v"):
    for _ in range(depth):
        inner = template.format(inner)
    return select(inner)


def case(branches, otherwise="0"):
    return f"CASE {'WHEN v = 0 THEN 0 ' * (branches - 1)} WHEN v THEN 5 ELSE {otherwise} END"


def wide(fields):
    return f"DECLARE v BIGINT{''.join(f', f{n} BYTE' for n in range(1, fields))} STREAM s TOPIC 't' "


def chain(streams):
    links = "".join(f"SELECT v + 1 AS v STREAM s{n} FROM s{n - 1 or ''} WHERE v " for n in range(1, streams - 1))
    return f"{SOURCE} {links} SELECT v AS r STREAM d FROM s{streams - 2}"


def rules(count):
    return "".join(f"RULE r{n} ON s WHEN v FOR 1s THROTTLE 1s DO ALERT 'log' " for n in range(count))


def terms(count):
    return select(f"v IN ({','.join('1' * (count // 2 - 2))})") + f"SELECT 1{',1' * (count % 2)} STREAM e FROM s"


@pytest.mark.parametrize(
    ("build", "limit", "result", "message"),
    [
        pytest.param(lambda n: select("v").ljust(n), 256 * 1024, 1, "at most 256 KiB", id="bytes"),
        pytest.param(lambda n: select("v") + f"LET {'x' * n} = 1", 128, 1, "at most 128 characters", id="name"),
        pytest.param(lambda n: select(case(n)), 200, 5, "at most 200 branches", id="branches"),
        pytest.param(terms, 100_000, True, "at most 100,000 fields, literals and operators", id="terms"),
        pytest.param(chain, 500, 499, "at most 500 streams", id="streams"),
        pytest.param(lambda n: wide(n) + "SELECT v AS r STREAM d FROM s", 1000, 1, "at most 1,000 fields", id="fields"),
        pytest.param(lambda n: select("v," * (n - 1) + "v"), 1000, 1, "at most 1,000 fields", id="selected fields"),
        pytest.param(lambda n: select("v") + rules(n), 2000, 1, "at most 2,000 rules", id="rules"),
        pytest.param(lambda n: select(f"AVG(v * 1.0 : {n})"), 10**7, None, "at most 10,000,000 records", id="width"),
        pytest.param(lambda n: select(f"SUM(v : {n}d)"), 3660, 1, "at most 3660d", id="duration"),
        pytest.param(
            lambda n: select("v") + f"RULE r ON s WHEN v DO DUMP -{n} TO {n}", 10**7, 1, "10,000,000", id="reach"
        ),
    ],
)
@pytest.mark.slow
def test_at_and_past_each_limit(build, limit, result, message):
    assert Driver(build(limit)).feed([{"v": 1}]).restart().column("d", "r") == [result]
    with pytest.raises(PlanError, match=message):
        Driver(build(limit + 1))


@pytest.mark.parametrize(
    ("template", "depth", "result"),
    [
        ("{} + v", 100, 101),
        ("v / ({})", 100, 1),
        ("({}) ^ v", 100, 1),
        ("- {}", 100, 1),
        ("NOT {}", 100, True),
        ("({}) AND v", 100, True),
        ("({}) IS NULL", 100, False),
        ("to_double({})", 100, 1),
        ("SUM({} : 1)", 100, 1),
        ("to_integer(v AND {})", 50, 1),
        ("CASE WHEN v = 0 THEN 0 WHEN v = 0 THEN 0 WHEN {} THEN v ELSE 0.5 END", 99, 1),
        ("CASE WHEN v = 0 THEN 0 WHEN v = 0 THEN 0 WHEN v = 0 THEN 0 ELSE {} END", 99, 1),
    ],
)
def test_at_and_past_the_deepest_nesting(template, depth, result):
    assert Driver(nested(template, depth)).feed([(1,)]).column("d", "r") == [result]
    with pytest.raises(PlanError, match="nests at most 100 deep"):
        Driver(nested(template, depth + 1))


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        pytest.param("(" * 20_000 + "v" + ")" * 20_000, 1, id="parentheses"),
        pytest.param(" OR ".join(["v = 0"] * 3000), False, id="ORs"),
        pytest.param(case(190, case(190)), 5, id="CASE in CASE"),
    ],
)
def test_long_expressions_that_are_not_deep(expression, result):
    assert Driver(select(expression)).feed([(1,)]).column("d", "r") == [result]


@pytest.mark.parametrize(
    "plan",
    [
        pytest.param(select("- " * 50_000 + "v"), id="signs"),
        pytest.param(select("v" + "+v" * 50_000), id="sum"),
        pytest.param(nested("({}) BETWEEN FALSE AND TRUE", 40, "v > 0"), id="BETWEEN"),
        pytest.param(nested("({}) IN (v > 0, v < 0)", 40, "v > 0"), id="IN"),
        pytest.param(nested("CASE {} WHEN 0 THEN 1 WHEN 1 THEN 0 END", 40), id="CASE"),
        pytest.param(wide(1000) + "".join(f"SELECT * STREAM s{n} FROM s " for n in range(400)), id="stars"),
        pytest.param(select("9" * 5000), id="digits"),
    ],
)
def test_a_short_plan_that_would_be_huge_is_refused(plan):
    with pytest.raises(PlanError, match=r"at most|too large"):
        Driver(plan)


def test_many_rules_on_a_wide_stream_each_get_the_whole_record():
    plan = wide(1000) + "SELECT * STREAM d FROM s WHERE v > 0 "
    plan += "".join(f"RULE r{n} ON d WHEN v = {n} DO ALERT 'log' " for n in range(300))
    driver = Driver(plan).feed([{"v": 0}, {"v": 7, "f999": 1}, {"v": 500, "f999": 2}])
    assert [(f.rule, len(f.record), f.record["f999"]) for f in driver.firings] == [("r7", 1000, 1), ("r7", 1000, 2)]
