"""These functions work out how much a backtest has to read before the period that it is asked about."""

import math

from tocsin.language.analysis.lookback import Lookback
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule


def warm_up(plan: Plan) -> float:
    """Returns the length of the warm-up. It is infinite if none is sure to do, as when an UNTIL holds episodes open."""
    return math.inf if any(rule.until for rule in plan.rules) else max(lookbacks(plan, math.inf).values(), default=0)


def brief_warm_up(plan: Plan, tested: int) -> float:
    """Returns a finite warm-up. If no length is sure to do, it adds the time that is `tested` to the durations."""
    length = warm_up(plan)
    return length if length < math.inf else max(lookbacks(plan, 0).values(), default=0) + tested


def lookbacks(plan: Plan, unknown: float) -> dict[Rule, float]:
    """Returns how far back each rule looks. `unknown` stands for what isn't measured in time."""
    lookback = Lookback(plan, lambda _: unknown)
    return {
        rule: lookback.of_rule(rule) + max(rule.hold, rule.until_hold) + rule.throttle + _of_dumps(rule)
        for rule in plan.rules
    }


def _of_dumps(rule: Rule) -> float:
    starts = [step.needs.history.start for step in rule.steps if step.needs.history]
    return max([0, *(-start.amount for start in starts if start.timed)])
