"""The everyday functions and ESCAPE against the interpreter, across batch sizes and restarts."""

import pytest

from tests.reference.random_functions import random_plan_with_functions
from tests.reference.trials import Trial


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 60))])
def test_random_plans_agree_with_the_interpreter(seed):
    trial = Trial(seed, 40, random_plan_with_functions)
    trial.compare(trial.run(schedule=seed))
