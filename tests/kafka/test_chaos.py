"""Short rounds on the tests' one broker. `make chaos` has three, and restarts them."""

import pytest

from tests.chaos.faults import Fault, draw
from tests.chaos.round import play

pytestmark = pytest.mark.timeout(600)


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
