import pytest

from tocsin.runner.reading.batch_size import FIRST, next_size


def batches(seconds_a_call, seconds_a_row, size=FIRST):
    """Returns the size and the seconds of the first ten batches of a backlog."""
    found = []
    for _ in range(10):
        found.append((size, seconds := seconds_a_call + size * seconds_a_row))
        size = next_size(size, size, seconds)
    return found


def test_a_quick_model_soon_gets_the_largest_batches():
    assert [size for size, _ in batches(0.007, 5e-6)[4:]] == [96_000] * 6


@pytest.mark.parametrize("seconds_a_row", [1e-4, 0.005, 0.1, 1])
def test_a_slow_model_never_keeps_the_loop_for_long(seconds_a_row):
    first, *later = (seconds for _, seconds in batches(0.007, seconds_a_row))
    assert first < 120  # A worker then counts as stuck.
    assert max(later) < max(5.1, 17 * seconds_a_row)


def test_a_model_that_turns_slow_has_one_long_batch_whether_that_was_full_or_not():
    assert next_size(32_000, 32_000, 160) == next_size(32_000, 8000, 40) == 1000


def test_slow_calls_are_still_shared_by_many_rows():
    assert batches(2, 1e-5)[-1][0] >= 4000


def test_a_few_records_change_nothing():
    assert next_size(32_000, 3, 0.007) == 32_000
