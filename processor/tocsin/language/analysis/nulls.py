"""Where NULLs are to be expected, so that they are no sign of a mistake."""

from tocsin.language.model.expressions import Expression, FunctionCall, Op, Operation, VariableValue, Window
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet, LookedUp, Paired
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream


def warms_up(rule: Rule) -> bool:
    """Whether its condition may be NULL until a key has had more records."""
    streams = _upstream(rule.stream)
    expressions = [rule.condition, *(expression for stream in streams for expression in stream.reads)]
    remembers = any(isinstance(node, Window | VariableValue) for each in expressions for node in each.walk())
    return remembers or any(isinstance(stream, Paired) for stream in streams)


def expects_misses(plan: Plan, lookup: LookedUp) -> bool:
    """Whether the plan provides for a missing row, as with COALESCE or IS NULL."""
    added = {column.value.fingerprint for column in lookup.columns[len(lookup.inputs[0].columns) :]}
    expressions = [each for stage in plan.stages for stream in stage.streams.values() for each in stream.reads]
    expressions += [each for rule in plan.rules for each in rule.expressions]
    guards = (node for each in expressions for node in each.walk() if _takes_null(node))
    return any(node.fingerprint in added for guard in guards for node in guard.walk())


def _takes_null(node: Expression) -> bool:
    return node.op is Op.IS_NULL if isinstance(node, Operation) else isinstance(node, FunctionCall) and node.takes_null


def _upstream(last: Stream) -> list[Stream]:
    """Its lineage, and that of the flows which feed it."""
    found = list(last.lineage)
    for stream in found:
        if isinstance(stream, Inlet):
            found += [earlier for earlier in stream.outlet.lineage if earlier not in found]
    return found
