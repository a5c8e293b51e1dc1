"""What a dump's header says of its rule."""

import json

import pytest

from tests.support.driver import Driver
from tests.support.dumps import dump_of
from tocsin.files.dumps.container import write_dump

PLAN = """
LET HOT = 80
LET VIP = 'zq-let'
LET PIN = 98765
DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE, pair BIGINT[2], card STRING MASK, pin BIGINT MASK, vip BOOLEAN MASK
STREAM s TOPIC 't' TIME ts
SELECT AVG(v : 1m) AS smooth, COUNT(* : 1m) AS n STREAM t FROM s
SELECT MAX(v) AS most, COUNT(*) FILTER (WHERE card = 'zq-group') AS hits STREAM minutes FROM s GROUP BY k EVERY 1m
"""
RECORD = ("a", 1, 90, [1, 4], "4111", 1234, True)


@pytest.mark.parametrize(
    ("rule", "text", "sides", "threshold"),
    [
        ("s WHEN v > ?HOT", "WHEN v > ?HOT (80)", [{"name": "v", "field": "v"}], 80),
        ("s WHEN NOT -0.1 > v", "WHEN NOT (-0.1 > v)", [{"name": "v", "field": "v"}], -0.1),
        ("s WHEN pair[1] = 4", "WHEN pair[1] = 4", [{"name": "pair[1]", "field": "pair[1]"}], 4),
        ("s WHEN MAX(v : 1) > 5", "WHEN MAX(v : 1) > 5", [{"name": "MAX(v : 1)", "input": "v"}], 5),
        ("t WHEN smooth > 5", "WHEN smooth > 5", [{"name": "smooth", "input": "v"}], 5),
        ("t WHEN n > 0", "WHEN n > 0", [{"name": "n"}], 0),  # A count is not on the scale of any field.
    ],
)
def test_a_test_is_described_by_the_fields_of_the_dumped_stream(rule, text, sides, threshold):
    condition = json.loads(dump_of(f"{PLAN} RULE r ON {rule} DO DUMP -1 TO 1 OF s", [RECORD]).condition)
    [test] = condition["tests"]
    assert (condition["text"], test["sides"], test["threshold"]) == (text, sides, threshold)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("s WHEN card != 'zq-1'", "card != …"),
        ("s WHEN card NOT IN ('zq-1', 'zq-2')", "NOT (card IN (…, …))"),
        ("s WHEN card != ?VIP AND pin < ?PIN", "card != ?VIP AND pin < ?PIN"),
        ("s WHEN pin BETWEEN -98765 AND 98765", "pin >= -… AND pin <= …"),
        ("s WHEN NOT lower(card) LIKE 'zq%'", "NOT (lower(card) LIKE …)"),
        ("s WHEN sha256('zq-salt' + card) != upper('zq-hash')", "sha256(… + card) != upper(…)"),
        ("s WHEN COUNT(* : 1m) FILTER (WHERE card != 'zq-1') > 0", "COUNT(* : 1m) FILTER (WHERE card != …) > 0"),
        ("s WHEN vip AND v > 5", "vip AND v > 5"),
        ("minutes WHEN hits = 0", "hits = 0"),
    ],
)
def test_no_literal_that_meets_a_masked_value_is_in_a_dump(rule, text):
    [dump] = Driver(f"{PLAN} RULE r ON {rule} DO DUMP -1 TO 1, SYSTEM 'zq'").feed([RECORD]).finish().files.values()
    assert json.loads(dump.condition)["text"].replace("-…", "…") == f"WHEN {text}".replace("-…", "…")
    assert [word for word in (b"zq-", b"zq%", b"'zq", b"98765", b"ZQ-") if word in write_dump(dump)] == []


def test_a_long_condition_is_cut_and_says_so():
    long = " OR ".join(f"v > {n}.000001" for n in range(200))
    condition = json.loads(dump_of(f"{PLAN} RULE r ON s WHEN {long} DO DUMP -1 TO 1", [RECORD]).condition)
    assert (condition["text"][-1], len(condition["tests"]), condition["cut"]) == ("…", 16, True)
