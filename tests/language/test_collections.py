"""What a plan can compute from lists and maps, and what `check` refuses."""

from random import Random
from types import SimpleNamespace

import duckdb
import pytest

from tests.support.driver import built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.language.wording import Wording
from tocsin.plugin import Function, hookimpl
from tocsin.testing import run_plan

SOURCE = """DECLARE k STRING KEY, ts TIMESTAMP, w STRING, n BIGINT, groups STRING[], ports INTEGER[], labels MAP,
    prices DECIMAL[], loads DOUBLE[], seen TIMESTAMP[], shares RATIONAL[], flags BOOLEAN[], pair DOUBLE[2]
    STREAM s TOPIC 't' TIME ts
"""
# Each has DuckDB's spelling, whose lists count from 1. An IN of a subquery has SQL's own rules for NULL.
IN_DUCKDB = {
    "w IN groups": "CASE WHEN groups IS NOT NULL THEN w IN (SELECT unnest(groups)) END",
    "w NOT IN s.groups": "CASE WHEN groups IS NOT NULL THEN w NOT IN (SELECT unnest(groups)) END",
    "n / 2 IN ports": "CASE WHEN ports IS NOT NULL THEN n / 2 IN (SELECT unnest(ports)) END",
    "w IN labels": "map_contains(labels, w)",
    "labels[w]": "labels[w]",
    "labels[groups[0]]": "labels[groups[1]]",
    "groups[n]": "groups[CASE WHEN n < 0 THEN n ELSE n + 1 END]",
    "ports[-1] + 1": "ports[-1] + 1",
    "length(groups) + length(labels)": "len(groups) + cardinality(labels)::BIGINT",
    "groups IS NULL OR labels IS NOT NULL": None,
    "COALESCE(groups, map_keys(labels))": None,
    "CASE WHEN n > 0 THEN groups ELSE map_values(labels) END": None,
    "groups = map_keys(labels)": None,
    "array_max(ports) - array_min(ports)": "list_max(ports) - list_min(ports)",
    "array_sum(ports)": "list_sum(ports)",
    "LAG(groups : 1)": "LAG(groups) OVER (ORDER BY ts)",
    "LAST(ports : 3)": "CASE WHEN ts > 1 THEN LAST(ports IGNORE NULLS) OVER three END",
    "FIRST(labels : 3)['a']": "CASE WHEN ts > 1 THEN (FIRST(labels IGNORE NULLS) OVER three)['a'] END",
    "COUNT(labels : 3)": "CASE WHEN ts > 1 THEN COUNT(labels) OVER three END",
}


def values(expressions, *records, plugins=()):
    """Returns the expressions' values for each record."""
    items = ", ".join(f"{expression} AS f{n}" for n, expression in enumerate(expressions))
    rows = [{"k": "a", "ts": 1_750_000_000 + n} | record for n, record in enumerate(records)]
    result = run_plan(f"{SOURCE}SELECT {items} STREAM o FROM s", {"s": rows}, plugins)
    assert not result.failures
    return [tuple(row.values()) for row in result.streams["o"]]


def test_expressions_give_what_duckdb_gives():
    random, words, numbers = Random(1), ["a", "b", "c", None], [-3, -1, 0, 1, 2, None]

    def some(choices):
        return None if random.random() < 0.15 else random.choices(choices, k=random.randrange(4))

    records = []
    with duckdb.connect() as db:
        db.execute("CREATE TABLE s (ts INT, w TEXT, n BIGINT, groups TEXT[], ports INT[], labels MAP(TEXT, TEXT))")
        for ts in range(120):
            record = {"w": random.choice(words), "n": random.choice(numbers), "groups": some(words)}
            record["ports"], keys = some(numbers), some(words[:3])
            labels = None if keys is None else {key: random.choice(words) for key in keys}
            parts = [None, None] if labels is None else [list(labels), list(labels.values())]
            db.execute(
                "INSERT INTO s VALUES (?, ?, ?, ?, ?, MAP(?::TEXT[], ?::TEXT[]))", [ts, *record.values(), *parts]
            )
            records.append(record | {"labels": labels})
        items = ", ".join(theirs or ours for ours, theirs in IN_DUCKDB.items())
        expected = db.execute(
            f"SELECT {items} FROM s WINDOW three AS (ORDER BY ts ROWS 2 PRECEDING) ORDER BY ts"
        ).fetchall()
    assert values(IN_DUCKDB, *records) == expected


def test_each_type_of_list_is_searched_as_its_items_are_compared():
    record = {"prices": [0.1, 2], "loads": [0.1, 2], "seen": ["2025-03-01"], "shares": ["1/3", 2], "flags": [False]}
    record |= {"w": "a,,b", "n": 2, "groups": ["é", None, "b"], "labels": {"a": 1}, "ports": [2]}
    expected = {
        "0.1 IN prices": True,
        "loads[0] IN prices": True,
        "n IN prices AND n IN loads AND n IN shares AND prices[1] IN ports AND shares[1] IN ports": True,
        "shares[0] * 3 / 3 IN shares AND prices[1] IN shares AND loads[1] IN shares": True,
        "1 IN shares": False,
        "'2025-03-01T00:00:00Z' IN seen": True,
        "TRUE IN flags": False,
        "NULL IN ports": None,
        "array_sum(prices) = 2.1": True,
        "array_max(seen) < ts": True,
        "split(w, ',')": ["a", "", "b"],
        "length(split('', ','))": 0,
        "'b' IN split(w, ',')": True,
        "array_join(groups, '+')": "é+b",
        "to_string(groups) + to_string(labels)": '["é", null, "b"]{"a": "1"}',
        "ports[9223372036854775807]": None,
    }
    assert dict(zip(expected, *values(expected, record), strict=True)) == expected


def test_a_list_goes_before_a_stream_of_its_name():
    plan = "DECLARE n BIGINT, tags STRING[] STREAM tags TOPIC 't' SELECT tags[0] AS first STREAM o FROM tags"
    assert run_plan(plan, {"tags": [{"n": 1, "tags": ["a"]}]}).streams["o"] == [{"first": "a"}]


def test_another_packages_function_gets_a_list_only_if_it_asks():
    def bind(types):
        return types[0], lambda value: value[::-1]

    functions = [Function("older", bind), Function("newer", bind, takes_collections=True)]
    plugin = SimpleNamespace(__name__="reversing", register_functions=hookimpl(lambda: functions))
    assert values(["newer(groups)"], {"groups": ["a", "b"]}, plugins=[plugin]) == [(["b", "a"],)]
    with pytest.raises(PlanError, match=r"older can't take a STRING\[\]"):
        values(["older(groups)"], {}, plugins=[plugin])


OF, WHEN, TO = " STREAM o FROM s", "RULE r ON s WHEN ", " STREAM d TOPIC 'u'"


# « marks where the error has to point.
@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ("DECLARE g «STRING[] KEY" + TO, "a KEY is a STRING or a whole number, not a STRING[]"),
        ("DECLARE g «MAP[]" + TO, "EXPLODE an array of objects"),
        ("DECLARE g «MAP[3]" + TO, "any length"),
        ("DECLARE g «STRNG[]" + TO, "did you mean STRING[]?"),
        ("DECLARE g «MAP HEADER" + TO, "takes no HEADER"),
        ("DECLARE g TIMESTAMP[]" + TO + " TIME «g", "TIME needs a TIMESTAMP"),
        ("VAR v: «MAP = NULL", "only a field can be a MAP"),
        ("SELECT ports «+ 1" + OF, "+ can't take a INTEGER[]"),
        ("SELECT groups «< groups" + OF, "< can't take a STRING[]"),
        ("SELECT groups «LIKE 'a%'" + OF, "array_join"),
        ("SELECT groups «= 'a'" + OF, "value IN x"),
        ("SELECT 'a' «IN (groups)" + OF, "with no parentheses"),
        ("SELECT 'a' = «ANY(groups)" + OF, "'admin' IN groups"),
        ("SELECT 1 «IN groups" + OF, "can't be compared"),
        ("SELECT 1 «IN labels" + OF, "a MAP's key is a STRING"),
        ("SELECT 'a' «IN w" + OF, "IN takes a list or a map"),
        ("SELECT groups[«'a']" + OF, "a position in a list is a BIGINT"),
        ("SELECT groups[«0.5]" + OF, "a position in a list is a BIGINT"),
        ("SELECT «groups[_]" + OF, "[_] needs a fixed length"),
        ("SELECT «groups[0][0]" + OF, "a STRING has no items"),
        ("SELECT «labels.team" + OF, "labels['team']"),
        ('SELECT labels[«"team"]' + OF, "single quotes"),
        ("SELECT «CASE WHEN pair[_] > 0 THEN groups END" + OF, "[_] can't repeat a STRING[]"),
        ("SELECT SUM(«loads : 5)" + OF, "SUM can't take a DOUBLE[]"),
        ("SELECT MAX(«labels : 5)" + OF, "MAX can't take a MAP"),
        ("SELECT «COUNT(DISTINCT groups : 5)" + OF, "DISTINCT can't take a STRING[]"),
        ("SELECT TOPK(«groups, 2)" + OF + " GROUP BY k EVERY 1m", "TOPK can't take a STRING[]"),
        ("SELECT contains(«groups, 'a')" + OF, "value IN x"),
        ("SELECT «array_sum(groups)" + OF, "a list of numbers"),
        ("SELECT n" + OF + " PARTITION BY labels«['team']", "AS team"),
        ("DECLARE g ARRAY«<STRING>" + TO, "a list is STRING[]"),
        ("SELECT n" + OF + " PARTITION BY «labels", "not a MAP"),
        ("SELECT groups" + OF + " SELECT * STREAM p FROM o«@(1, 2)", "@ can't take a STRING[]"),
        ("SELECT w AS groups" + OF + " SELECT * STREAM p FROM o «UNION s", "mix STRING and STRING[]"),
        (WHEN + "«groups DO ALERT 'log'", "length(x)"),
        (WHEN + "TRUE DO DUMP -1 TO 1 FORMAT «RAW", "no room for groups"),
        (WHEN + "TRUE DO ALERT 'log' MESSAGE «'{labels[''a'']}'", "{labels.key}"),
        ("VAR v = 'a' " + WHEN + "TRUE DO SET ?v = «groups", "but this is a STRING[]"),
    ],
)
def test_what_cannot_work_is_refused_at_its_place(plan, said):
    with pytest.raises(PlanError) as caught:
        check(SOURCE + plan.replace("«", ""), built_in())
    [mistake] = caught.value.mistakes
    assert said in f"{mistake.message} {mistake.hint}"
    assert (mistake.place.line, mistake.place.column) == (4, plan.index("«") + 1)


def test_explanations_spell_them_as_the_plan_does():
    condition = "w IN groups AND labels[groups[-1]] IN labels AND loads[0] IN prices"
    plan = check(f"{SOURCE}{WHEN}{condition} DO ALERT 'log'", built_in())
    assert Wording(plan, plan.rules[0].stream)(plan.rules[0].condition) == condition


def test_a_message_says_why_it_cannot_show_a_masked_entry():
    plan = "DECLARE by MAP MASK STREAM s TOPIC 't' RULE r ON s WHEN TRUE DO ALERT 'log' MESSAGE '{by.team}'"
    with pytest.raises(PlanError, match="has no MASK") as caught:
        check(plan, built_in())
    assert "SELECT by['team']" in str(caught.value)
