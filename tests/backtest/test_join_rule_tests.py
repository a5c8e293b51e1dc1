"""`tocsin test` on plans with a JOIN or a roster, whose firings come from several inputs and from timers."""

import pytest

from tests.support.command import write

JOIN = """
DECLARE id STRING KEY, ts TIMESTAMP, amount BIGINT STREAM orders TOPIC 'orders' TIME ts
DECLARE payment STRING KEY, ts TIMESTAMP, order_id STRING, paid BIGINT STREAM payments TOPIC 'payments' TIME ts
SELECT amount, paid STREAM settled FROM orders LEFT JOIN payments ON id = order_id WITHIN 15m
RULE short ON settled WHEN paid < amount EACH DO ALERT 'log'
RULE unpaid ON settled WHEN paid IS NULL EACH DO ALERT 'log'
"""
JOIN_TEST = '''
input.orders = """
    id, ts,                  amount
    a,  2025-03-01 12:00:00, 5
    b,  2025-03-01 12:01:00, 7
    c,  2025-03-01 12:02:00, 9
"""
input.payments = """
    payment, ts,                  order_id, paid
    p,       2025-03-01 12:01:30, c,        9
    q,       2025-03-01 12:15:00, a,        4
"""
until = 2025-03-01T12:30:00Z
expect = [
    { rule = "short", key = "a", time = 2025-03-01T12:15:00Z },
    { rule = "unpaid", key = "b", time = 2025-03-01T12:16:00Z, record.amount = 7 },
]
'''
ROSTER = """
DECLARE host STRING KEY, ts TIMESTAMP STREAM beats TOPIC 'beats' TIME ts
DECLARE host STRING KEY, owner STRING TABLE roster TOPIC 'roster'
INDEX seen ON beats TTL 2m EXPECT roster
RULE silent ON seen WHEN expired DO ALERT 'log'
"""
ROSTER_TEST = '''
input.roster = """
    host, owner
    a,    ann
    b,    bob
"""
input.beats = """
    host, ts
    a,    2025-03-01 12:00:00
    a,    2025-03-01 12:01:30
"""
until = 2025-03-01T12:03:00Z
expect = [{ rule = "silent", key = "b", time = 2025-03-01T12:02:00Z, record.owner = "bob" }]
'''


@pytest.mark.parametrize(("plan", "test"), [(JOIN, JOIN_TEST), (ROSTER, ROSTER_TEST)], ids=["join", "roster"])
def test_a_rule_test_passes(run, tmp_path, plan, test):
    write(tmp_path, plan_rql=plan)
    (tmp_path / "plan.test.toml").write_text(f'plan = "plan.rql"\n[[test]]\nname = "it"\n{test}')
    assert run("test", "plan.test.toml").startswith("ok ")
