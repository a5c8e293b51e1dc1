"""Makes a dump's chart for the console: first what its rule compares, on shared axes, and then its other fields."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tocsin.backtest.report.of_dump import dump_report
from tocsin.backtest.report.panels import Line, Panel, panels_of
from tocsin.backtest.wording import bare
from tocsin.common.errors import UsageError
from tocsin.engine.expressions.matching import compile_value
from tocsin.language.model.expressions import Constant, Element, Expression, FieldValue, FunctionCall, Operation
from tocsin.language.model.plan import Plan
from tocsin.language.model.streams import Stream
from tocsin.plugin import Capture, Field, to_json
from tocsin.server.descriptions import describe_dump

_RECORDS_BESIDE_A_CHART = 200


def chart_of(dump: Capture, plan: Plan) -> dict[str, Any]:
    """Returns a dump's chart, by the rule as it is now, with the records nearest the firing."""
    chart = None
    with suppress(UsageError):  # There is nothing to draw.
        chart = _chart(dump, plan)
    first = max(0, sum(record[0] < dump.firing.time for record in dump.records) - _RECORDS_BESIDE_A_CHART // 2)
    return describe_dump(dump, slice(first, first + _RECORDS_BESIDE_A_CHART)) | {"chart": chart}


def _chart(dump: Capture, plan: Plan) -> dict[str, Any]:
    firing = dump.firing
    rules = [rule for rule in plan.rules if (rule.stream.name, rule.name) == (firing.stream, firing.rule)]
    compared: list[Panel] = []
    if rules and dump.stream == firing.stream:
        compared = _that_can_be_drawn(panels_of(plan, rules[0]), rules[0].stream)
        dump = _with_lines(dump, rules[0].stream, [line for panel in compared for line in panel.lines.values()])
    chart: dict[str, Any] = dump_report(dump, "")["charts"][0]
    singles = iter(chart["panels"])
    shared = [{"limits": p.limits, "lines": [next(singles)["lines"][0] for _ in p.lines]} for p in compared]
    return chart | {"panels": [*shared, *singles]}


def _that_can_be_drawn(panels: Sequence[Panel], stream: Stream) -> list[Panel]:
    """Returns the panels with only those lines that follow from a record alone. A dump has no window or variable."""
    own = {value.fingerprint for value in (*stream.keys.values(), *(column.value for column in stream.columns))}

    def is_known(node: Expression) -> bool:
        if isinstance(node, FieldValue):
            return node.fingerprint in own and not node.masked
        return isinstance(node, Constant | Operation | FunctionCall | Element)

    kept = []
    for panel in panels:
        lines = {
            n: line for n, line in panel.lines.items() if not line.behind and all(map(is_known, line.expression.walk()))
        }
        kept += [Panel(lines, panel.limits)] if lines else []
    return kept


def _with_lines(dump: Capture, stream: Stream, lines: Sequence[Line]) -> Capture:
    """Returns the dump with the lines' values as its first fields, and without the fields that those would repeat."""
    drawn = {bare(line.expression).fingerprint for line in lines}
    repeated = {column.name for column in stream.columns if column.value.fingerprint in drawn}
    others = [n for n, field in enumerate(dump.fields) if field.name not in repeated]
    functions = [compile_value(stream, line.expression) for line in lines]
    records = []
    for time, index, *values in dump.records:
        firing = replace(dump.firing, record=to_json(dump.fields, values))
        records.append((time, index, *(compute(firing) for compute in functions), *(values[n] for n in others)))
    fields = [*(Field(line.name, line.expression.type) for line in lines), *(dump.fields[n] for n in others)]
    return replace(dump, fields=fields, records=records)
