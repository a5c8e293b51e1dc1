import pytest

from tocsin.runner.reading.batch_size import next_size


@pytest.mark.parametrize(
    ("size", "seconds", "calls_batches", "expected"),
    [
        (4000, 0.01, False, 4000),
        (4000, 0.01, True, 8000),
        (32_000, 0.01, True, 32_000),
        (16_000, 0.5, True, 16_000),
        (16_000, 2, True, 8000),
        (4000, 2, True, 4000),
    ],
)
def test_only_quick_batch_functions_get_larger_batches(size, seconds, calls_batches, expected):
    assert next_size(size, seconds, calls_batches) == expected
