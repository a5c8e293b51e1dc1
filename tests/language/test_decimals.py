"""DECIMAL is exact from the payload to all that comes out."""

import decimal
import io
from decimal import Decimal as D

import pytest

from tests.support.driver import Driver
from tocsin.files.dumps.container import read_dump, write_dump
from tocsin.plugin import Type, from_text

PAYMENTS = "DECLARE k STRING KEY, ts TIMESTAMP, a DECIMAL, x DOUBLE, n BIGINT STREAM s TOPIC 't' TIME ts\n"
LONG = "12345678901234567890.123456789012345678"


def payments(*amounts, start=0):
    return [("a", start + n, amount and D(amount), 0.1, 3) for n, amount in enumerate(amounts)]


@pytest.fixture(autouse=True)
def careless_context():
    with decimal.localcontext(prec=3, rounding=decimal.ROUND_UP):
        yield


@pytest.mark.parametrize(
    ("expression", "amount", "expected"),
    [
        ("a + 0.20", "0.10", D("0.30")),
        ("a + 0.2 = 0.3", "0.1", True),
        ("a - 0.000000000000000001", LONG, D(LONG[:-1] + "7")),
        (f"a = {LONG}", LONG, True),
        (f"-a < -{LONG[:-1]}7", LONG, True),
        ("a * n", "19.99", D("59.97")),
        ("a / n", "2", D("0." + "6" * 37 + "7")),
        ("a / 0.1", "100", D("1000")),
        ("a / 0", "1", None),
        ("a * a", LONG, None),
        ("a ^ 2", "1.05", D("1.1025")),
        ("a ^ -1", "0", None),
        ("-a", "0.00", D("0.00")),
        ("a + x", "0.2", 0.2 + 0.1),
        ("a = x", "0.1", True),
        ("a IN (0.1, 7)", "0.10", True),
        ("a BETWEEN 0.1 AND 0.3", "0.3", True),
        ("CASE WHEN a > 1 THEN a ELSE 0.10 END", "1", D("0.10")),
        ("abs(a)", "-" + LONG, D(LONG)),
        ("round(a)", "-12344.5", D("-12345")),
        ("round(a)", "-0.4", D("0")),
        ("ceil(a)", LONG, D("12345678901234567891")),
        ("floor(a)", "-2.01", D("-3")),
        ("trunc(a)", "-2.99", D("-2")),
        ("null2zero(a)", None, D("0")),
        ("to_string(a)", "0.000000010", "0.000000010"),
        ("to_integer(a)", "9007199254740993.9", 9007199254740993),
        ("to_decimal(x) + to_decimal('0.20')", "0", D("0.30")),
        ("sqrt(a)", "2.25", 1.5),
    ],
)
def test_an_expression(expression, amount, expected):
    driver = Driver(PAYMENTS + f"SELECT {expression} AS y STREAM o FROM s").feed(payments(amount))
    assert repr(driver.column("o", "y")) == repr([expected])


def test_windows_variables_and_dumps_are_exact_through_a_restart():
    driver = Driver(
        PAYMENTS
        + """VAR spent: DECIMAL = 0.00
        SELECT SUM(a : 2) AS sum, AVG(a : 1h) AS mean, MIN(a : 3) AS least, MAX(a : 3) AS most, ?spent AS spent
        STREAM o FROM s
        RULE add ON s WHEN TRUE DO SET ?spent = ?spent + a
        RULE r ON o WHEN sum = 0.30 DO DUMP -2 TO 1"""
    )
    driver.feed(payments(LONG, "0.10")).restart().feed(payments("0.20", start=2))

    row = [D("0.30"), D("4115226300411522630.141152263004115226"), D("0.10"), D(LONG), D(LONG.replace(".1", ".2"))]
    assert repr(list(driver.streams["o"][-1][1].values())) == repr(row)
    [firing] = driver.firings
    assert (firing.record["sum"], firing.record["most"]) == (0.3, LONG)
    [dump] = driver.files.values()
    assert repr(read_dump(io.BytesIO(write_dump(dump)), "dump").records[-1][2:]) == repr(row)


def test_messages_keep_the_decimals_when_a_timer_fires_and_through_restarts():
    driver = Driver(PAYMENTS + "INDEX i ON s TTL NONE RULE r ON i WHEN a > 0 FOR 5s DO ALERT 'log' MESSAGE 'owes {a}'")
    driver.feed(payments("0.30")).restart().advance(9).restart().feed(payments("0.00", "19.90", start=10))
    driver.advance(30).restart().retire("a")
    shown = [firing.annotations["message"] for firing in driver.firings]
    assert shown == ["owes 0.30", "owes 0.00", "owes 19.90", "owes 19.90"]


@pytest.mark.parametrize("text", [LONG + "9", "1e38", "1e999999999", "1e-999999999", "NaN", "1_0", "ten"])
def test_what_a_decimal_cannot_hold_is_refused(text):
    with pytest.raises(ValueError, match="number"):
        from_text(text, Type.DECIMAL)
