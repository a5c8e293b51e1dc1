"""Random plans of signals. TOCSIN_TEST_EXAMPLES sets how many. `SignalTrial(seed).text` shows one."""

import os
from collections import Counter

import pytest

from tests.reference.functions import FUNCTIONS as IN_RANDOM_PLANS
from tests.reference.random_signals import TYPES, WIDE
from tests.reference.signal_interpreter import FUNCTIONS
from tests.reference.signal_model import NUMBERS, REDUCERS, TIME, Operator, Select, Source
from tests.reference.signal_trials import SignalTrial
from tocsin_plugins.functions import maths

SEEDS = range(int(os.environ.get("TOCSIN_TEST_EXAMPLES", "120")))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_engine_agrees_with_the_formulas(seed):
    trial = SignalTrial(seed)
    driver = trial.run(schedule=seed)
    trial.compare_streams(driver, ended=False)
    trial.end(driver)
    trial.compare_streams(driver, ended=True)
    trial.compare_firings(driver)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_rules_fire_alike_when_only_their_own_streams_are_built(seed):
    trial = SignalTrial(seed)
    trial.compare_firings(trial.end(trial.run(schedule=seed + 1, taps=False)))


def features(stream):
    match stream:
        case Source():
            yield from (declared.partition("[")[0] for _, declared, _, _ in stream.fields)
            yield from ("array" for *_, length in stream.fields if length)
            yield from ["file beside a topic"] * stream.is_table + ["TIME"] * (TIME in stream.kinds)
        case Select():
            for term in (part for item in stream.terms for part in item.walk()):
                yield f"window {term.op}" if term.op in REDUCERS else term.op
                yield term.op, term.kind
        case Operator(symbol=symbol, operands=[operand, *_]):
            yield f"FROM {symbol}"
            if symbol in "+#" and sum(isinstance(s, Source) and not s.is_table for s in stream.lineage) > 1:
                yield f"{symbol} of two topics"
            if symbol in "&%" and stream.arguments[0] < operand.interval:
                yield f"{symbol} that falls behind"
            if symbol == "@":
                yield "oldest first" if stream.arguments[1] < 0 else "newest first"
            if symbol in REDUCERS:
                yield "reducer", operand.kinds[operand.samples[0]]
                yield from [f"wide {symbol}"] * (len(operand.kinds) >= WIDE)


def test_the_trials_cover_every_operator_and_function():
    """Only a stream that has some value counts."""
    reached = Counter()
    for trial in map(SignalTrial, range(120)):
        expected = next(iter(trial.expected.values()))
        alive = [s for s, records in expected.records.items() if any(r[-1] is not None for r in records.values())]
        reached.update({feature for stream in alive for feature in features(stream)})
        reached.update({status for firings in expected.firings.values() for _, status in firings})
        reached.update({"SET" for rule in trial.plan.rules if rule.write and expected.firings[rule.name]})
        reached[f"{len(trial.inputs)} keys"] += 1
    wanted = [
        *(f"FROM {symbol}" for symbol in [*">+#&%-@", *REDUCERS]),
        *(f"{where} {name}" for where in ("wide", "window") for name in REDUCERS),
        *(function.name for function in maths.register_functions() if function.name not in IN_RANDOM_PLANS),
        *FUNCTIONS,
        *TYPES,
        *((what, kind) for what in [*"+-*/", "each", "reducer"] for kind in NUMBERS),
        *("^", "CASE", "array", "TIME", "file beside a topic", "oldest first", "newest first"),
        *("+ of two topics", "# of two topics", "& that falls behind", "% that falls behind"),
        *("variable", "SET", "fired", "firing", "resolved", "1 keys", "2 keys"),
    ]
    assert [what for what in wanted if not reached[what]] == []
