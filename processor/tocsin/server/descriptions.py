"""Describes an app and its dumps as JSON values, for the console and for MCP clients."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tocsin.backtest.report.of_dump import dump_report
from tocsin.backtest.report.panels import panels_of
from tocsin.backtest.wording import Wording
from tocsin.common.errors import UsageError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import Capture, Field, format_time, to_json
from tocsin.server.queries.state import AppState

_RECORDS_BESIDE_A_CHART = 200


def describe_app(app: str, state: AppState) -> dict[str, Any]:
    plan, relations = state.plan, state.relations
    return {
        "app": app,
        "plan": plan.text,
        "streams": [{"name": n, "key": list(s.keys), "columns": columns(s.fields)} for n, s in plan.streams.items()],
        "tables": [{"name": n, "key": list(t.keys), "columns": columns(t.fields)} for n, t in plan.tables.items()],
        "rules": [describe_rule(plan, rule) for rule in plan.rules],
        "relations": [
            {"name": name, "kind": kind, "columns": columns(relations.by_name[name].stream.fields)}
            for name, kind in relations.kinds.items()
        ],
    }


def describe_rule(plan: Plan, rule: Rule) -> dict[str, Any]:
    return {
        "rule": rule.name,
        "stream": rule.stream.name,
        "condition": Wording(plan, rule.stream).rule(rule),
        "episodic": rule.episodic,
        "actions": [step.action.name for step in rule.steps],
    }


def describe_dump(dump: Capture, part: slice = slice(None)) -> dict[str, Any]:
    """Returns a dump's firing and columns, and the records in `part`."""
    records = [
        {"time": format_time(time), "index": index, "record": to_json(dump.fields, values)}
        | ({} if offset is None else {"partition": partition, "offset": offset})
        for (time, index, *values), (partition, offset) in zip(dump.records[part], dump.coordinates[part], strict=True)
    ]
    about = {"firing": dump.firing.to_json(), "stream": dump.stream, "complete": dump.complete}
    return about | {"count": len(dump.records), "columns": columns(dump.fields), "records": records}


def chart_of(dump: Capture, plan: Plan) -> dict[str, Any]:
    """Returns a dump's chart, with the records nearest the firing and the thresholds of the rule as it is now."""
    firing, chart = dump.firing, None
    with suppress(UsageError):  # There is nothing to draw.
        [chart] = dump_report(dump, "")["charts"]
        rules = [rule for rule in plan.rules if (rule.stream.name, rule.name) == (firing.stream, firing.rule)]
        tested = [panel for rule in rules if dump.stream == firing.stream for panel in panels_of(plan, rule)]
        limits = {line.name: panel.limits for panel in tested for line in panel.lines.values() if not line.behind}
        for panel in chart["panels"]:
            panel["limits"] = limits.get(panel["lines"][0]["name"], [])
        chart["panels"].sort(key=lambda panel: not panel["limits"])
    first = max(0, sum(record[0] < firing.time for record in dump.records) - _RECORDS_BESIDE_A_CHART // 2)
    return describe_dump(dump, slice(first, first + _RECORDS_BESIDE_A_CHART)) | {"chart": chart}


def columns(fields: Iterable[Field]) -> list[dict[str, str]]:
    return [{"name": field.name, "type": field.type_name} for field in fields]
