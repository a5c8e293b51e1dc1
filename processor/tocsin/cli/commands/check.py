"""`tocsin check` describes a plan, and what deploying it would do to an app's state."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from tocsin.bootstrap.plans import load_plan
from tocsin.bootstrap.settings import Settings, load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import Brokers, Config, PlanPath
from tocsin.common.errors import UsageError
from tocsin.language.analysis.kept_keys import kept_for_good
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index, Inlet, LiveGroups, LookedUp, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.plugin import format_duration


def check(
    plan: PlanPath,
    app: Annotated[
        str | None, Option("--app", metavar="NAME", help="Say what deploying it would do to this app's state.")
    ] = None,
    warm_up: Annotated[str | None, Option(metavar="DURATION|all|0", help="As the workers would be given.")] = None,
    explain: Annotated[bool, Option("--explain", help="Also list its operators, and the state of each.")] = False,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Show a plan's mistakes, or else its streams and rules."""
    if app is None and (warm_up or brokers):
        raise UsageError("--warm-up and --brokers are for checking an edit: give --app too")
    checked = load_plan(plan)
    edit = _describe_edit(checked, load_settings(config, brokers=brokers, app=app, warm_up=warm_up)) if app else []
    printing.say(*_describe(checked), *(_explain(checked) if explain else ()), *edit)


def _explain(plan: Plan) -> Iterator[str]:
    from tocsin.engine.engine import Engine
    from tocsin.engine.planning.explaining import explain

    return explain(Engine(plan, taps=plan.outputs))


def _describe_edit(plan: Plan, settings: Settings) -> list[str]:
    """Returns lines that say which of the app's state and open alerts the plan would keep or drop."""
    from tocsin.operations.plan_edit import Edit
    from tocsin.server.queries.answerer import Answerer

    cluster, names = settings.open_app()
    edit = Edit.of_app(cluster, names, plan, settings.warm_up)
    query = 'SELECT "stream", "rule", COUNT(*) AS n FROM "@alerts" GROUP BY "stream", "rule"'
    rows = Answerer(cluster, names, plan.catalog, settings.registry).answer(query)["rows"] if edit.resolved else []
    lines = list(edit.describe({(row["stream"], row["rule"]): row["n"] for row in rows}))
    width = max((len(verb) for verb, _ in lines), default=0)
    heading = f"deployed to {names.app}, this plan" + (":" if lines else " changes no state")
    return [heading, *(f"    {verb:<{width}}  {what}" for verb, what in lines)]


def _describe(plan: Plan) -> Iterator[str]:
    shuffled = {name for stage in plan.stages if stage.shuffled for name in stage.own}
    for stream in (*plan.tables.values(), *plan.streams.values()):
        kind = {Index: "index", EventSequence: "sequence"}.get(type(stream), "stream")
        traits = [*_traits(stream), *(["after a shuffle"] if stream.name in shuffled else [])]
        yield f"{'table' if stream.name in plan.tables else kind} {stream.name}: {', '.join(traits)}"
        rows = [_row(column) for column in stream.columns]
        width = max(len(name) for name, _ in rows)
        yield from (f"    {name:<{width}}  {spelt}" for name, spelt in rows)
    for variable in plan.variables.values():
        mask = " MASK" if variable.name in plan.scope.masked_variables else ""
        yield f"variable ?{variable.name}: {variable.type.name}{mask}"
    for rule in plan.rules:
        actions = ", ".join(step.action.name for step in rule.steps)
        does = "is a SHADOW rule, so leaves out" if rule.shadow else "does"
        yield f"rule {rule.name} on {rule.stream.name}: {_mode(rule)}; {does} {actions}"
    for note in dict.fromkeys(plan.notes):
        yield f"note: {note}"
    if kept := kept_for_good(plan):
        yield f"note: the keys of {', '.join(kept)} are kept for good; if keys come and go, add FORGET AFTER"


def _row(column: Column) -> tuple[str, str]:
    """Returns a column's name and type, as they are printed."""
    first, last = column.field_at(0), column.field_at(column.field_count - 1)
    type = first.type_name + " MASK" * column.value.masked
    return first.name if first.name == last.name else f"{first.name} to {last.name}", type


def _traits(stream: Stream) -> Iterator[str]:
    if isinstance(stream, Source):
        yield f"from topic {stream.topic}" if stream.topic else f"from file {stream.file}"
        if stream.time_field is not None:
            yield f"time in {stream.fields[stream.time_field].name}"
    if isinstance(stream, Select):
        yield f"{'filtered ' if stream.where else ''}from {' and '.join(_named_parents(stream))}"
        yield from _grouping(stream.parent)
        if stream.output:
            yield f"into topic {stream.output.topic}"
    if isinstance(stream, Index):
        yield f"of {' and '.join(_named_parents(stream))}"
        if stream.ttl_column is not None:
            yield f"TTL in {stream.columns[stream.ttl_column].name}"
        else:
            yield f"TTL {format_duration(stream.ttl)}" if stream.ttl else "no TTL"
        if stream.roster:
            yield f"expects the keys of {stream.roster.table.name}"
    if isinstance(stream, EventSequence):
        yield f"of {' and '.join(_named_parents(stream))}, within {format_duration(stream.within)}"
    if stream.interval:
        yield f"every {stream.interval} s" + (f" from record {stream.start}" if stream.start else "")
    yield f"keyed by {' and '.join(stream.keys)}" if stream.keys else "no key"
    if forget_after := stream.forgets_after:
        yield f"forgets after {format_duration(forget_after)}"


def _grouping(parent: Stream) -> Iterator[str]:
    if isinstance(parent, LiveGroups):
        yield "grouped over its live entries"
    if isinstance(parent, Inlet) and isinstance(sessions := parent.outlet, Sessions):
        gap, longest, grace = map(format_duration, (sessions.gap, sessions.longest, sessions.grace))
        yield f"grouped in sessions of at most {longest} with a gap of {gap} and a grace of {grace}"
    if isinstance(parent, Inlet) and isinstance(tumbling := parent.outlet, TumblingWindows):
        periods = tumbling.periods
        over = f" over {periods.spelt(periods.span)}" if periods.span > 1 else ""
        zone = f" in {periods.zone}" if periods.zone else ""
        yield f"grouped every {periods.spelt()}{over}{zone} with a grace of {format_duration(tumbling.grace)}"
        if periods.fill:
            yield f"filled for {periods.spelt(periods.fill)}"


def _named_parents(stream: Stream) -> dict[str, None]:
    """Returns the names of the nearest streams above this one that the plan names, in order and once each."""
    parents: list[Stream] = [stream.outlet] if isinstance(stream, Inlet) else [*stream.inputs]
    parents += [stream.table] if isinstance(stream, LookedUp) else []
    return {name: None for p in parents for name in ([p.name] if p.is_named else _named_parents(p))}


def _mode(rule: Rule) -> str:
    mode = "fires once an episode" if rule.episodic else "fires on each record"
    if rule.hold:
        mode += f", after {format_duration(rule.hold)}"
    if rule.throttle:
        mode += f", at most every {format_duration(rule.throttle)}"
    if rule.episodic and any(step.action.alerts for step in rule.steps):
        mode += ", and resolves" + (f" after {format_duration(rule.until_hold)}" if rule.until_hold else "")
    return mode if rule.is_listed else f"{mode}, leaving no firing"
