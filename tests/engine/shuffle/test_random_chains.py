"""Random chains of re-keying, joins, indexes and groups. TOCSIN_TEST_EXAMPLES sets how many each property gets.

To look into a failure, print `ChainTrial(seed).text` and `.inputs`.
"""

import os
from collections import Counter
from random import Random

import pytest

from tests.reference.chain_trials import ChainTrial, Team
from tests.reference.random_chains import random_chain
from tocsin.engine.shuffle import output_buffer as buffers

EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", "120"))

pytestmark = pytest.mark.timeout(240 + EXAMPLES)


def test_the_engine_agrees_with_the_interpreter_through_batches_and_crashes():
    reached = Counter()
    for seed in range(EXAMPLES):
        print("seed", seed)
        trial = ChainTrial(seed)
        trial.compare(trial.run(schedule=seed if seed % 2 else None))
        reached.update({*+trial.expected.happened, *(reason for _, reason in trial.expected.refused)})
        reached.update({trait for stage in trial.stages for trait in (stage.kind, stage.join, stage.lookup)})
        reached.update({stage.total for stage in trial.stages})
    wanted = [
        *("periods", "live", "UNION", "+", "weights", "bands", "late", "NULL", "expiry", "completed by a timer"),
        *("entry retired", "entry forgotten", "entry moved", "older than the entry", "ended: WHERE", "ended: empty"),
        *("firing by the clock", "firing before a record", "firing by an empty period", "resolved by an empty period"),
        *("resolved by the clock", "resolved before a record", "resolved after an older record"),
        *("FIRST(v)", "LAST(v)", "INCREASE(v)", "RATE(v)"),
    ]
    assert [what for what in wanted if reached[what] < 2] == []


@pytest.mark.slow
def test_the_result_of_several_engines_does_not_depend_on_their_schedule_or_the_batch_size(monkeypatch):
    for seed in range(EXAMPLES // 12):
        print("seed", seed)
        trial, engines = ChainTrial(-seed - 1000), 1 + seed % 4
        calm = trial.run(None, engines)
        with monkeypatch.context() as patch:
            patch.setattr(buffers, "ROWS_A_BATCH", 1 + seed % 7)
            rough = trial.run(seed, engines)
        assert (rough.rows, rough.firings, rough.refused) == (calm.rows, calm.firings, calm.refused), trial.text
        assert (rough.dumps, sorted(rough.ids)) == (calm.dumps, sorted(calm.ids)), trial.text


@pytest.mark.slow
def test_input_in_order_gives_on_several_engines_what_the_interpreter_gives():
    trials = (ChainTrial(seed, in_order=True) for seed in range(10**6, 10**6 + EXAMPLES // 8))
    # Flushes share their watermark, and the order of such ties follows the senders' partitions.
    for n, trial in enumerate(t for t in trials if not any(p.every for s in t.stages for p in s.inputs)):
        trial.compare(trial.run(n, engines=2 + n % 3))


def test_nothing_in_order_is_late_when_partitions_end_at_different_times():
    for seed in range(EXAMPLES * 2):
        if sum(bool(stage.every) for stage in random_chain(Random(seed))) > 1:
            trial = ChainTrial(seed, in_order=True)
            inputs = {s: [r for n, r in enumerate(rs) if r.k == "p" or n < 25] for s, rs in trial.inputs.items()}
            results = Team(trial.plan, inputs, 0, 3).finish(Random(seed))
            assert [reason for _, reason in results.refused if reason == "late"] == [], trial.text
