"""This module matches the inputs that a caller gives with the streams and tables that a plan declares."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tocsin.bootstrap.plans import Configured, input_store, own_files
from tocsin.common.errors import UsageError
from tocsin.language.model.plan import Plan
from tocsin.plugin import did_you_mean

if TYPE_CHECKING:
    from tocsin.files.inputs.parts.file_set import Input
    from tocsin.files.inputs.tables import Files


def declared_names(*plans: Plan) -> list[str]:
    return list(dict.fromkeys(source.name for plan in plans for source in plan.declared))


def require_declared(name: str, declared: Collection[str]) -> None:
    if name not in declared:
        hint = did_you_mean(str(name), declared) or f"it has {', '.join(declared)}"
        raise UsageError(f"the plan declares no stream {name}: {hint}")


def python_inputs(given: Mapping[str, Any], declared: Collection[str], config: Configured = None) -> "dict[str, Input]":
    """Returns the input that each frame, path or list of records stands for. Raises `UsageError`."""
    from tocsin.files.inputs.given import as_input

    for name in given:
        require_declared(name, declared)
    return {name: as_input(value, name, input_store(config)) for name, value in given.items()}


def plan_files(plan: Plan, path: Path | None, given: "Mapping[str, Input]", config: Configured) -> "Files":
    """Returns the input of each source that has one: the given one, or else the FILE of the plan at `path`."""
    from tocsin.files.inputs.tables import Files

    taken = {name: given[name] for name in declared_names(plan) if name in given}
    return Files({**(own_files(plan, path, config) if path else {}), **taken}, set(taken))
