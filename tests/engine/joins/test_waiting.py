"""A LEFT JOIN's records run out by the watermark or in idle time, and never because one side is behind."""

import pytest

from tests.support.simulation import START, Simulation
from tocsin.plugin import SECOND

PLAN = """
DECLARE id STRING KEY, ts TIMESTAMP STREAM orders TOPIC 'orders' TIME ts
DECLARE payment STRING KEY, ts TIMESTAMP, order_id STRING STREAM payments TOPIC 'payments' TIME ts
SELECT id STREAM unpaid FROM orders LEFT JOIN payments ON orders.id = payments.order_id WITHIN 1m GRACE 5s
WHERE payment IS NULL
"""
PAGE = "RULE not_paid ON unpaid WHEN TRUE DO ALERT 'log'"
PAGE_BY_ANOTHER_KEY = "SELECT upper(id) AS name STREAM named FROM unpaid PARTITION BY name " + PAGE.replace(
    "unpaid", "named"
)


def shop(seconds, lag=0, unpaid=(), plan=PLAN + PAGE, partitions=2, orders_lag=0):
    """An order comes at each of those seconds. Its payment is dated 10 s later, and reaches Kafka `lag` after that."""
    app = Simulation(plan, partitions).send([(n + orders_lag, f"o{n}", n) for n in seconds], "orders")
    return app.send([(n + 10 + lag, f"p{n}", n + 10, f"o{n}") for n in seconds if n not in unpaid], "payments")


@pytest.mark.parametrize(("rule", "key"), [(PAGE, "o4"), (PAGE_BY_ANOTHER_KEY, "O4")])
@pytest.mark.parametrize("restarts", [(), (30, 69, 70, 71, 72)])
def test_a_quiet_topic_pages_once_the_wait_is_over(rule, key, restarts):
    [(_, paged, time, wall)] = shop(range(8), unpaid=[4], plan=PLAN + rule).run(100, restarts).pages
    assert (paged, time) == (key, 64)
    assert 69 < wall <= 76


def test_it_pages_though_no_payment_has_ever_come():
    assert shop([3], unpaid=[3]).run(80).firings() == [("o3", 63)]


@pytest.mark.parametrize("gap", [2, 45])
@pytest.mark.parametrize("side", ["lag", "orders_lag"])
def test_a_side_that_steadily_lags_by_minutes_is_waited_for(side, gap):
    seconds = [*range(-200, -160, 5), *range(-110, 200, gap)]
    app = shop(seconds, unpaid=[70], partitions=1, **{side: 180}).run(400, restarts=[85])
    assert app.firings() == [("o70", 130)]
    assert not app.dead_letters


def test_a_worker_that_was_down_pages_only_for_what_was_not_paid():
    app = shop(range(0, 300, 3), unpaid=[150]).run(20)
    app.now = 280
    assert app.run(400, restarts=[280]).firings() == [("o150", 210)]


def test_the_orders_of_other_partitions_wait_for_one_whose_worker_is_down():
    app = shop(range(0, 200, 3), unpaid=[90]).run(20)
    down = app.partitions[1]
    down.read, send = lambda wall: None, app._send
    app._send = lambda partition, wall: partition is down or send(partition, wall)
    assert not app.run(250).pages
    del down.read, app._send
    assert app.run(300, restarts=[250]).firings() == [("o90", 150)]


def test_payments_that_were_buffered_during_an_outage_count():
    app = Simulation(PLAN + PAGE).send([(0, "o1", 0), (1, "o2", 1)], "orders")
    app.send([(2, "p0", 2, "o0"), (230, "p1", 20, "o1")], "payments")
    assert app.run(10).lose_kafka(200).run(330).firings() == [("o2", 61)]


def test_a_partner_that_comes_after_idle_time_has_paged_still_makes_a_pair():
    text = PLAN.replace("SELECT id", "SELECT payment").replace("WHERE payment IS NULL", "")
    app = Simulation(text + "RULE not_paid ON unpaid WHEN payment IS NULL DO ALERT 'log'")
    app.send([(0, "o1", 0)], "orders").send([(0, "p0", 0, "o0"), (100, "p1", 20, "o1")], "payments").run(150)
    assert [page[:2] for page in app.pages] == [("firing", "o1")]
    assert app.streams["unpaid"] == [{"payment": None}, {"payment": "p1"}]


def test_lone_records_are_not_late_for_a_group_with_no_grace():
    grouped = "SELECT 1 AS one, COUNT(*) AS n STREAM counts FROM unpaid GROUP BY one EVERY 2s GRACE 0s"
    app = shop(range(120), unpaid=[4, 5, 9], plan=PLAN + grouped).run(125)
    assert app.totals("counts", "n") == {64: [2], 68: [1]}
    assert not app.dead_letters
    assert app.streams["counts"][0]["window_start"] == (START + 64) * SECOND
