"""Short rounds on the tests' one broker. `make chaos` has three, and restarts them."""

import pytest

from tests.chaos.faults import Fault, draw
from tests.chaos.round import play

pytestmark = pytest.mark.timeout(600)


@pytest.mark.slow
def test_a_short_storm_changes_nothing(kafka, tmp_path):
    assert play(kafka, tmp_path, 1, draw(1, 12, brokers=False)) == []


@pytest.mark.parametrize(
    ("without", "fault"),
    [
        ("fence", Fault("make_zombie", "worker", (0,))),
        ("transaction", Fault("kill", "worker", (0, "records-sent", 0))),
    ],
)
@pytest.mark.long
def test_the_checks_fail_without_a_safeguard(kafka, tmp_path, without, fault):
    problems = play(kafka, tmp_path, 1, [fault], without=without)
    assert "replayed firings" in {problem.split(":")[0] for problem in problems}, problems


@pytest.mark.long
def test_a_long_stall_loses_only_what_the_shuffle_went_on_without(kafka, tmp_path):
    assert play(kafka, tmp_path, 1, [Fault("stall_producer", "producer", (0, 45))]) == []


@pytest.mark.long
def test_the_checks_fail_without_the_idle_allowance(kafka, tmp_path):
    problems = play(kafka, tmp_path, 1, [Fault("stall_producer", "producer", (0, 15))], without="allowance")
    failed = {problem.split(":")[0] for problem in problems}
    assert {"counted lateness of tallies", "counted lateness of totals"} <= failed, problems
