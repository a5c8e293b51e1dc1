"""Which firings a silence's condition matches."""

import pytest

from tests.support.driver import built_in
from tocsin.delivery.policy.silences import Silences
from tocsin.kafka.logs.silences import Silence
from tocsin.language.check.plan import check
from tocsin.plugin import Firing

PLAN = """LET home = 'north'
DECLARE host STRING KEY, site STRING, at TIMESTAMP, price DECIMAL, load DOUBLE[2] STREAM s TOPIC 't'
SELECT load[0] AS first STREAM loads FROM s
"""
RECORD = {"host": "db-1", "site": "north", "at": "2024-05-01T12:00:00Z", "price": 0.1, "load": [1.5, None]}
FIRINGS = [
    Firing("1", "1", "hot", "s", {"host": "db-1"}, 0, 0, "firing", RECORD),
    Firing("2", "2", "busy", "loads", {"host": "db-2"}, 0, 0, "firing", {"first": 3.0}),
    Firing("3", "3", "hot", "s", {"host": "web"}, 0, 0, "firing", {"host": "web", "price": "of an older plan"}),
    Firing("4", "4", "old", "gone", {"host": "db-1"}, 0, 0, "firing", {}),
]


@pytest.mark.parametrize(
    ("rule", "where", "muted"),
    [
        ("hot", None, "13"),
        (None, "host LIKE 'db-%'", "12"),
        ("busy", "host LIKE 'db-%'", "2"),
        (None, "site = ?home", "1"),
        (None, "site <> 'south'", "1"),
        (None, "UPPER(host) IN ('WEB', 'DB-2')", "23"),
        (None, "price * 3 = 0.3 AND load[0] > 1 AND load[1] IS NULL", "1"),
        (None, "HOUR(at) = 12", "1"),
        (None, "first > 2", "2"),
        (None, "1 / (first - 3) > 0", ""),
        (None, "TRUE", "123"),
        (None, "1777", ""),
        (None, "first", ""),
        (None, "first = 1776 OR 1777", ""),
        (None, "NOT 0", ""),
    ],
)
def test_a_condition_reads_the_key_and_the_record_and_null_mutes_nothing(rule, where, muted):
    silences = Silences(check(PLAN, built_in()), [Silence("id", rule, where, 0, None, 1, "", "")])
    assert "".join(firing.id for firing in FIRINGS if silences.mute(firing)) == muted
