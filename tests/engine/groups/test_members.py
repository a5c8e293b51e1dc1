"""A live group's totals follow an entry whose new value equals its old one."""

from decimal import Decimal

from tests.support.driver import Driver

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v DECIMAL STREAM s TOPIC 't' TIME ts
INDEX latest ON s TTL NONE
SELECT SUM(v) AS total STREAM sites FROM latest GROUP BY site"""


def test_an_equal_value_keeps_the_total_but_brings_its_own_decimals():
    values = [("a", "1.0"), ("b", "2"), ("a", "1.0"), ("a", "1.00"), ("a", None), ("a", "1.00"), ("b", "2")]
    records = [(key, time, "north", value and Decimal(value)) for time, (key, value) in enumerate(values)]
    driver = Driver(PLAN).feed(records[:-1]).restart().feed(records[-1:]).finish()
    assert list(map(str, driver.column("sites", "total"))) == ["1.0", "3.0", "3.0", "3.00", "2", "3.00", "3.00"]
