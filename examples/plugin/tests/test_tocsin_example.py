from pathlib import Path

import tocsin_example

from tocsin.testing import run_plan

PLAN = (Path(__file__).parents[1] / "plan.rql").read_text()


def test_each_swing_of_an_oven_gets_the_next_ticket():
    readings = [{"oven": "a", "celsius": celsius} for celsius in (100, 100, 200, 200, 200, 150)]
    result = run_plan(PLAN, {"readings": readings}, plugins=[tocsin_example])

    assert [record["swing"] for record in result.streams["swings"]] == [None, None, 180, 180, 0, 90]
    assert [firing.status for firing in result.firings] == ["firing", "resolved", "firing"]
    assert [effect.payload["number"] for effect in result.effects if effect.action == "TICKET"] == [1, 2]
