"""Implements `ALERT 'sink'` and its options."""

import time
import uuid
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tocsin.plugin import (
    SECOND,
    SEVERITIES,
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
    Pager,
    Parameter,
    Services,
    format_duration,
    hookimpl,
    show,
)
from tocsin_plugins.actions._correlation import check_correlation, correlation_of, group_values
from tocsin_plugins.actions._escalations import escalations_of
from tocsin_plugins.actions._messages import check_message, message_of

_OWN_LABELS = ("app", "rule", "severity")
_LABEL = "label."
_RULES_IN_A_SUMMARY = 5


class Alert(Action):
    """This action emits an effect for a sink when its rule fires, and another when the episode ends."""

    name = "ALERT"
    parameters = (Parameter("sink", Kind.TEXT),)
    options = (
        Parameter("message", Kind.TEXT),
        Parameter("severity", Kind.TEXT, levels=SEVERITIES),
        Parameter("label", Kind.FIELD, repeats=True, names_values=True),
        Parameter("repeat", Kind.DURATION),
        Parameter("group by", Kind.FIELD, several=True),
        Parameter("wait", Kind.DURATION),
        Parameter("unless", Kind.WORD, repeats=True, options=(Parameter("on", Kind.FIELD, several=True),)),
        Parameter("escalate to", Kind.TEXT, repeats=True, options=(Parameter("after", Kind.DURATION),)),
    )
    alerts = True
    needs_a_rule = False  # A notice goes only to a sink of the settings, and the app's own troubles have no rule.

    def prepare(self, call: Call) -> Needs:
        _check_labels(call)
        check_correlation(call)
        check_message(call.arguments.get("message", ""), call)
        if "repeat" in call.arguments and call.each:
            raise ArgumentError("a rule that fires on EACH record has no open alert to repeat", "repeat")
        if call.arguments.get("repeat", SECOND) < SECOND:
            raise ArgumentError("REPEAT is at least 1s", "repeat")
        return Needs(target=call.arguments["sink"], further=escalations_of(call))

    def fire(self, call: Call, context: FiringContext) -> None:
        firing = context.firing
        values = firing.key | firing.record
        chosen = {name: values[name] for name in call.arguments.get("label", ())} | group_values(call, values)
        chosen |= {name: context.values[_LABEL + name] for name in _computed_labels(call)}
        # The end goes where the start went, under the same labels, whatever becomes of the rule.
        shown = {_label_name(name): show(value) for name, value in (firing.key | chosen).items()}
        sink, template = call.arguments["sink"], call.arguments.get("message")
        alert = {"sink": sink, "template": template, "severity": _severity(call, context), "labels": shown}
        alert |= correlation_of(call, values, map(_label_name, chosen))
        timing = {name: call.arguments[name] for name in ("repeat", "after") if name in call.arguments}
        context.remember(alert | {"timing": timing} if "severity" in call.computed else alert)
        _emit(alert, context, timing)

    def rise(self, memo: Any, level: str, context: Context) -> Any:
        risen = memo | {"severity": level}
        _note_severity(level, context)
        _emit(risen, context, memo["timing"])
        return risen

    def resolve(self, memo: Any, context: Context) -> None:
        _emit(memo, context, {})

    def connect(self, target: str, services: Services) -> Destination:
        return _SinkPager(target, services)


def _emit(alert: Any, context: Context, more: dict[str, Any]) -> None:
    message = message_of(alert["template"], context.firing)
    context.annotate("message", message)
    kept = {name: alert[name] for name in ("severity", "labels", "correlate") if name in alert}
    context.emit(alert["sink"], {"message": message} | kept | more)


def _label_name(name: str) -> str:
    return f"field_{name}" if name in _OWN_LABELS else name


def _severity(call: Call, context: FiringContext) -> str:
    if "severity" not in call.computed:
        return str(call.arguments.get("severity", "critical"))
    _note_severity(severity := str(context.values["severity"]), context)
    return severity


def _note_severity(severity: str, context: Context) -> None:
    """Records a computed severity in the firing. Of several ALERTs' severities, it keeps the highest."""
    so_far = context.firing.annotations.get("severity")
    if so_far not in SEVERITIES[SEVERITIES.index(severity) :]:
        context.annotate("severity", severity)


def _computed_labels(call: Call) -> list[str]:
    return [name.removeprefix(_LABEL) for name in call.computed if name.startswith(_LABEL)]


def _check_labels(call: Call) -> None:
    for name in _computed_labels(call):
        if name in _OWN_LABELS or name in call.keys or name in call.arguments.get("label", ()):
            hint = "write SEVERITY and the expression" if name == "severity" else "choose another name"
            raise ArgumentError(f"the alert has a label {name} already", _LABEL + name, hint)


class _SinkPager(Pager):
    """This is the destination of one sink. It turns effects into notices, and tells delivery how to treat them."""

    def __init__(self, name: str, services: Services) -> None:
        self._name = name
        self._services = services
        self._sink = services.sink(name)
        self.limit = services.limit(name)
        self.most_at_once = services.concurrency(name)
        self.keeps_order = self._sink.keeps_order
        self.is_local = self._sink.is_local
        self.refresh_seconds = self._sink.refresh_seconds
        self.resend_end_seconds = self._sink.resend_end_seconds

    @property
    def hold_end_seconds(self) -> float:
        return self._sink.hold_end_seconds

    def deliver(self, firing: Firing, payload: Any) -> None:
        self._sink.send(self._notice(firing, payload))

    def urgency(self, payload: Any) -> int:
        return SEVERITIES.index(payload["severity"])

    def is_critical(self, payload: Any) -> bool:
        return bool(payload["severity"] == "critical")

    def identity(self, firing: Firing, payload: Any) -> Hashable:
        return firing.stream, firing.rule, payload["severity"], *sorted(payload["labels"].items())

    def repeat_seconds(self, payload: Any) -> float | None:
        return payload["repeat"] / SECOND if "repeat" in payload else None

    def escalation_seconds(self, payload: Any) -> float | None:
        return payload["after"] / SECOND if "after" in payload else None

    def remind(self, firing: Firing, payload: Any, number: int) -> None:
        self._sink.send(self._notice(firing, payload, number))

    def refresh(self, alerts: Sequence[tuple[Firing, Any]]) -> None:
        self._sink.refresh([self._notice(*alert) for alert in alerts])

    def summarise(self, overflow: Mapping[str, int]) -> None:
        total, most = sum(overflow.values()), dict(Counter(overflow).most_common(_RULES_IN_A_SUMMARY))
        rules = ", ".join(f"{rule}: {count:,}" for rule, count in most.items())
        rules += ", ..." if len(most) < len(overflow) else ""
        over = f"{total:,} more {'alert is' if total == 1 else 'alerts are'} over the rate limit of {self._name}"
        message = f"{over} ({rules}). Those that stay open follow as it allows."
        id, now = uuid.uuid4().hex, time.time_ns() // 1000
        firing = Firing(id, id, "rate_limit", "", {}, 0, now, "fired", {"count": total, "rules": most})
        self.deliver(firing, {"message": message, "severity": "warning", "labels": {"sink": self._name}})

    def _notice(self, firing: Firing, payload: Any, reminder: int = 0) -> Notice:
        services, severity = self._services, payload["severity"]
        labels = {"app": services.app, "rule": firing.rule, "severity": severity} | payload["labels"]
        path = firing.annotations.get("dump")
        dump, link = (services.address(path), services.link(path, self._name)) if path else (None, None)
        message = payload["message"]
        if "after" in payload and firing.status != "resolved":
            message += f" (escalated: not acknowledged within {format_duration(payload['after'])})"
        group, update = payload.get("group"), 0
        if firing.status == "updated":  # A receiver that knows nothing of updates takes it for the same open alert.
            firing, update = replace(firing, status="firing"), firing.update
        return Notice(firing, services.app, message, severity, labels, dump, link, reminder, group, update)


@hookimpl
def register_actions() -> list[Action]:
    return [Alert()]
