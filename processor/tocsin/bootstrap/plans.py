"""Loads a plan from its file, with the tables that it names."""

from pathlib import Path
from typing import TYPE_CHECKING

from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import UsageError
from tocsin.language import limits
from tocsin.language.check.plan import check
from tocsin.language.model.plan import Plan

if TYPE_CHECKING:
    from tocsin.files.inputs.tables import Held


def load_plan(path: Path) -> Plan:
    """Reads a plan and checks it against the installed plugins. Raises `PlanError` for its mistakes."""
    return check(read_plan(path), load_catalog(), str(path))


def read_plan(path: Path) -> str:
    """Returns a plan's text. It reads just past the size limit, so that the check can refuse a larger one."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(limits.PLAN_BYTES + 1)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def own_files(plan: Plan, plan_path: Path) -> dict[str, str]:
    """Returns the path of each source that has a FILE clause, taken from the plan's folder."""
    return {source.name: str(plan_path.parent / source.file) for source in plan.declared if source.file is not None}


def held_tables(plan: Plan, plan_path: Path) -> "Held":
    """Reads the files that a worker holds in memory: its lookup tables, and signals that repeat."""
    from tocsin.files.inputs.tables import Files, Held, load_lookups, load_tables

    paths = own_files(plan, plan_path)
    return Held(load_tables(plan, Files(paths)), load_lookups(plan, paths))
