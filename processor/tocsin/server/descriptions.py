"""An app as JSON, for the console and for MCP clients."""

from collections.abc import Iterable
from typing import Any

from tocsin.plugin import Field
from tocsin.server.mirror import Mirror


def describe_app(app: str, mirror: Mirror) -> dict[str, Any]:
    plan, relations = mirror.plan, mirror.relations
    return {
        "app": app,
        "plan": plan.text,
        "streams": [{"name": n, "key": list(s.keys), "columns": columns(s.fields)} for n, s in plan.streams.items()],
        "tables": [{"name": n, "key": list(t.keys), "columns": columns(t.fields)} for n, t in plan.tables.items()],
        "rules": [
            {"name": rule.name, "stream": rule.stream.name, "actions": [step.action.name for step in rule.steps]}
            for rule in plan.rules
        ],
        "relations": [
            {"name": name, "kind": kind, "columns": columns(relations.by_name[name].stream.fields)}
            for name, kind in relations.kinds.items()
        ],
    }


def columns(fields: Iterable[Field]) -> list[dict[str, str]]:
    return [{"name": field.name, "type": field.type_name} for field in fields]
