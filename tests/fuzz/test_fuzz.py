"""A moment of what `make fuzz` does, with no guidance by coverage, so that it tries the same inputs each time."""

from random import Random

import pytest

from tests.fuzz.trial import TARGETS, attempt


@pytest.mark.parametrize(("name", "count"), [("plans", 250), ("payloads", 2500)])
@pytest.mark.slow
def test_mutated_inputs_end_in_a_result_or_in_tocsins_own_error(name, count):
    target, random = TARGETS[name], Random(1)
    seeds = target.seeds()
    for _ in range(count):
        data = target.mutate(random.choice(seeds), random)
        failure = attempt(target, data)
        assert failure is None, f"{data!r}\n{failure.report}"
