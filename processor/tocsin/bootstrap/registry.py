"""Finds the installed plugins, and names the one at fault."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from pathlib import Path
from typing import Any

import pluggy

from tocsin.common.errors import RunError, UsageError
from tocsin.guards import guarded
from tocsin.language.catalog import Catalog
from tocsin.language.errors import PlanError
from tocsin.plugin import Action, Aggregate, Format, Function, Hooks, Mode, SinkType

_KINDS = {
    "actions": Action,
    "sinks": SinkType,
    "formats": Format,
    "functions": Function,
    "aggregates": Aggregate,
    "modes": Mode,
}


@dataclass(frozen=True)
class Plugin:
    name: str
    package: str
    version: str
    file: str
    offers: dict[str, list[Any]]
    """By kind."""


@cache
def installed() -> list[EntryPoint]:
    return sorted(entry_points(group="tocsin"), key=lambda entry: entry.value)


def load_plugin(entry: EntryPoint) -> Plugin:
    package, version = _package(entry.dist)
    try:
        hooks = entry.load()
    except (Exception, SystemExit) as error:
        raise RunError(f"the plugin {entry.value} of the package {package} failed to load: {error!r}") from error
    return _ask(hooks, entry.value, package, version)


def load_catalog(extra: Iterable[object] = ()) -> Catalog:
    """`extra` are plugins that need not be installed, such as a test's."""
    plugins = {entry.value: load_plugin(entry) for entry in installed()}
    plugins |= {_name(hooks): _ask(hooks, _name(hooks), "", "") for hooks in extra}
    return Catalog(**{kind: _collect(plugins.values(), kind) for kind in _KINDS})


@contextmanager
def naming_plugins(extra: Sequence[object] = ()) -> Iterator[None]:
    """Turns an exception that came through a plugin's code into a RunError that says where."""
    try:
        yield
    except (RunError, UsageError, PlanError):
        raise
    except (Exception, SystemExit) as error:
        names = [entry.module for entry in installed()] + list(map(_name, extra))
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            module = frame.f_globals.get("__name__", "")
            if any(module.partition(".")[0] == name.partition(".")[0] for name in names):
                place = f"{frame.f_code.co_qualname}, line {line} of {Path(frame.f_code.co_filename).name}"
                raise RunError(f"the plugin {module} failed in {place}: {error!r}") from error
        raise


def _name(hooks: object) -> str:
    return str(getattr(hooks, "__name__", type(hooks).__module__))


@cache
def _package(distribution: Distribution | None) -> tuple[str, str]:
    """Reading metadata is slow, and the built-in plugins all have the same."""
    return (distribution.name, distribution.version) if distribution else ("", "")


def _ask(hooks: object, name: str, package: str, version: str) -> Plugin:
    manager = pluggy.PluginManager("tocsin")
    manager.add_hookspecs(Hooks)
    offers: dict[str, list[Any]] = {}
    try:
        manager.register(hooks, name)
        manager.check_pending()
    except Exception as error:
        raise RunError(f"the plugin {name} failed to load: {error!r}") from error
    for kind, base in _KINDS.items():
        try:
            offers[kind] = [item for items in getattr(manager.hook, f"register_{kind}")() for item in items]
            for item in offers[kind]:
                if not isinstance(item, base) or not isinstance(getattr(item, "name", None), str):
                    raise TypeError(f"{item!r} is not an instance of {base.__name__} with a name")
        except (Exception, SystemExit) as error:
            raise RunError(f"the plugin {name} failed to register its {kind}: {error!r}") from error
    return Plugin(name, package, version, getattr(hooks, "__file__", None) or "", offers)


def _collect(plugins: Iterable[Plugin], kind: str) -> dict[str, Any]:
    items: dict[str, Any] = {}
    owners: dict[str, str] = {}
    for plugin in plugins:
        for item in plugin.offers[kind]:
            if (name := item.name.upper()) in items:
                raise RunError(
                    f"the plugins {owners[name]} and {plugin.name} both have {item.name} among their "
                    f"{kind}: uninstall one"
                )
            items[name], owners[name] = item if plugin.package == "tocsin" else guarded(item, plugin.name), plugin.name
    return items
