import json

import pytest

from tests.support.command import write

PLAN = """
DECLARE id STRING KEY {mask}, ts TIMESTAMP, card STRING MASK STREAM orders FILE 'orders.csv' TIME ts
DECLARE ts TIMESTAMP, order_id STRING {mask}, paid BIGINT STREAM payments FILE 'payments.csv' TIME ts
SELECT card, paid STREAM settled FROM orders JOIN payments ON id = order_id WITHIN 5m GRACE 1m
RULE short ON settled WHEN paid < 9 DO ALERT 'log'
"""


def at(minute):
    return f"2024-01-01T00:{minute:02}:00Z"


@pytest.fixture(params=["", "MASK"])
def explain(run, tmp_path, request):
    orders = f"id,ts,card\na,{at(0)},visa-1\nb,{at(1)},visa-2\n"
    payments = f"ts,order_id,paid\n{at(2)},b,4\n{at(7)},a,5\n"
    write(tmp_path, plan_rql=PLAN.format(mask=request.param), orders_csv=orders, payments_csv=payments)
    return lambda minute, *more: run("explain", "plan.rql", "--key", "a", "--at", at(minute), *more)


def test_it_shows_a_record_that_waits_for_its_partner(explain):
    text = explain(3)
    assert "No record of this key has come to the right side of the JOIN in settled." in text
    assert at(6) in text and "masked-" in text and "visa" not in text


def test_it_shows_records_that_are_too_far_apart(explain):
    sides = json.loads(explain(8, "--json"))["joins"]["settled"]
    assert [(each["time"], each["waits_until"]) for each in sides["left"]] == [(at(0), at(6))]
    assert sides["right"] == [{"time": at(7), "waits_until": at(13), "record": {"paid": 5}}]
