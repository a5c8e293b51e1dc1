"""Loads a plan from its file, with the tables that it names."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings, load_settings
from tocsin.common.errors import UsageError
from tocsin.language import limits
from tocsin.language.check.plan import check
from tocsin.language.model.plan import Plan

if TYPE_CHECKING:
    from tocsin.files.dumps.object_store import ObjectStore
    from tocsin.files.inputs.parts.file_set import FileSet, OpenStore
    from tocsin.files.inputs.tables import Held

Configured = Settings | Path | None
"""This is the settings, or the --config to load them from if an input turns out to need them."""
_INPUT_RETRIES = 5


def load_plan(path: Path, may_be_deployed: bool = False, plugins: Sequence[object] = ()) -> Plan:
    """Reads a plan and checks it against the installed plugins and these. Raises `PlanError` for its mistakes."""
    return check(read_plan(path), load_catalog(plugins), str(path), may_be_deployed=may_be_deployed)


def read_plan(path: Path) -> str:
    """Returns a plan's text. It reads just past the size limit, so that the check can refuse a larger one."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(limits.PLAN_BYTES + 1)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def file_set(places: Sequence[str], config: Configured) -> "FileSet":
    """Returns the input that is in these places. An object store gets the settings that dumps have."""
    from tocsin.files.inputs.parts.file_set import FileSet

    return FileSet(tuple(places), input_store(config))


def input_store(config: Configured) -> "OpenStore":
    """Returns the function that opens the object store of an input's URL."""
    return partial(_input_store, config)


def _input_store(config: Configured, url: str) -> "ObjectStore":
    from tocsin.bootstrap.destinations import open_object_store

    return open_object_store(config if isinstance(config, Settings) else load_settings(config), url, _INPUT_RETRIES)


def own_files(plan: Plan, plan_path: Path, config: Configured = None) -> "dict[str, FileSet]":
    """Returns the input of each source that has a FILE clause, taken from the plan's folder."""
    from tocsin.files.inputs.parts.file_set import located

    return {s.name: file_set([located(s.file, plan_path.parent)], config) for s in plan.declared if s.file is not None}


def held_tables(plan: Plan, plan_path: Path, settings: Settings) -> "Held":
    """Reads the files that a worker holds in memory: its lookup tables, and signals that repeat."""
    from tocsin.files.inputs.tables import Files, Held, load_lookups, load_tables

    paths = own_files(plan, plan_path, settings)
    return Held(load_tables(plan, Files(paths)), load_lookups(plan, paths))
