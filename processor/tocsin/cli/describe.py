"""What `tocsin check` says of a good plan."""

from collections.abc import Iterator

from tocsin.language.plan import Plan, Rule, Select, Source, Stream
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


def describe(plan: Plan) -> Iterator[str]:
    for stream in plan.streams.values():
        yield f"stream {stream.name}: {', '.join(_traits(stream))}"
        width = max(len(field.name) for field in stream.fields)
        for field in stream.fields:
            yield f"    {field.name:<{width}}  {field.type.name}"
    for variable in plan.variables.values():
        yield f"variable ?{variable.name}: {variable.type.name}"
    for rule in plan.rules:
        actions = ", ".join(step.action.name for step in rule.steps)
        yield f"rule {rule.name} on {rule.stream.name}: {_mode(rule)}; does {actions}"
    for note in plan.notes:
        yield f"note: {note}"


def _traits(stream: Stream) -> Iterator[str]:
    if isinstance(stream, Source):
        yield f"from topic {stream.topic}" if stream.topic else f"from file {stream.file}"
        if stream.time_field is not None:
            yield f"time in {stream.fields[stream.time_field].name}"
    if isinstance(stream, Select):
        yield f"{'filtered ' if stream.where else ''}from {stream.parent.name}"
        if stream.output:
            yield f"into topic {stream.output.topic}"
    yield f"keyed by {' and '.join(stream.keys)}" if stream.keys else "no key"
    if forget_after := stream.lifetime.forget_after:
        yield f"forgets after {_duration(forget_after)}"


def _mode(rule: Rule) -> str:
    mode = "fires once an episode" if rule.episodic else "fires on each record"
    if rule.hold:
        mode += f", after {_duration(rule.hold)}"
    if rule.throttle:
        mode += f", at most every {_duration(rule.throttle)}"
    if rule.episodic and any(step.action.alerts for step in rule.steps):
        mode += ", and resolves"
    return mode if rule.leaves_firing else f"{mode}, leaving no firing"


def _duration(length: int) -> str:
    whole = (f"{length // size}{unit}" for unit, size in _UNITS.items() if length % size == 0)
    return next(whole, f"{length / MILLISECOND:g}ms")
