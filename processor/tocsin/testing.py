"""Runs a plan over records, as a backtest would, and returns all that it did. It is for tests of plans and plugins."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec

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

Records = Mapping[str, Iterable[Mapping[str, Any]]]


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


def run_plan(text: str, records: Records, plugins: Iterable[object] = ()) -> Result:
    """Runs the plan in `text` over the records, and returns what it did. Nothing is delivered.

    `records` has, for each declared stream, the objects that a JSON Lines file of it would; a time may be a datetime.
    `plugins` are modules with hooks, used beside the installed ones. A mistake in the plan raises PlanError, and a
    plugin that fails before any record raises RunError.
    """
    plugins = list(plugins)
    with naming_plugins(plugins):
        plan = check(text, load_catalog(plugins))
        result = Result()
        for name in plan.streams:
            result.streams[name], result.keys[name], result.times[name] = [], [], []
        for outputs in _replay(plan, records, result.refused, Summary(plugin_failures=result.failures)):
            _collect(plan, outputs, result)
    return result


def _replay(plan: Plan, records: Records, refused: list[str], summary: Summary) -> Iterator[Outputs]:
    if set(records) != (declared := {source.name for source in plan.sources}):
        raise UsageError(f"give records for each declared stream, and no other: {', '.join(sorted(declared))}")
    with TemporaryDirectory() as folder:
        paths = {name: str(Path(folder, f"{number}.jsonl")) for number, name in enumerate(records)}
        for name, path in paths.items():
            Path(path).write_bytes(msgspec.json.Encoder().encode_lines(records[name]))
        given = {source.name for source in plan.sources if source.file is None}
        yield from replay(plan, Files(paths, given), summary, plan.streams, lambda bad: refused.append(bad.reason))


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
