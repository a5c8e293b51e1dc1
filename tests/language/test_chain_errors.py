"""What `check` says about wrong keys, joins, groups, indexes and lookups."""

import pytest

from tests.support.driver import built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

HEAD = """DECLARE k STRING KEY, ts TIMESTAMP, g STRING, x DOUBLE, a INTEGER[2] STREAM s TOPIC 's' TIME ts
DECLARE k STRING KEY, x STRING STREAM o TOPIC 'o' DECLARE id BIGINT KEY STREAM n TOPIC 'n'
DECLARE name STRING KEY, low DOUBLE, high DOUBLE TABLE t FILE 't.csv' INDEX i ON s
"""
FROM = "SELECT g STREAM d FROM s "
MINUTES = " STREAM d FROM s GROUP BY g EVERY 1m"


# The « marks where the error has to point.
@pytest.mark.parametrize(
    ("plan", "said"),
    [
        (FROM + "PARTITION BY «gg", "no field gg"),
        (FROM + "PARTITION BY g, «g", "in the key twice"),
        (FROM + "PARTITION BY «x", "not a DOUBLE"),
        ("SELECT lower(g) AS g STREAM d FROM s PARTITION BY «g", "give the expression another name"),
        (FROM + "PARTITION BY ROLLUP(«g)", "only GROUP BY takes ROLLUP"),
        (FROM + "PARTITION BY «g GROUP BY g EVERY 1m", "sets the key by itself"),
        (FROM + "EVERY «1m", "EVERY is for a GROUP BY"),
        (FROM + "GROUP BY «g", "add EVERY 1m"),
        ("SELECT «x" + MINUTES, "x differs within a group"),
        ("SELECT «*" + MINUTES, "name the keys and the aggregates"),
        ("SELECT SUM(«a)" + MINUTES, "write a[0]"),
        ("SELECT «LAG(x)" + MINUTES, "needs one after a colon"),
        ("SELECT «TOPK(x, 2) + 1" + MINUTES, "gives an array"),
        ("SELECT «TOPK(x, 101)" + MINUTES, "1 to 100 values"),
        ("SELECT «HISTOGRAM(x, 2, 1)" + MINUTES, "must rise"),
        ("SELECT «HISTOGRAM(x, 1 : 5m) STREAM d FROM s", "only under a GROUP BY"),
        ("SELECT «LAST(x) STREAM d FROM i GROUP BY g", "needs values in order"),
        ("SELECT g STREAM d FROM s «UNION n", "they have k STRING and id BIGINT"),
        ("SELECT g STREAM d FROM s «+ n", "use a TABLE"),
        ("SELECT g STREAM d FROM s «UNION o", "the fields called x mix DOUBLE and STRING"),
        ("SELECT «x STREAM d FROM s + o", "s.x"),
        ("INDEX j ON «i", "an index adds its own"),
        ("INDEX j ON s TTL «g", "a field that holds seconds"),
        ("SELECT low STREAM d FROM «t", "read it with LOOKUP t"),
        (FROM + "LOOKUP «o ON k", "there is no TABLE o"),
        (FROM + "LOOKUP t ON «x", "can't be compared"),
        (FROM + "LOOKUP t ON x «= low", "its KEY is name"),
        (FROM + "LOOKUP t ON x «> low", "a range needs"),
        (FROM + "LOOKUP t ON g «= k", "one side of this must be a field of t"),
        (FROM + "LOOKUP t ON g LOOKUP «t ON k", "has t already"),
        ("DECLARE w DOUBLE TABLE «u TOPIC 'u'", "needs a KEY field"),
        ("VAR v = 0 RULE r ON s WHEN x DO SET ?v = 1 SELECT ?v STREAM «d FROM s PARTITION BY g", "kept per key"),
    ],
)
def test_an_error_has_its_place_and_its_remedy(plan, said):
    with pytest.raises(PlanError) as caught:
        check(HEAD + plan.replace("«", ""), built_in())
    [mistake] = caught.value.mistakes
    assert said in f"{mistake.message} {mistake.hint}"
    assert (mistake.place.line, mistake.place.column) == (4, plan.index("«") + 1)


def test_a_note_tells_of_silence_that_would_go_unnoticed():
    [said] = check(HEAD + "SELECT g STREAM d FROM s FORGET AFTER 1m INDEX j ON d TTL 2m", built_in()).notes
    assert "never expire" in said
