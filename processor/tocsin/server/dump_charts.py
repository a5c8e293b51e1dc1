"""Makes a dump's page for the console. With the plan at hand, it also draws what a rule computes from a record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec

from tocsin.backtest.report.dump_charts import Computed
from tocsin.backtest.report.of_dump import dump_view
from tocsin.engine.expressions.matching import compile_value
from tocsin.files.dumps.container import condition_in
from tocsin.language.conditions import condition_of, sides_of
from tocsin.language.model.expressions import Constant, Element, Expression, FieldValue, FunctionCall, Operation
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import Capture, Firing, to_json
from tocsin.server.descriptions import describe_dump

_MOST_CHARACTERS = 2_000_000
"""The table is cut to this, so that it loads quickly on a phone."""
_AS_IT_IS_NOW = "An earlier release wrote this dump, so the condition is the rule's as it is now."


def chart_of(dump: Capture, plan: Plan) -> dict[str, Any]:
    """Returns a dump's firing and columns, and its `view`, which `records.js` draws."""
    firing, notes, computed = dump.firing, [], None
    rule = next((rule for rule in plan.rules if (rule.stream.name, rule.name) == (firing.stream, firing.rule)), None)
    dumped = [step.dumped for step in rule.steps if step.dumped and step.dumped.title == dump.stream] if rule else []
    if rule and dumped:
        condition = condition_of(plan, rule, dumped[0])
        if not dump.condition:
            dump, notes = replace(dump, condition=msgspec.json.encode(condition).decode()), [_AS_IT_IS_NOW]
        # After an edit, the plan no longer says what the dump's rule computed.
        if dump.stream == firing.stream and condition_in(dump) == condition:
            computed = _computed(dump, plan, rule)
    view = dump_view(dump, computed, _MOST_CHARACTERS)
    return describe_dump(dump, slice(0)) | {"view": view | {"notes": [*view["notes"], *notes]}}


def _computed(dump: Capture, plan: Plan, rule: Rule) -> Computed:
    """Returns those sides of the rule's tests that follow from a record alone. A dump has no window or variable."""
    stream = rule.stream
    own = {value.fingerprint for value in (*stream.keys.values(), *(column.value for column in stream.columns))}

    def is_known(node: Expression) -> bool:
        if isinstance(node, FieldValue):
            return node.fingerprint in own and not node.masked
        return isinstance(node, Constant | Operation | FunctionCall | Element)

    @cache
    def firings() -> Sequence[Firing]:
        return [replace(dump.firing, record=to_json(dump.fields, record[2:])) for record in dump.records]

    def column(side: Expression) -> list[Any]:
        compute: Callable[[Firing], Any] = compile_value(stream, side)
        return list(map(compute, firings()))

    sides = sides_of(plan, rule).items()
    return {name: (side.type, partial(column, side)) for name, side in sides if all(map(is_known, side.walk()))}
