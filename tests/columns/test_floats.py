import numpy as np
import pytest

from tocsin.columns.floats import shortest_float, shortest_floats


def printed(values):
    return values.astype(str).astype(np.float64)


def samples(count):
    random = np.random.default_rng(7)
    powers = np.arange(256, dtype=np.uint32) << 23
    return {
        "any bits": random.integers(0, 2**32, count, np.uint32).view(np.float32),
        "powers of two and their neighbours": np.concatenate([powers, powers + 1, powers[1:] - 1]).view(np.float32),
        "subnormal": np.arange(2000, dtype=np.uint32).view(np.float32),
        "short decimals": (random.integers(-(10**6), 10**6, count) / 1000).astype(np.float32),
        "ties and bounds": (random.integers(2**23, 2**24, count) * 2.0 ** random.integers(-5, 8, count)).astype("f4"),
        "halves": random.integers(0, 2**16, 5000, np.uint16).view(np.float16),
    }


@pytest.mark.parametrize("values", (SAMPLES := samples(30_000)).values(), ids=SAMPLES)
def test_a_column_is_as_numpy_prints_it(values):
    np.testing.assert_array_equal(shortest_floats(values), printed(values))


@pytest.mark.parametrize("decimal", [0.99, -0.1, 1e-45, 3.4028235e38, 16777216.0, 1.1754944e-38, 0.0, float("inf")])
def test_one_value_is_its_shortest_decimal(decimal):
    assert shortest_float(float(np.float32(decimal))) == decimal
