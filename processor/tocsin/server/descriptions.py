"""Describes an app and its dumps as JSON values, for the console and for MCP clients."""

from collections.abc import Iterable
from typing import Any

from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.language.wording import Wording
from tocsin.plugin import Capture, Field, format_time, to_json
from tocsin.server.queries.relations import Relations
from tocsin.server.queries.state import AppState


def describe_app(app: str, state: AppState) -> dict[str, Any]:
    plan, relations = state.plan, state.relations
    return {
        "app": app,
        "plan": plan.text,
        "streams": [{"name": n, "key": list(s.keys), "columns": columns(s.fields)} for n, s in plan.streams.items()],
        "tables": [{"name": n, "key": list(t.keys), "columns": columns(t.fields)} for n, t in plan.tables.items()],
        "rules": [describe_rule(plan, rule) for rule in plan.rules],
        "relations": [_describe_relation(name, relations) for name in relations.kinds],
    }


def _describe_relation(name: str, relations: Relations) -> dict[str, Any]:
    stream = relations.by_name[name].stream
    masked = {field.name for column in stream.columns if column.value.masked for field in column.fields}
    described = [column | ({"masked": True} if column["name"] in masked else {}) for column in columns(stream.fields)]
    about = {"name": name, "kind": relations.kinds[name], "columns": described}
    return about | ({"key_names": names} if (names := relations.key_names.get(name)) else {})


def describe_rule(plan: Plan, rule: Rule) -> dict[str, Any]:
    return {
        "rule": rule.name,
        "stream": rule.stream.name,
        "condition": Wording(plan, rule.stream).rule(rule),
        "episodic": rule.episodic,
        "shadow": rule.shadow,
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


def columns(fields: Iterable[Field]) -> list[dict[str, str]]:
    return [{"name": field.name, "type": field.type_name} for field in fields]
