"""How a MESSAGE shows numbers."""

from decimal import Decimal

import pytest

from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

SOURCE = """DECLARE x DOUBLE, n BIGINT, d DECIMAL, t STRING, xs DOUBLE[], m MAP, "x:d" BIGINT, pin BIGINT MASK
STREAM s TOPIC 't'
"""


def plan(template):
    return f"{SOURCE}RULE r ON s WHEN TRUE EACH DO ALERT 'log' MESSAGE '{template}'"


@pytest.mark.parametrize(
    ("template", "record", "expected"),
    [
        ("{x}", {"x": 0.1 + 0.2}, "0.3"),
        ("{x}", {"x": 95}, "95.0"),
        ("{x}", {"x": -200 / 3}, "-66.6667"),
        ("{x}", {"x": 99_999.96}, "100000"),
        ("{x}", {"x": 12_345_678.9}, "12345679"),
        ("{x}", {"x": 1e23}, "1" + "0" * 23),
        ("{x}", {"x": 1 / 3e7}, "3.33333e-08"),
        ("{xs}", {"xs": [1 / 3, None]}, "[0.333333, null]"),
        ("{d} {n}", {"d": Decimal("0.000000123456780"), "n": 2**62 + 1}, "0.000000123456780 4611686018427387905"),
        ("{x:.1f} {x:,.2f} {x:+d} {x:.2e} {x:.3g}", {"x": 1234.56}, "1234.6 1,234.56 +1235 1.23e+03 1.23e+03"),
        ("{x:.1%} {x:,}", {"x": 0.12345678}, "12.3% 0.123457"),
        ("{n:,} {n:.1f}", {"n": 2**62 + 1}, "4,611,686,018,427,387,905 4611686018427387905.0"),
        ("{n:03d}", {"n": 7}, "007"),
        ("{d:.2f}", {"d": Decimal("2.665")}, "2.67"),
        ("{x:.1f} {{x:.1f}}", {}, "null {x:.1f}"),
        ("{x:d} {m.a:80}", {"x": 1, "x:d": 5, "m": {"a:80": "up"}}, "5 up"),
    ],
)
def test_a_message(template, record, expected):
    [(*_, payload)] = Driver(plan(template)).feed([record]).effects
    assert payload["message"] == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        *[(f"{{x:{format}}}", "not a format") for format in (".999999999f", "999999999", "c", "%.1f", ".2", "n")],
        *[(template, "only a number") for template in ("{t:.1f}", "{pin:,d}", "{xs:.1f}", "{m.a:.1f}")],
        ("{x.__class__}", "only of a MAP"),
        ("{x!r}", "no field"),
        ("{xss:.1f}", "did you mean xs"),
    ],
)
def test_a_bad_placeholder_is_refused(template, message):
    with pytest.raises(PlanError, match=message):
        check(plan(template), built_in())


def test_labels_keep_every_digit_and_an_end_survives_a_change_of_type():
    rule = "STREAM d FROM s RULE r ON d WHEN v > 1 DO ALERT 'log' LABEL w"
    driver = Driver(f"{READINGS}SELECT v, v / 3 AS w {rule} MESSAGE '{{w:.1f}} {{w}}'").feed(readings([2]))
    driver.restart(f"{READINGS}SELECT v, k AS w {rule}").feed(readings([0], start=1))
    assert [(payload["message"], payload["labels"]["w"]) for *_, payload in driver.effects] == [
        ("0.7 0.666667", "0.6666666666666666"),
        ("a a", "0.6666666666666666"),
    ]
