"""JOIN as plans use it: with what follows it in a SELECT, on flushes, through edits, and at its caps."""

import pytest

from tests.support.driver import Driver
from tocsin.engine.joins.sender import PairSender
from tocsin.language import limits

SOURCES = """
DECLARE id STRING KEY, ts TIMESTAMP, shop STRING, amount BIGINT STREAM orders TOPIC 'orders' TIME ts
DECLARE ts TIMESTAMP, order_id STRING, paid BIGINT STREAM payments TOPIC 'payments' TIME ts
"""
ON = "payments ON orders.id = payments.order_id WITHIN 10s GRACE 0s"
ORDERS = [("a", 0, "north", 5), ("b", 1, "south", 7), ("c", 2, "north", 9)]
PAYMENTS = [(3, "a", 5), (11, "b", 6), (13, "c", 9), (14, None, 1)]


def run(text, orders=ORDERS, payments=PAYMENTS, end=200, **options):
    driver = Driver(SOURCES + text, **options).feed(orders, "orders").feed(payments, "payments")
    return driver.advance(end, "orders").advance(end, "payments")


def rows(driver, stream="out"):
    return [(key, *row.values()) for key, row in driver.streams[stream]]


def test_a_pair_may_be_exactly_within_apart_and_a_null_key_is_no_dead_letter():
    driver = run(f"SELECT amount, paid STREAM out FROM orders JOIN {ON}")
    assert rows(driver) == [("a", 5, 5), ("b", 7, 6)]
    assert not driver.dead_letters


def test_the_right_sides_on_field_is_null_in_a_lone_record():
    driver = run(f"SELECT id, order_id STREAM out FROM orders LEFT OUTER JOIN {ON}")
    assert rows(driver) == [("a", "a", "a"), ("b", "b", "b"), ("c", "c", None)]


def test_a_star_has_the_fields_of_its_side():
    driver = run(f"SELECT orders.*, paid STREAM out FROM orders INNER JOIN {ON}")
    assert driver.streams["out"][0] == ("a", {"id": "a", "ts": 0, "shop": "north", "amount": 5, "paid": 5})


def test_a_partner_that_fails_the_rest_of_the_on_leaves_the_record_alone():
    on = ON.replace("WITHIN", "AND paid >= amount WITHIN")
    assert rows(run(f"SELECT paid STREAM out FROM orders LEFT JOIN {on}")) == [("a", 5), ("b", None), ("c", None)]


def test_a_lookup_a_where_and_a_group_follow_it():
    text = f"""DECLARE shop STRING KEY, region STRING TABLE shops TOPIC 'shops'
        SELECT region, SUM(paid) AS paid, COUNT(*) AS n STREAM out FROM orders LEFT JOIN {ON} LOOKUP shops ON shop
        WHERE region != 'abroad' GROUP BY region EVERY 1m GRACE 1s"""
    shops = {"north": ("north", "home"), "south": ("south", "abroad")}
    assert [row[:4] for row in rows(run(text, lookups={"shops": shops}))] == [("home", "home", 5, 2)]


def test_a_where_with_a_window_counts_the_pairs():
    text = f"SELECT paid STREAM out FROM orders JOIN {ON} WHERE COUNT(* : 1m) > 1"
    assert rows(run(text, payments=[(3, "a", 1), (4, "a", 2), (5, "b", 3)])) == [("a", 2)]


def test_joins_chain_from_left_to_right():
    text = f"""SELECT order_id AS parcel, paid AS weight STREAM parcels FROM payments WHERE paid > 5
        SELECT shop, paid, weight STREAM out FROM orders JOIN {ON} LEFT JOIN parcels ON orders.id = parcel WITHIN 1s"""
    assert sorted(rows(run(text))) == [("a", "north", 5, None), ("b", "south", 6, 6)]


def test_the_busiest_shop_of_each_minute_is_a_join_of_flushes():
    text = """SELECT COUNT(*) AS n STREAM counts FROM orders GROUP BY shop EVERY 1m
        SELECT 1 AS one, MAX(n) AS most STREAM tops FROM counts GROUP BY one EVERY 1m
        SELECT shop, n STREAM out FROM counts
        JOIN tops ON counts.window_start = tops.window_start AND n = most WITHIN 0s"""
    orders = [*ORDERS, ("d", 61, "south", 1), ("e", 130, "north", 1), ("f", 131, "south", 1), ("g", 132, "south", 1)]
    driver = Driver(SOURCES + text).feed(orders, "orders", batch=2, commit=True).finish()
    assert [row[1:] for row in rows(driver)] == [("north", 2), ("south", 1), ("south", 2)]
    assert not driver.dead_letters


def test_records_meet_the_flush_of_their_own_minute():
    text = """SELECT 1 AS one, MAX(amount) AS most STREAM tops FROM orders GROUP BY one EVERY 1m
        SELECT id STREAM out FROM orders JOIN tops ON amount = most WITHIN 1m
        WHERE ts >= window_start AND ts < window_end"""
    orders = [*ORDERS, ("d", 59, "north", 8), ("e", 61, "north", 8), ("f", 62, "north", 5), ("g", 300, "north", 1)]
    assert rows(Driver(SOURCES + text).feed(orders, "orders", batch=1).finish()) == [(9, "c"), (8, "e"), (1, "g")]


def test_a_stream_that_has_the_key_joins_itself_with_no_shuffle():
    text = """SELECT * STREAM later FROM orders
        SELECT later.shop AS moved_to STREAM out FROM orders
        JOIN later ON orders.id = later.id AND later.ts > orders.ts WITHIN 1m
        RULE any ON orders WHEN amount > 8 DO ALERT 'log'"""
    driver = Driver(SOURCES + text).feed(ORDERS, "orders").restart().feed([("b", 30, "west", 1)], "orders")
    assert not driver.plan.shuffles
    assert rows(driver) == [("b", "west")]


def test_the_null_keys_of_a_rollup_match_nothing():
    text = """SELECT COUNT(*) AS n STREAM counts FROM orders GROUP BY ROLLUP(shop) EVERY 1m
        SELECT n AS m STREAM same FROM counts
        SELECT n, m STREAM out FROM counts LEFT JOIN same ON counts.shop = same.shop WITHIN 0s"""
    assert rows(run(text)) == [("north", 2, 2), ("south", 1, 1), (None, 3, None)]


def test_a_join_shares_its_stage_with_a_pair_of_the_same_streams():
    text = """DECLARE id STRING KEY, ts TIMESTAMP, note STRING STREAM notes TOPIC 'notes' TIME ts
        SELECT note STREAM out FROM orders LEFT JOIN notes ON orders.id = notes.id WITHIN 5s
        SELECT shop, note STREAM latest FROM orders + notes"""
    driver = Driver(SOURCES + text).feed([("b", 0, "gift")], "notes").feed(ORDERS, "orders").restart()
    driver.advance(99, "orders").advance(99, "notes")
    assert rows(driver) == [("b", "gift"), ("a", None), ("c", None)]
    assert rows(driver, "latest") == [("a", "north", None), ("b", "south", "gift"), ("c", "north", None)]


def test_sequences_sessions_and_indexes_can_be_joined():
    text = """SEQUENCE twice ON orders BY shop WITHIN 1m STEP one WHEN TRUE STEP two WHEN amount > one.amount
        SELECT COUNT(*) AS n STREAM visits FROM orders GROUP BY shop SESSION 10s GRACE 0s
        INDEX seen ON orders BY shop TTL 20s
        SELECT two.amount AS most, n STREAM out FROM twice JOIN visits ON twice.shop = visits.shop WITHIN 15s
        SELECT paid STREAM matched FROM twice JOIN payments ON two.id = order_id WITHIN 15s
        SELECT n STREAM gone FROM visits JOIN seen ON visits.shop = seen.shop AND expired WITHIN 15s"""
    driver = run(text)
    assert rows(driver) == [("north", 9, 2)]
    assert rows(driver, "matched") == [("c", 9)]
    assert rows(driver, "gone") == [("south", 1), ("north", 2)]
    assert not driver.dead_letters


def test_only_the_fields_that_are_read_travel_and_wait():
    driver = run(f"SELECT id, shop STREAM out FROM orders JOIN {ON} WHERE order_id != 'b'", taps=False, end=15)
    [join] = [task for task in driver.engine.tasks if task.state.joins]
    stored = [[field.id for field in log.entries.fields] for log in join.state.joins[0].logs]
    assert stored == [["time", "shop:STRING"], ["time"]]
    assert [buffer.ids for buffer in driver.engine.shuffle.buffers.values()] == [["shop:STRING"], []]


def test_a_key_is_dropped_when_its_records_have_waited():
    driver = run(f"SELECT paid STREAM out FROM orders LEFT JOIN {ON}", end=15, taps=False)
    assert driver.engine.keys == 3
    assert driver.restart().advance(40, "orders").advance(40, "payments").engine.keys == 0


def test_a_record_whose_wait_is_over_is_a_dead_letter_unless_it_finds_a_partner():
    orders = [("z", 30, "north", 1), ("a", 15, "north", 2), ("b", 15, "south", 3)]
    driver = run(f"SELECT shop STREAM out FROM orders LEFT JOIN {ON}", orders, [(21, "a", 2)])
    assert rows(driver) == [("a", "north"), ("z", "north")]
    assert [(letter.reason, letter.key, letter.record) for letter in driver.dead_letters] == [
        ("late", {"id": "b"}, {"shop": "south"})
    ]


def test_a_key_with_too_many_waiting_records_refuses_more(monkeypatch):
    monkeypatch.setattr(limits, "WINDOW_RECORDS", 2)
    orders = [("a", time, "north", time) for time in (0, 1, 2, 11)]
    driver = run(f"SELECT amount STREAM out FROM orders JOIN {ON}", orders, [(3, "a", 0)])
    assert driver.column("out", "amount") == [0, 1, 11]
    assert [letter.reason for letter in driver.dead_letters] == ["over the cap of 2 records of one key in a JOIN"]


def test_a_hot_keys_pairs_go_on_before_its_batch_ends(monkeypatch):
    taken, take = [], PairSender.take
    monkeypatch.setattr(PairSender, "take", lambda self: taken.append(len(self.buffer)) or take(self))
    text = f"SELECT COUNT(*) AS n, SUM(amount * paid) AS total STREAM out FROM orders JOIN {ON} GROUP BY id EVERY 1m"
    driver = run(text, [("a", 1, "north", n) for n in range(500)], [(2, "a", n) for n in range(400)])
    assert rows(driver)[0][1:3] == (200_000, sum(range(500)) * sum(range(400)))
    assert max(taken) < 100_000


@pytest.mark.parametrize("kind", ["", "LEFT"])
def test_waiting_records_follow_their_fields_through_an_edit(kind):
    driver = run(f"SELECT amount STREAM out FROM orders {kind} JOIN {ON}", payments=[], end=2.5)
    driver.restart(f"{SOURCES} SELECT paid, shop, amount STREAM out FROM orders {kind} JOIN {ON} WHERE paid > 0")
    driver.feed(PAYMENTS[:1], "payments").advance(4, "orders").advance(4, "payments")
    assert rows(driver) == [("a", 5, None, 5)]
