"""EWMA, SLOPE, PREDICT and CHANGES, on the inputs that trouble them."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest

from tests.support.driver import READINGS, Driver, readings
from tests.support.warming import WarmedApp
from tocsin.language.errors import PlanError

NOW = 1_700_000_000


def window(expression, records, source=READINGS):
    return Driver(f"{source} SELECT {expression} AS w STREAM d FROM s").feed(records).column("d", "w")


@pytest.mark.parametrize(("half_life", "step"), [("1", 60), ("10s", 10)])
def test_a_value_weighs_half_after_a_half_life(half_life, step):
    found = window(f"EWMA(v : {half_life})", readings([None, 0, 3, None, 8], NOW, step))
    assert found == pytest.approx([None, 0, 3 / 1.5, 3 / 1.5, (8 + 3 / 4) / (1 + 1 / 4 + 1 / 8)])


def test_ewma_of_equal_values_is_that_value():
    assert set(window("EWMA(v : 3s)", readings([0.1] * 50, NOW))) == {0.1}


def test_ewma_gets_over_the_largest_numbers():
    records = [*readings([1.7e308, -1.7e308], NOW), ("a", NOW + 5000, 0.25), ("a", NOW, 1e300)]
    assert window("EWMA(v : 1s)", records) == pytest.approx([1.7e308, -1.7e308 / 3, 0.25, 0.25])


def test_ewma_keeps_no_values():
    def size(count):
        driver = Driver(f"{READINGS} RULE r ON s WHEN EWMA(v : 1d) < 0 EACH DO ALERT 'log'")
        return sum(map(len, driver.feed(readings(range(count), NOW)).checkpoint().values()))

    assert size(5000) < size(5) + 50


def test_ewma_outlasts_silence():
    """Its episode stays open, and its key is not forgotten."""
    driver = Driver(f"{READINGS} SELECT EWMA(v : 1m) AS w STREAM d FROM s RULE r ON d WHEN w > 5 FOR 5m DO ALERT 'log'")
    driver.feed([("a", 0, 9), ("b", 0, 1)]).advance(10**6).restart().feed([("b", 10**6, None)])
    assert driver.events() == [("firing", 300)]
    assert driver.column("d", "w") == [9, 1, 1]


def test_ewma_as_a_baseline():
    records = readings([0, 3, 100], NOW)
    assert window("EWMA(v : 1s OFFSET 1)", records) == pytest.approx([None, 0, 2])
    assert window("EWMA(v : 1s FULL) FILTER (WHERE v < 9)", records) == pytest.approx([None, 2, 2])


def test_ewma_over_flushes():
    driver = Driver(f"{READINGS} SELECT EWMA(SUM(v) : 1m) AS w STREAM d FROM s GROUP BY k EVERY 1m")
    assert driver.feed(readings([1, 2, 4, 5], step=30)).finish().column("d", "w") == pytest.approx([3, 7])


def test_regression_agrees_with_numpy_over_milliseconds_at_real_times():
    random = Random(4)
    millis = sorted(random.sample(range(2000), 300))
    values = [1e9 + 0.003 * each + random.gauss(0, 1) for each in millis]
    records = [("a", NOW + Fraction(each, 1000), value) for each, value in zip(millis, values, strict=True)]
    slope, start = np.polyfit(np.array(millis[-100:]) / 1000, np.array(values[-100:]) - 1e9, 1)
    assert window("SLOPE(v : 100)", records)[-1] == pytest.approx(slope, rel=1e-11)
    expected = 1e9 + start + slope * (millis[-1] / 1000 + 60)
    assert window("PREDICT(v, 1m : 100)", records)[-1] == pytest.approx(expected, abs=1e-6)


def test_slope_of_whole_numbers_too_large_for_floats():
    records = readings([2**62 + 3 * n for n in range(5)], NOW)
    assert window("SLOPE(v : 1m)", records, READINGS.replace("DOUBLE", "BIGINT")) == [None, 3, 3, 3, 3]


def test_a_flat_line_is_exact_and_one_moment_has_no_line():
    records = [("a", NOW, 0.1), ("a", NOW, 0.1), *readings([0.1] * 80, NOW + 1, 0.7)]
    assert window("SLOPE(v : 1h)", records) == [None, None, *[0] * 80]
    assert window("PREDICT(v, 4h : 1h)", records) == [None, None, *[0.1] * 80]


def test_each_prediction_looks_as_far_as_it_says():
    driver = Driver(f"LET FAR = 4h {READINGS} SELECT PREDICT(v, 1m : 1h), PREDICT(v, ?FAR : 1h) STREAM d FROM s")
    assert list(driver.feed(readings([0, 2], NOW)).streams["d"][-1][1].values()) == [122, 28802]


def test_an_emptied_window_has_no_changes():
    driver = Driver(f"{READINGS} RULE flapping ON s WHEN CHANGES(v : 1m) > 1 DO ALERT 'log'")
    assert [status for status, _ in driver.feed(readings([1, 0, 1])).advance(999).events()] == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("EWMA(v, 0.3 : 5) STREAM d FROM s", "half-life after a colon"),
        ("EWMA(v) STREAM d FROM s GROUP BY k EVERY 1m", r"write EWMA\(AVG\(x\) : 5m\)"),
        ("EWMA(v : 0s) STREAM d FROM s", "above zero"),
        ("SLOPE(k : 5) STREAM d FROM s", "takes a number"),
        ("SLOPE(v) STREAM d FROM i GROUP BY k", "needs values in order"),
        ("PREDICT(v : 1h) STREAM d FROM s", "how far to look ahead"),
        ("PREDICT(v, '4h' : 1h) STREAM d FROM s", "how far to look ahead"),
    ],
)
def test_mistakes(select, message):
    with pytest.raises(PlanError, match=message):
        Driver(f"{READINGS} INDEX i ON s SELECT {select}")


@pytest.mark.parametrize("condition", ["EWMA(v : 1m) > 20", "ARG_MAX(v, ts : 1m) > 5 AND SLOPE(v : 10m) > 0"])
def test_a_stored_rule_is_warmed(condition):
    """Begun cold at 850, the EWMA would pass 20 at 900 for `b` too, and the slope of `b` would rise."""
    plan = f"{READINGS} RULE r ON s WHEN FALSE DO ALERT 'log'"
    values = {"a": lambda t: 90.0 * (t >= 900), "b": lambda t: 60.0 if t == 900 else 900.0 * (t == 330)}
    records = [(t, key, t, value(t)) for t in range(0, 930, 30) for key, value in values.items()]
    app = WarmedApp(plan).send(records).run(850).store(f"RULE up ON s WHEN {condition} DO ALERT 'log'").run(860).warm()
    assert [page[:3] for page in app.run(910, restarts=[880]).pages] == [("firing", "a", 900)]
