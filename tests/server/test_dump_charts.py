"""What a dump's chart starts with."""

from dataclasses import replace
from decimal import Decimal

import pytest

from tests.support.driver import Driver
from tocsin.server.dump_charts import chart_of

PLAN = """
VAR MOST = 1
DECLARE id BIGINT KEY, ts TIMESTAMP, v DOUBLE, price DECIMAL, pair BIGINT[2], state STRING, pin BIGINT MASK
STREAM s TOPIC 't' TIME ts
"""


@pytest.mark.parametrize(
    ("condition", "lines", "limits"),
    [
        ("v > price * 2", {"v": 9, "price * 2": 5}, []),
        ("pair[1] > 3", {"pair[1]": 4}, [3]),
        ("v > id", {"v": 9, "id": 7}, []),
        ("state = 'bad'", {"state = 'bad'": 1}, []),
        ("price > ?MOST", {"price": 2.5}, []),
        ("price >= AVG(v : 1m) / 4", {"price": 2.5}, []),
        ("AVG(v : 1m) > 8", {"v": 9}, [8]),
        ("pin > 3", {"v": 9}, []),  # Nothing masked is drawn, so the first field of numbers leads.
    ],
)
def test_the_first_panel_has_what_the_rule_compares_as_far_as_a_record_tells(condition, lines, limits):
    driver = Driver(f"{PLAN} RULE r ON s WHEN {condition} DO DUMP -1 TO 1")
    [dump] = driver.feed([(7, 1, 9, Decimal("2.50"), [1, 4], "bad", 1234)]).finish().files.values()
    panels = chart_of(dump, driver.plan)["view"]["lead"]["panels"]
    assert {line["name"]: line["points"][1] for line in panels[0]["lines"]} == lines
    assert [limit["value"] for limit in panels[0]["limits"]] == limits
    assert "1234" not in str(panels)


def test_a_dump_goes_by_the_rule_as_it_fired_and_by_the_plan_only_if_it_lacks_that():
    driver = Driver(f"{PLAN} RULE r ON s WHEN v > 5 DO DUMP -1 TO 2").feed([{"id": 7, "ts": 1, "v": 9, "pair": [1, 2]}])
    driver.restart(f"{PLAN} RULE r ON s WHEN v > 20 DO DUMP -1 TO 2").feed([{"id": 7, "ts": 2, "v": 9, "pair": [1, 2]}])
    [dump] = driver.files.values()
    view = chart_of(dump, driver.plan)["view"]
    assert (view["condition"], view["lead"]["panels"][0]["limits"][0]["value"], view["notes"]) == ("WHEN v > 5", 5, [])
    view = chart_of(replace(dump, condition=""), driver.plan)["view"]
    assert (view["condition"], view["lead"]["panels"][0]["limits"][0]["value"]) == ("WHEN v > 20", 20)
    assert view["notes"] == ["An earlier release wrote this dump, so the condition is the rule's as it is now."]
