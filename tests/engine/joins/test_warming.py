"""A backfill gives a new or edited JOIN the records that would be waiting."""

import pytest

from tests.engine.joins.test_waiting import PAGE, PLAN
from tests.support.warming import WarmedApp


def shop(text, partitions):
    """An order comes every 2 s, and is paid 40 s later. Those of seconds 20, 90 and 150 never are."""
    app = WarmedApp(text, partitions).send([(n, f"o{n}", n) for n in range(0, 300, 2)], "orders")
    paid = [n for n in range(0, 300, 2) if n not in (20, 90, 150)]
    return app.send([(n + 40, f"p{n}", n + 40, f"o{n}") for n in paid], "payments")


@pytest.mark.parametrize("partitions", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_join_that_an_edit_adds_knows_the_records_from_before(partitions):
    sources = PLAN.partition("SELECT")[0] + "RULE any ON orders WHEN id = 'never' DO ALERT 'log'\n"
    app = shop(sources, partitions).run(100).edit(sources + "SELECT" + PLAN.partition("SELECT")[2] + PAGE)
    assert app.run(110).warm().run(250).firings() == [("o150", 210), ("o90", 150)]


@pytest.mark.parametrize("partitions", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_field_that_an_edit_adds_is_in_the_records_that_were_waiting(partitions):
    each = PAGE.replace("TRUE", "TRUE EACH")
    edited = PLAN.replace("SELECT id", "SELECT id, to_integer(strftime(orders.ts, '%S')) AS second") + each
    app = shop(PLAN + each, partitions).run(100).edit(edited).run(120).warm().run(250)
    assert app.firings("fired") == [("o150", 210), ("o20", 80), ("o90", 150)]
    assert [firing.record["second"] for firing in app.fired[1:]] == [30, 30]


def test_a_stored_rule_leaves_the_waiting_records_of_its_stage():
    plan = PLAN.partition("SELECT")[0] + "SELECT ts STREAM later FROM orders\n"
    plan += "SELECT id STREAM unpaid FROM orders LEFT JOIN later ON orders.id = later.id AND later.ts > orders.ts "
    app = WarmedApp(f"{plan} WITHIN 1m GRACE 0s WHERE later.ts IS NULL {PAGE}")
    app.send([(0, "a", 0), (1, "b", 1), (40, "a", 40)], "orders").run(20)
    app.store("RULE other ON orders WHEN id = 'never' DO ALERT 'log'").run(120)
    assert app.firings() == [("a", 100), ("b", 61)]
