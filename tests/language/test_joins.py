"""What the checker says of a JOIN."""

import pytest

from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

SOURCES = """
DECLARE id STRING KEY, ts TIMESTAMP, n BIGINT, price DOUBLE STREAM a TOPIC 'a' TIME ts
DECLARE ts TIMESTAMP, ref STRING, n BIGINT, cost DOUBLE, card STRING MASK, id STRING STREAM b TOPIC 'b' TIME ts
DECLARE ts TIMESTAMP, ref STRING STREAM c TOPIC 'c' TIME ts
DECLARE id STRING KEY, w BIGINT TABLE t TOPIC 't'
"""
ON = "ON a.id = b.ref WITHIN 5s"


@pytest.mark.parametrize(
    ("items", "source", "said"),
    [
        ("price", "a JOIN b ON a.id = b.ref", "add WITHIN 30s"),
        ("price", f"a RIGHT JOIN b {ON}", "swap the sides"),
        ("price", f"a FULL OUTER JOIN b {ON}", "only JOIN and LEFT JOIN"),
        ("price", "a x JOIN b y ON x.id = y.ref WITHIN 5s", "no alias"),
        ("price", "a JOIN b AS y ON a.id = y.ref WITHIN 5s", "no alias"),
        ("price", "a JOIN b WITHIN 1 HOURS ON a.id = b.ref", "write a JOIN b ON a.x = b.y WITHIN 30s"),
        ("price", "a JOIN b USING (id) WITHIN 5s", "write a JOIN b ON a.x = b.y WITHIN 30s"),
        ("price", "a JOIN b ON a.id = b.ref WITHIN 5 SECONDS", "30s, 5m"),
        ("price", f"a JOIN b {ON} GRACE PERIOD 5s", "write GRACE 10s"),
        ("price", "a JOIN a ON a.id = a.id WITHIN 5s", "SELECT * STREAM other FROM a"),
        ("price", "a JOIN t ON a.id = t.id", "LOOKUP t ON"),
        ("price", "a JOIN b ON a.id = b.ref OR a.n = b.n WITHIN 5s", "needs a field of one side that equals"),
        ("price", "a JOIN b ON lower(a.id) = b.ref WITHIN 5s", "first SELECT any expression"),
        ("price", "a JOIN b ON price = cost WITHIN 5s", "of STRINGs, whole numbers"),
        ("price", "a JOIN b ON n = n WITHIN 5s", "write a.n = b.n"),
        ("price", "a JOIN b ON a.id = b.n WITHIN 5s", "id is a STRING, and n is a BIGINT"),
        ("price", "a JOIN b ON a.id = b.card WITHIN 5s", "declare both with MASK"),
        ("price", "a JOIN b ON a.id = b.reff WITHIN 5s", "did you mean ref?"),
        ("price", "a JOIN b ON a.id = c.ref WITHIN 5s", "this JOIN has no stream c"),
        ("price", "a JOIN b ON a.id = b.ref AND COUNT(* : 1m) > 1 WITHIN 5s", "can't read a window or a VAR"),
        ("prize", f"a JOIN b {ON}", "did you mean price?"),
        ("n", f"a JOIN b {ON}", "more than one field n"),
        ("id", f"a JOIN b {ON}", "more than one field id"),
        ("b.id", f"a JOIN b {ON}", "would hide the key"),
        ("price", "a LEFT JOIN c ON a.id = c.ref WITHIN 5s WHERE c.id IS NULL", "c has no field id"),
    ],
)
def test_a_mistake_says_what_to_write(items, source, said):
    with pytest.raises(PlanError) as caught:
        check(f"{SOURCES} SELECT {items} STREAM out FROM {source}", built_in())
    assert said in str(caught.value)


def test_a_masked_field_stays_masked_in_a_pair():
    plan = check(f"{SOURCES} SELECT card, price STREAM out FROM a JOIN b {ON}", built_in())
    assert plan.streams["out"].masked_names == {"card"}


def test_its_words_are_free_as_names():
    driver = Driver("""
        DECLARE join STRING KEY, ts TIMESTAMP, within BIGINT, outer BIGINT STREAM left TOPIC 't' TIME ts
        SELECT within + outer AS inner STREAM join FROM left
        SELECT inner, within AS left STREAM inner FROM left LEFT JOIN join ON left.join = join.join WITHIN 0s
        RULE within ON inner WHEN inner > left DO ALERT 'log'""")
    assert driver.feed([("k", 0, 1, 2)]).streams["inner"] == [("k", {"inner": 3, "left": 1})]
