"""Runs a plan over records, as a backtest would, and returns all that it did. It is for tests of plans and plugins."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from tocsin.api.calls import plugins_of, public, warn
from tocsin.api.inputs import declared_names, python_inputs
from tocsin.bootstrap.registry import load_catalog, naming_plugins
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Outputs
from tocsin.files.inputs.tables import Files
from tocsin.language.check.plan import check
from tocsin.language.model.plan import Plan
from tocsin.plugin import Capture, Firing
from tocsin.replay.files import replay

__all__ = ["Effect", "Result", "run_plan"]

Records = Mapping[str, Any]


class Effect(NamedTuple):
    """Holds what an action emitted. Its destination's `deliver` would get the firing and the payload."""

    action: str
    target: str
    payload: Any
    firing: Firing


@dataclass
class Result:
    """Holds all that a plan did in `run_plan`."""

    firings: list[Firing] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    dumps: dict[str, Capture | bytes] = field(default_factory=dict)
    """What would be in the dump store at the end, by path."""
    streams: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Each stream's records, as JSON values. Masked fields have their pseudonyms, as they do everywhere else."""
    refused: list[str] = field(default_factory=list)
    """The reason for each bad record."""
    failures: Counter[str] = field(default_factory=Counter)
    """How often each plugin failed on a record, by names such as "function odd". The log has the reasons."""
    keys: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The key of each record in `streams`, as a firing would have it."""
    times: dict[str, list[int]] = field(default_factory=dict)
    """The time of each record in `streams`, as a firing would have it."""


@public
def run_plan(
    text: Annotated[str, "a Plan has its text as plan.text"], records: Records, plugins: Iterable[object] = ()
) -> Result:
    """Runs the plan in `text` over the records, and returns what it did. Nothing is delivered.

    `records` has, for each declared stream and table, the objects that a JSON Lines file of it would; a time may be a
    datetime. A frame will do too, as will any other input of `Plan.backtest`. Records are taken in the given order.
    `plugins` are modules with hooks, used beside the installed ones. A mistake in the plan raises PlanError, and a
    plugin that fails before any record raises RunError.
    """
    plugins = plugins_of(plugins)
    with naming_plugins(plugins):
        plan = check(text, load_catalog(plugins))
        result = Result()
        for name in plan.streams:
            result.streams[name], result.keys[name], result.times[name] = [], [], []
        files, summary = _files(plan, records), Summary(plugin_failures=result.failures)
        for outputs in replay(plan, files, summary, plan.streams, lambda bad: result.refused.append(bad.reason)):
            _collect(plan, outputs, result)
    return result


def _files(plan: Plan, records: Records) -> Files:
    streams, declared = {source.name for source in plan.sources}, declared_names(plan)
    if not streams <= set(records) <= set(declared):
        raise UsageError(f"give records for each declared stream, and no other: {', '.join(sorted(declared))}")
    left_out = (name for name in plan.tables if name not in records)
    warn([f"the table {n} was given no rows, so no LOOKUP will find one: give [] if that is meant" for n in left_out])
    return Files(python_inputs(records, declared), {source.name for source in plan.sources if source.file is None})


def _collect(plan: Plan, outputs: Outputs, result: Result) -> None:
    for fired in outputs.firings:
        if fired.listed:
            result.firings.append(fired.firing)
        result.effects += [Effect(*address, payload, fired.firing) for address, payload in fired.effects]
    for path, content in outputs.files.items():
        if content is None:
            result.dumps.pop(path, None)
        else:
            result.dumps[path] = content
    for name, rows in outputs.records.items():
        result.streams[name] += [plan.masker.record(plan.streams[name], row) for _, row in rows]
        result.keys[name] += [plan.masker.key(plan.streams[name], key) for key, _ in rows]
        result.times[name] += outputs.times[name]
