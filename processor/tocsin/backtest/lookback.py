"""How far back in time a rule looks."""

import math
from collections.abc import Iterable
from functools import cache

from tocsin.language.expressions import Expression, VariableValue, Window
from tocsin.language.plan import Plan
from tocsin.language.relations import Index, Inlet, Paired, Periods
from tocsin.language.rules import Rule
from tocsin.language.streams import Rearranged, Stream


def warm_up(plan: Plan) -> float:
    """What a backtest must read before its start. UNTIL can keep an episode open for any length of time."""
    return math.inf if any(rule.until for rule in plan.rules) else time_to_fill(plan)


def time_to_fill(plan: Plan) -> float:
    """What fills every window. It is infinite if no length of time is sure to, as for a count of records."""
    return max(lookbacks(plan, math.inf).values(), default=0)


def lookbacks(plan: Plan, unknown: float) -> dict[Rule, float]:
    """`unknown` stands for what isn't measured in time."""

    def of_expressions(expressions: Iterable[Expression]) -> float:
        return max(map(of_expression, expressions), default=0)

    def of_expression(expression: Expression) -> float:
        own = unknown if isinstance(expression, VariableValue) else 0
        if isinstance(expression, Window):
            own = expression.width if expression.timed else unknown
        return own + of_expressions(expression.operands)

    @cache
    def of_stream(stream: Stream) -> float:
        own = unknown if stream.interval or isinstance(stream, Paired | Rearranged) else 0
        if isinstance(stream, Index):
            own = unknown if stream.ttl is None or stream.ttl_column is not None else stream.ttl
        elif isinstance(stream, Periods):
            own = stream.every + stream.grace
        parents = [stream.outlet] if isinstance(stream, Inlet) else stream.inputs
        return own + of_expressions(stream.reads) + max(map(of_stream, parents), default=0)

    def of_dumps(rule: Rule) -> float:
        starts = [step.needs.history.start for step in rule.steps if step.needs.history]
        return max([0, *(-start.amount for start in starts if start.timed)])

    for flow in plan.flows:  # Parents first, so that the recursion stays shallow.
        for stream in flow.streams.values():
            of_stream(stream)
    return {
        rule: of_stream(rule.stream) + of_expressions(rule.expressions) + rule.hold + rule.throttle + of_dumps(rule)
        for rule in plan.rules
    }
