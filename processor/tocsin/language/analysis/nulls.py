"""This module finds where NULLs are to be expected, so that no warning takes them for a mistake."""

from tocsin.language.analysis.cold_dependents import upstream
from tocsin.language.model.expressions import (
    HAS_ITEM,
    HAS_KEY,
    Expression,
    FunctionCall,
    Op,
    Operation,
    VariableValue,
    Window,
    nodes_in,
)
from tocsin.language.model.joins import Join
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import LookedUp, Paired
from tocsin.language.model.rules import Rule


def warms_up(rule: Rule) -> bool:
    """Returns whether the rule's condition may be NULL until a key has had more records."""
    streams = upstream(rule.stream)
    expressions = [rule.condition, *(expression for stream in streams for expression in stream.reads)]
    remembers = any(isinstance(node, Window | VariableValue) for node in nodes_in(expressions, Expression))
    return remembers or any(isinstance(s, Paired) or (isinstance(s, Join) and s.is_left) for s in streams)


def expects_misses(plan: Plan, lookup: LookedUp) -> bool:
    """Returns whether the plan provides for a missing row, as with COALESCE or IS NULL."""
    added = {column.value.fingerprint for column in lookup.columns[len(lookup.inputs[0].columns) :]}
    expressions = [each for stage in plan.stages for stream in stage.streams.values() for each in stream.reads]
    expressions += [each for rule in plan.rules for each in rule.expressions]
    null_tests = filter(_takes_null, nodes_in(expressions, Expression))
    return any(node.fingerprint in added for node in nodes_in(null_tests, Expression))


def _takes_null(node: Expression) -> bool:
    if isinstance(node, FunctionCall):
        return node.takes_null and node.name not in (HAS_ITEM, HAS_KEY)  # Those are NULL for a NULL list or map.
    return isinstance(node, Operation) and node.op is Op.IS_NULL
