"""This module has the threshold prefilter. Where many rules hold one value against numbers, a test of the loosest
number rules them all out for most records.
"""

from collections.abc import Sequence
from typing import cast

from tocsin.engine.operators.storing import is_marked
from tocsin.engine.outputs import Count
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Chain
from tocsin.engine.program.steps import step
from tocsin.engine.rules.firing import RuleState
from tocsin.kernels import Ints, Many
from tocsin.kernels.primitives import view
from tocsin.language.analysis.recomputing import tumbling_of
from tocsin.language.model.expressions import Constant, Expression, FieldValue, Op, Operation, VariableValue, Window
from tocsin.language.model.rules import Rule
from tocsin.plugin import Type

_RISING = {Op.GREATER: True, Op.AT_LEAST: True, Op.LESS: False, Op.AT_MOST: False}


def is_threshold(rule: Rule) -> bool:
    """Returns whether the rule compares a value with a number, and a false result matters only to an open episode."""
    return not (rule.hold or rule.has_timer or tumbling_of(rule.stream)) and _parts(rule.condition) is not None


def prefiltered(rules: Sequence[RuleState], null_counts: Sequence[Count], chain: Chain, pipeline: Pipeline) -> None:
    """Runs the rules' chain only if one of them may fire, or has an open episode."""
    program, expressions = pipeline.program, pipeline.expressions
    limits: dict[tuple[str, bool], tuple[Expression, float]] = {}
    counts: dict[str, tuple[Expression, list[Count]]] = {}
    marks: dict[int, int] = {}
    for state, count in zip(rules, null_counts, strict=True):
        value, rising, limit = cast(tuple[Expression, bool, float], _parts(state.rule.condition))
        _, so_far = limits.get((value.fingerprint, rising), (value, limit))
        limits[value.fingerprint, rising] = value, (min if rising else max)(so_far, limit)
        counts.setdefault(value.fingerprint, (value, []))[1].append(count)
        if state.rule.episodic:
            offset, bit = state.episodes_column.mark
            marks[offset] = marks.get(offset, 0) | bit
    with program.block() as all_quiet:
        with program.block() as tests:
            for (_, rising), (value, limit) in limits.items():
                number = Constant(Type.DOUBLE if isinstance(limit, float) else Type.BIGINT, (), limit)
                test = Operation(Type.BOOLEAN, (value, number), Op.AT_LEAST if rising else Op.AT_MOST)
                tests.leave_if(basics.is_true, expressions.value(test))
            for mark in marks.items():
                tests.leave_if(is_marked, pipeline.cursor, *mark)
            for value, own in counts.values():
                with program.when(basics.is_null, expressions.value(value)):
                    program.add(_add_one_to_each, own)
            all_quiet.leave()
        program.include(chain)


@step
def _add_one_to_each(counts: Many[int]) -> None:
    for n in range(len(counts)):
        view(Ints, counts[n])[0] += 1


def _parts(condition: Expression) -> tuple[Expression, bool, float] | None:
    """Returns the condition's value, whether that has to be high, and the number. Returns None for any other form."""
    match condition:
        case Operation(
            op=op, operands=[FieldValue() | Window() | VariableValue() as value, Constant(value=int(n) | float(n))]
        ) if op in _RISING and (value.type.is_whole or value.type.is_float):
            return value, _RISING[op], n
    return None
