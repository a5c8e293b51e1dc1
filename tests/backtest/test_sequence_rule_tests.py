from tests.support.command import write

PLAN = """
DECLARE id STRING KEY, ts TIMESTAMP, kind STRING, amount BIGINT STREAM orders TOPIC 'orders' TIME ts
SEQUENCE unpaid ON orders WITHIN 15m STEP placed WHEN kind = 'placed' STEP NOT paid WHEN kind = 'paid'
RULE chase ON unpaid WHEN TRUE DO ALERT 'log'
"""
TEST = '''
plan = "plan.rql"

[[test]]
name = "only the order that is not paid"
input.orders = """
    id, ts,                  kind,   amount
    a,  2025-03-01 12:00:00, placed, 5
    b,  2025-03-01 12:01:00, placed, 7
    a,  2025-03-01 12:15:00, paid,   5
    b,  2025-03-01 12:17:00, paid,   7
"""
expect = [{ rule = "chase", key = "b", time = 2025-03-01T12:16:00Z, record.placed.amount = 7 }]
'''


def test_a_rule_test_names_the_field_of_a_step(run, tmp_path):
    write(tmp_path, plan_rql=PLAN)
    (tmp_path / "plan.test.toml").write_text(TEST)
    assert run("test", "plan.test.toml").startswith("ok ")
