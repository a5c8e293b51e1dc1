"""A last NOT over the UNION of two topics, on a fake wall clock. Only the order k100 is not paid."""

import pytest

from tests.support.simulation import Simulation

PLAN = """
DECLARE id STRING KEY, ts TIMESTAMP, kind STRING STREAM orders TOPIC 'a' TIME ts {0}
DECLARE id STRING KEY, ts TIMESTAMP, kind STRING STREAM payments TOPIC 'b' TIME ts {0}
SELECT kind STREAM events FROM orders UNION payments
SEQUENCE unpaid ON events WITHIN 20s STEP placed WHEN kind = 'placed' STEP NOT paid WHEN kind = 'paid'
RULE chase ON unpaid WHEN TRUE DO ALERT 'log'
"""


def app(order_arrival, payment_arrival, clause=""):
    times = range(0, 200, 4)
    orders = [(order_arrival(time), f"k{time}", time, "placed") for time in times]
    payments = [(payment_arrival(time + 5), f"k{time}", time + 5, "paid") for time in times if time != 100]
    return Simulation(PLAN.format(clause)).send(orders, "orders").send(payments, "payments")


def on_time(time):
    return time


def falling_behind(time):
    return time + min(time // 2, 50)


@pytest.mark.parametrize("clause", ["", "REORDER 1m"])
@pytest.mark.parametrize("arrivals", [(falling_behind, on_time), (on_time, falling_behind)], ids=["orders", "payments"])
def test_a_topic_that_lags_is_waited_for(arrivals, clause):
    assert app(*arrivals, clause).run(360, restarts=[150]).firings("fired") == [("k100", 120)]


@pytest.mark.parametrize(("clause", "noted"), [("", True), ("REORDER 1m", False)])
def test_topics_with_no_reorder_get_a_note(clause, noted):
    assert any("give each topic a REORDER" in note for note in Simulation(PLAN.format(clause)).plan.notes) == noted


@pytest.mark.parametrize("arrivals", [(lambda time: time + 50, on_time), (on_time, lambda time: time + 50)], ids="op")
def test_reorder_covers_a_topic_that_lags_from_the_start(arrivals):
    assert app(*arrivals, "REORDER 1m").run(260).firings("fired") == [("k100", 120)]


def test_an_outage_invents_nothing():
    simulation = app(on_time, lambda time: max(time, 110) if time >= 60 else time)
    assert simulation.run(60).lose_kafka(105).run(260).firings("fired") == [("k100", 120)]


@pytest.mark.parametrize("restarts", [(), (20,)])
def test_a_quiet_topic_with_old_records_is_not_taken_for_one_that_lags(restarts):
    simulation = Simulation(PLAN.format("")).send([((0, -600), "old", -600, "paid")], "payments")
    [(*_, wall)] = simulation.send([(10, "k100", 10, "placed")], "orders").run(100, restarts).pages
    assert wall < 60
