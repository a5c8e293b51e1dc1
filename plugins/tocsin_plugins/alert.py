"""ALERT 'sink' [MESSAGE 'text'] [SEVERITY 'level'] [LABEL field]..."""

import re
from dataclasses import dataclass
from typing import Any

from tocsin.plugin import (
    Action,
    ArgumentError,
    Call,
    Context,
    Destination,
    Firing,
    FiringContext,
    Kind,
    Needs,
    Notice,
    Parameter,
    Services,
    Sink,
    did_you_mean,
    hookimpl,
    show,
)

SEVERITIES = ("info", "warning", "error", "critical")
_OWN_LABELS = ("app", "rule", "severity")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Alert(Action):
    name = "ALERT"
    parameters = (Parameter("sink", Kind.TEXT),)
    options = (
        Parameter("message", Kind.TEXT),
        Parameter("severity", Kind.TEXT),
        Parameter("label", Kind.FIELD, repeats=True),
    )
    alerts = True

    def prepare(self, call: Call) -> Needs:
        if (severity := _severity(call)) not in SEVERITIES:
            hint = did_you_mean(severity, SEVERITIES) or f"the levels are {', '.join(SEVERITIES)}"
            raise ArgumentError(f"there is no severity {severity!r}", "severity", hint)
        for match in _PLACEHOLDER.finditer(call.arguments.get("message", "")):
            if match[1] is not None and match[1] not in call.fields:
                hint = did_you_mean(match[1], call.fields) or "write {{ and }} for plain braces"
                raise ArgumentError(f"{call.stream} has no field {match[1]!r}", "message", hint)
        return Needs(target=call.arguments["sink"])

    def fire(self, call: Call, context: FiringContext) -> None:
        firing = context.firing
        values = firing.key | firing.record
        labels = firing.key | {name: values[name] for name in call.arguments.get("label", ())}
        # The end goes where the start went, under the same labels, whatever becomes of the rule.
        alert = {
            "sink": call.arguments["sink"],
            "template": call.arguments.get("message"),
            "severity": _severity(call),
            "labels": {f"field_{n}" if n in _OWN_LABELS else n: show(value) for n, value in labels.items()},
        }
        context.remember(alert)
        self.resolve(alert, context)

    def resolve(self, memo: Any, context: Context) -> None:
        message = _message(memo["template"], context.firing)
        context.annotate("message", message)
        context.emit(memo["sink"], {"message": message, "severity": memo["severity"], "labels": memo["labels"]})

    def connect(self, target: str, services: Services) -> Destination:
        return _SinkDestination(services.sink(target), services)


def _severity(call: Call) -> str:
    return str(call.arguments.get("severity", "critical")).lower()


def _message(template: str | None, firing: Firing) -> str:
    values = firing.key | firing.record
    if template is None:
        return f"{firing.rule}: " + ", ".join(f"{name}={show(value)}" for name, value in values.items())
    return _PLACEHOLDER.sub(lambda m: m[0][0] if m[1] is None else show(values.get(m[1])), template)


@dataclass(frozen=True)
class _SinkDestination:
    sink: Sink
    services: Services

    def deliver(self, firing: Firing, payload: Any) -> None:
        app, severity = self.services.app, payload["severity"]
        labels = {"app": app, "rule": firing.rule, "severity": severity} | payload["labels"]
        path = firing.annotations.get("dump")
        dump = self.services.address(path) if path else None
        self.sink.send(Notice(firing, app, payload["message"], severity, labels, dump))


@hookimpl
def register_actions() -> list[Action]:
    return [Alert()]
