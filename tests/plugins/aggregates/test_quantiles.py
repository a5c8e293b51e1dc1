"""QUANTILE and MEDIAN, either side of the sizes at which they change how they keep values."""

import numpy as np
import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin_plugins.aggregates._quantiles import LONGEST_LIST, MOST_EXACT


def test_a_wide_window_that_fills_and_empties_agrees_with_numpy():
    width = LONGEST_LIST + 500
    values = np.random.default_rng(1).integers(-900, 900, 2 * width) / 8
    driver = Driver(f"{READINGS} SELECT QUANTILE(v, 0.37 : {width}s) AS w STREAM d FROM s")
    records = readings(values.tolist())
    found = driver.feed(records[: width + 99]).restart().feed(records[width + 99 :]).column("d", "w")
    for end in range(1, 2 * width, 97):
        assert found[end - 1] == pytest.approx(np.quantile(values[max(end - width, 0) : end], 0.37))
    assert driver.feed([("a", 9 * width, 7)]).column("d", "w")[-1] == 7


@pytest.mark.parametrize(("count", "error"), [(4, 1e-12), (MOST_EXACT, 1e-12), (3 * MOST_EXACT, 0.01)])
def test_a_tumbling_median_is_exact_while_its_values_are_few(count, error):
    values = np.random.default_rng(2).lognormal(size=count)
    records, plan = readings(values.tolist()), f"{READINGS} SELECT MEDIAN(v) AS w STREAM d FROM s GROUP BY k EVERY 1d"
    found = Driver(plan).feed(records).finish().column("d", "w")
    assert found == [pytest.approx(np.median(values), rel=error)]
    assert (
        Driver(plan).feed(records[: count // 2]).restart().feed(records[count // 2 :]).finish().column("d", "w")
        == found
    )
