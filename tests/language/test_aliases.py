"""A name that a SELECT gives with AS, used later in that SELECT."""

from random import Random

import duckdb
import pytest

from tests.reference.random_aliases import random_plan_with_aliases
from tests.reference.trials import Trial
from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError


def rows(items, values, clauses=""):
    driver = Driver(f"{READINGS}SELECT {items} STREAM d FROM s {clauses}")
    driver.feed(readings(values[:1])).restart().feed(readings(values[1:], start=1)).finish()
    return [tuple(row.values()) for _, row in driver.streams["d"]]


@pytest.mark.parametrize(
    ("items", "clauses", "expected"),
    [
        ("v * 2 AS a, a + 1 AS b, b AS c, -c AS e", "", [(2, 3, 3, -3), (6, 7, 7, -7)]),
        ("v * 10 AS v, v + 1 AS w", "", [(10, 2), (30, 4)]),
        ("1 AS a, 2 AS a, a * 5 AS b", "", [(1, 2, 5)] * 2),
        ("v * 2 AS a, SUM(a : 1m) AS b, MAX(b - a : 1m) AS c", "", [(2, 2, 0), (6, 8, 2)]),
        ("v > 2 AS high, COUNT(* : 1m) FILTER (WHERE high) AS n", "", [(False, 0), (True, 1)]),
        ("v * 2 AS a, a + 1 AS b", "WHERE b > 3", [(6, 7)]),
        ("split(k + ',b', ',') AS parts, parts[1] AS last, 'a' IN parts", "", [(["a", "b"], "b", True)] * 2),
        ("upper(k) AS a, a + '!' AS b, COUNT(* : 1m)", "PARTITION BY b", [("A", "A!", 1), ("A", "A!", 2)]),
    ],
)
def test_an_alias(items, clauses, expected):
    assert rows(items, [1, 3], clauses) == expected


def test_in_a_group_an_alias_goes_before_a_members_field_but_not_inside_an_aggregate():
    items = "SUM(v) AS v, COUNT(*) AS n, v / n AS mean, MAX(v) AS most, SUM(n : 1h) AS all"
    found = rows(items, [1, 3, 5, 9], "GROUP BY k EVERY 2s")
    assert [row[:5] for row in found] == [(4, 2, 2, 3, 2), (14, 2, 7, 9, 4)]
    [kept] = rows(items, [1, 3, 5, 9], "GROUP BY k EVERY 2s HAVING mean > 2 AND v > 9")
    assert kept[:4] == (14, 2, 7, 9)


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_aliases_are_as_in_duckdb(seed):
    random, names, items = Random(seed), ["v"], []
    shapes = ["{} + {}", "{} % 7 - {}", "CASE WHEN {} > 2 THEN {} ELSE 1 END", "COALESCE({}, 3) * sign({})"]
    for n in range(8):
        items.append(f"{random.choice(shapes).format(*random.choices(names, k=2))} AS a{n}")
        names.append(f"a{n}")
    values = [random.choice([None, *range(-9, 9)]) for _ in range(30)]
    expected = duckdb.execute(f"SELECT {', '.join(items)} FROM (SELECT unnest(?)::DOUBLE AS v)", [values]).fetchall()
    assert rows(", ".join(items), values) == expected


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 100))])
def test_random_plans_agree_with_the_interpreter(seed):
    trial = Trial(seed, 40, random_plan_with_aliases)
    trial.compare(trial.run(schedule=seed))


def test_a_chain_that_doubles_at_each_link_is_computed_once():
    links = ", ".join(f"CASE WHEN a{n} > 0 THEN a{n} END + a{n} AS a{n + 1}" for n in range(24))
    plan = f"{READINGS}SELECT v AS a0, {links}, MAX(a24 : 1m) AS most STREAM d FROM s WHERE a24 > 0\n"
    driver = Driver(plan + "RULE r ON d WHEN most > 1 DO ALERT 'log'").feed(readings([1])).advance(120)
    assert driver.column("d", "most") == [2**24]


def test_a_missing_result_is_counted_once():
    plan = f"{READINGS}SELECT 1 / v AS a{{}} STREAM d FROM s"
    once, again = (Driver(plan.format(more)).feed(readings([0])).counts for more in ("", ", a + a AS b"))
    assert once == again


def test_an_alias_keeps_the_state_and_the_mask_of_what_it_stands_for():
    driver = Driver(f"{READINGS}SELECT SUM(v * 2 : 1m) AS total STREAM d FROM s").feed(readings([1]))
    driver.restart(f"{READINGS}SELECT v * 2 AS a, SUM(a : 1m) AS total STREAM d FROM s").feed(readings([2], start=1))
    assert driver.column("d", "total") == [2, 6]
    text = "DECLARE pin STRING MASK STREAM s TOPIC 't' SELECT lower(pin) AS a, a + '!' AS b STREAM d FROM s"
    assert "b" in check(text, built_in()).streams["d"].masked_names


@pytest.mark.parametrize(
    ("items", "clauses", "message"),
    [
        ("later + 1 AS a, v AS later", "", "only after the item"),
        ("loop + 1 AS loop", "", "no field loop"),
        ("AVG(v : 1m) AS a, a + 1 AS b", "WHERE b > 1", "in a second SELECT"),
        ("COUNT(*) AS n", "WHERE n > 1 GROUP BY k EVERY 1m", "write HAVING"),
        ("COUNT(*) AS n, MAX(n)", "GROUP BY k EVERY 1m", "another aggregate"),
        ("v AS a0, " + ", ".join(f"a{n} + 1 AS a{n + 1}" for n in range(110)), "", "nests at most"),
        ("v AS a0, " + ", ".join(f"a{n} AS a{n + 1}" for n in range(900)), "WHERE a900 > 1", "nests at most"),
        ("v AS a0, " + ", ".join(f"abs(a{n}) AS a{n + 1}" for n in range(900)), "WHERE a900 > 1", "nests at most"),
        ("1 AS a, " + " + ".join(["a"] * 3000), "", "nests at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_use_is_refused(items, clauses, message):
    with pytest.raises(PlanError, match=message):
        check(f"{READINGS}SELECT {items} STREAM d FROM s {clauses}", built_in())
