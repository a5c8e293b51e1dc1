"""What `tocsin check` says of a good plan."""

from collections.abc import Iterator

from tocsin.language.plan import Plan, Rule
from tocsin.language.sources import Source
from tocsin.language.streams import Column, Select, Stream
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


def describe(plan: Plan) -> Iterator[str]:
    for stream in plan.streams.values():
        yield f"stream {stream.name}: {', '.join(_traits(stream))}"
        rows = [_row(column) for column in stream.columns]
        width = max(len(name) for name, _ in rows)
        yield from (f"    {name:<{width}}  {type}" for name, type in rows)
    for variable in plan.variables.values():
        yield f"variable ?{variable.name}: {variable.type.name}"
    for rule in plan.rules:
        actions = ", ".join(step.action.name for step in rule.steps)
        yield f"rule {rule.name} on {rule.stream.name}: {_mode(rule)}; does {actions}"
    for note in plan.notes:
        yield f"note: {note}"


def _row(column: Column) -> tuple[str, str]:
    first, last = column.fields[0], column.fields[-1]
    return first.name if first.name == last.name else f"{first.name} to {last.name}", first.type_name


def _traits(stream: Stream) -> Iterator[str]:
    if isinstance(stream, Source):
        yield f"from topic {stream.topic}" if stream.topic else f"from file {stream.file}"
        if stream.time_field is not None:
            yield f"time in {stream.fields[stream.time_field].name}"
    if isinstance(stream, Select):
        yield f"{'filtered ' if stream.where else ''}from {' and '.join(_named_parents(stream))}"
        if stream.output:
            yield f"into topic {stream.output.topic}"
    if stream.interval:
        yield f"every {stream.interval} s" + (f" from record {stream.start}" if stream.start else "")
    yield f"keyed by {' and '.join(stream.keys)}" if stream.keys else "no key"
    if forget_after := max(s.forget_after or 0 for s in ([stream.lifetime] if stream.lifetime else stream.sources)):
        yield f"forgets after {_duration(forget_after)}"


def _named_parents(stream: Stream) -> dict[str, None]:
    return {name: None for p in stream.inputs for name in ([p.name] if p.is_named else _named_parents(p))}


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
