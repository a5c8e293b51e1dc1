"""Lists and maps go wherever a field goes: through state, restarts, dumps, alerts, masks and queries."""

from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from tests.support.driver import Driver, built_in
from tests.support.queried import Queried
from tocsin.files.dumps.container import read_dump, write_dump
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError
from tocsin.testing import run_plan

SOURCE = "DECLARE k STRING KEY, ts TIMESTAMP, groups STRING[], labels MAP STREAM s TOPIC 't' TIME ts\n"
RECORDS = [
    ("a", 1, ["admin", None], {"team": "db", "é": None}),
    ("b", 2, [], {"team": "web"}),
    ("a", 3, None, {}),
    ("b", 4, ["dev"], None),
    ("a", 70, ["ops"], {"team": "db"}),
]
GROUPS, LABELS = ([record[n] for record in RECORDS] for n in (2, 3))


@pytest.mark.parametrize("restarts", [False, True])
def test_they_pass_through_every_kind_of_state(restarts):
    plan = f"""{SOURCE}
    DECLARE team STRING KEY, owners STRING[] TABLE teams TOPIC 'teams'
    SELECT labels['team'] AS team, groups, labels STREAM by_team FROM s WHERE 'team' IN labels PARTITION BY team
    SELECT LAG(labels : 1) AS before, LAST(groups : 1h) AS known STREAM windows FROM s
    SELECT FIRST(groups) AS first, LAST(labels) AS last STREAM minutes FROM s GROUP BY k EVERY 1m
    SELECT groups AS earlier STREAM admins FROM s WHERE 'admin' IN groups
    SELECT earlier STREAM paired FROM s + admins
    SELECT earlier, labels STREAM united FROM admins UNION s
    SELECT owners STREAM owned FROM s LOOKUP teams ON labels['team'] WHERE k IN owners
    INDEX live ON s TTL 30s
    SELECT labels STREAM gone FROM live WHERE expired
    """
    driver = Driver(plan, lookups={"teams": {"web": ("web", ["b", "c"])}})
    for record in RECORDS:
        driver.feed([record])
        if restarts:
            driver.restart()
    driver.advance(200).finish()
    moved = [(key, row["groups"], row["labels"]) for key, row in driver.streams["by_team"]]
    assert moved == [(team, *RECORDS[n][2:]) for team, n in (("db", 0), ("web", 1), ("db", 4))]
    assert driver.column("windows", "before") == [None, None, LABELS[0], LABELS[1], {}]
    assert driver.column("windows", "known") == [GROUPS[0], [], GROUPS[0], ["dev"], ["ops"]]
    minutes = {key: (row["first"], row["last"]) for key, row in driver.streams["minutes"][:2]}
    assert minutes == {"a": (GROUPS[0], {}), "b": ([], LABELS[1])}
    assert driver.column("paired", "earlier")[1:] == [None, GROUPS[0], None, GROUPS[0]]
    assert driver.column("united", "labels") == [None, *LABELS]
    assert driver.column("owned", "owners") == [["b", "c"]]
    assert driver.column("gone", "labels") == [{}, None, LABELS[4]]


def test_a_union_widens_lists_of_numbers():
    plan = """DECLARE ts TIMESTAMP, xs BIGINT[] STREAM a TOPIC 'a' TIME ts
    DECLARE ts TIMESTAMP, xs DOUBLE[] STREAM b TOPIC 'b' TIME ts
    SELECT to_string(xs) AS text STREAM o FROM a UNION b"""
    records = {"a": [{"ts": 1_750_000_000, "xs": [1, None]}], "b": [{"ts": 1_750_000_001, "xs": [0.5]}]}
    assert run_plan(plan, records).streams["o"] == [{"text": "[1.0, null]"}, {"text": "[0.5]"}]


def test_a_dump_holds_each_type_after_a_restart():
    fields = "a BYTE[], b DOUBLE[], c DECIMAL[], d RATIONAL[], e BOOLEAN[], f STRING[], g TIMESTAMP[], h MAP"
    driver = Driver(f"DECLARE ts TIMESTAMP, {fields} STREAM s TOPIC 't' TIME ts RULE r ON s WHEN a[0] DO DUMP -2 TO 1")
    full = [[1, None], [0.5], [Decimal("0.10")], [(1, 3)], [True], ["é" * 300], [None], {"numerator": "1", "b": None}]
    driver.feed([(1, *[None] * 8), (2, *[[]] * 7, {})]).restart().feed([(3, *full)])
    [data] = map(write_dump, driver.files.values())

    assert [record[3:] for record in read_dump(BytesIO(data), "dump").records] == [[None] * 8, [*[[]] * 7, {}], full]
    *_, last = fastavro.reader(BytesIO(data))
    assert (last["a"], last["c"], last["h"]) == ([1, None], ["0.10"], full[7])


def test_an_alert_shows_them_as_json_and_an_entry_by_its_key():
    rule = "RULE r ON s WHEN 'admin' IN groups DO ALERT 'log' MESSAGE '{groups} {labels.team} {labels.a.b} {labels}'"
    driver = Driver(SOURCE + rule).feed(RECORDS[:1]).restart().feed(RECORDS[4:])
    assert driver.effects[0][3]["message"] == '["admin", null] db null {"team": "db", "é": null}'
    assert [(f.status, f.record["groups"]) for f in driver.firings] == [("firing", GROUPS[0]), ("resolved", ["ops"])]


def test_a_mask_hides_every_item_key_and_value():
    plan = """DECLARE ts TIMESTAMP, one STRING MASK, cards STRING[] MASK, by MAP MASK, flags BOOLEAN[] MASK
    STREAM s TOPIC 't' TIME ts
    SELECT *, cards[0] AS first, by['4111'] AS entry, flags[0] AS flag, '4111' IN cards AS known STREAM o FROM s
    RULE r ON o WHEN known DO ALERT 'log', DUMP 0 TO 1"""
    record = {"ts": 1_750_000_000, "one": "4111", "cards": ["4111", None], "by": {"4111": "4111"}, "flags": [True]}
    result = run_plan(plan, {"s": [record]})
    [shown], [dump] = result.streams["o"], result.dumps.values()
    hidden = shown["one"]
    assert hidden.startswith("masked-") and shown["flag"].startswith("masked-")
    assert (shown["cards"], shown["by"], shown["flags"]) == ([hidden, None], {hidden: hidden}, [shown["flag"]])
    assert (shown["first"], shown["entry"], shown["known"]) == (hidden, hidden, True)
    assert result.firings[0].record == shown
    assert read_dump(BytesIO(write_dump(dump)), "dump").records[0][3:] == list(shown.values())[1:]
    with pytest.raises(PlanError, match="real value"):
        Queried(plan + " INDEX i ON s").rows("SELECT ts FROM i WHERE '4111' IN cards")


def test_a_stored_rule_may_search_a_masked_list_but_not_probe_with_a_masked_position():
    plan = Driver("DECLARE cards STRING[] MASK, pin BIGINT MASK, digits BIGINT[] STREAM s TOPIC 't'").plan

    def stored(condition):
        return check_stored(plan, f"RULE r ON s WHEN {condition} DO ALERT 'log'", built_in().actions)

    assert stored("'4111' IN cards OR cards[0] = '4111'").name == "r"
    for condition in ("digits[pin] IS NULL", "cards[0] < '5'", "array_max(cards) = '4111'"):
        with pytest.raises(PlanError, match="can only count a masked value"):
            stored(condition)


def test_a_query_reads_them_from_an_index():
    app = Queried(SOURCE + "INDEX live ON s").commit(*RECORDS[:2])
    assert app.rows("SELECT k, groups, labels FROM live WHERE 'admin' IN groups") == [("a", GROUPS[0], LABELS[0])]
    by_team = "SELECT labels['team'] AS team, COUNT(groups) FROM live GROUP BY team ORDER BY team"
    assert app.rows(by_team) == [("db", 1), ("web", 1)]
    assert app.rows("SELECT split(MAX(k), ',')[0] FROM live") == [("b",)]
    with pytest.raises(PlanError, match="a MAP has no order"):
        app.rows("SELECT k FROM live ORDER BY labels")
