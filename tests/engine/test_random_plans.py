"""Random plans and inputs. TOCSIN_TEST_EXAMPLES sets how many each property gets.

To look into a failure, print `Trial(seed, length).text` and `.events`.
"""

import os
import subprocess
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from tests.reference.expressions import walk
from tests.reference.model import Record, Window
from tests.reference.random_plans import random_operations
from tests.reference.trials import Trial, exact_output

EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", "30"))

pytestmark = pytest.mark.timeout(240 + EXAMPLES)
repeatable = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
)
seeds = st.integers(0, 2**64)
lengths = st.sampled_from([20, 60, 100, 160, 300])


@repeatable
@given(seeds, lengths, st.none() | seeds)
def test_the_engine_agrees_with_the_interpreter(seed, length, schedule):
    trial = Trial(seed, length)
    note(trial.text)
    trial.compare(trial.run(schedule))


@repeatable
@given(seeds)
def test_operators_and_conversions_agree_with_the_interpreter(seed):
    trial = Trial(seed, 25, random_operations)
    note(trial.text)
    trial.compare(trial.run())


@repeatable
@given(seeds, lengths, seeds)
def test_batches_commits_and_restarts_change_no_bit(seed, length, schedule):
    trial = Trial(seed, length)
    note(trial.text)
    assert exact_output(trial.run(schedule)) == exact_output(trial.run())


@repeatable
@given(seeds, lengths, st.sampled_from([1, 5, 60]))
@pytest.mark.long
def test_with_reorder_any_disorder_within_its_bound_gives_the_results_of_sorted_input(seed, length, seconds):
    trial, random, bound = Trial(seed, length), Random(seed), timedelta(seconds=seconds)
    note(trial.text)
    records = [event for event in trial.events if isinstance(event, Record)]
    delayed = [r._replace(arrival=r.fields["ts"] + bound * random.choice([0, 0.25, 0.5, 1])) for r in records]
    disordered = sorted(delayed, key=lambda record: record.arrival)
    in_order = sorted(disordered, key=lambda record: record.fields["ts"])
    found = trial.with_input(disordered, bound).run(schedule=seed)
    assert exact_output(found) == exact_output(trial.with_input(in_order, None).run())


@pytest.mark.long
def test_the_hash_seed_changes_no_bit_of_output_or_state():
    first, second = (
        subprocess.run(
            [sys.executable, "-m", "tests.reference.trials", "20"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout.split()
        for hash_seed in ("1", "2")
    )
    assert len(set(first)) == 20
    assert first == second


@pytest.mark.long
def test_the_trials_reach_what_they_are_meant_to():
    reached = Counter()
    for seed in range(130):
        trial = Trial(seed, 160)
        expected, driver = trial.expected, trial.run()
        windows = [node for node in walk(trial.plan) if isinstance(node, Window)]
        reached.update(
            {
                *+expected.happened,
                *("refused" for _ in driver.refused),
                *(event.kind for event in trial.events if not isinstance(event, Record)),
                *("resolved by forgetting" if f.forgotten else f.status for f in expected.firings),
                *("complete dump" if complete else "incomplete dump" for *_, complete in expected.files.values()),
                *(window.aggregate for window in windows),
                *("nested" for window in windows if any(isinstance(node, Window) for node in walk(window.operand))),
                *("too old" if "too old" in what else "no result" for what in driver.counts),
            }
        )
    wanted = [
        *("fired", "firing", "resolved", "resolved by forgetting", "throttled"),
        *("forgot a source", "forgot a SELECT", "forgot by default"),
        *("complete dump", "incomplete dump", "dump completed late", "dump interrupted", "dump removed"),
        *("MIN", "MAX", "SUM", "SUMC", "AVG", "COUNT", "STDDEV", "FIRST", "LAST", "LAG", "INCREASE", "RATE"),
        *("QUANTILE", "nested", "too old", "no result"),
        *("firing by the clock", "firing before a record", "firing early", "ended after UNTIL's FOR"),
        *("resolved by the clock", "resolved before a record", "resolved after an older record"),
        *("reordered", "suspect", "suspect, but alone", "unreadable", "refused", "advance", "idle", "pause"),
    ]
    assert {what: reached[what] for what in wanted if reached[what] < 3} == {}
