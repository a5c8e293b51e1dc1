"""Loads the plugins into a catalog, and names the plugin that an error came from."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from inspect import isfunction, ismodule
from os import PathLike
from pathlib import Path
from typing import Any

import pluggy

from tocsin.bootstrap.plugin_files import import_file, imported_names, keep_forks_working
from tocsin.bootstrap.reserved_names import RESERVED
from tocsin.common.errors import RunError, UsageError
from tocsin.guards.plugins import guarded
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
_CALLED = ("functions", "aggregates")
"""A plan calls these two kinds in the same way, so a name of one kind hides that of the other."""
_added: list[Callable[[], list["Plugin"]]] = []


@dataclass(frozen=True)
class Plugin:
    """Describes one loaded plugin, as `tocsin plugins` lists it."""

    name: str
    package: str
    version: str
    file: str
    offers: dict[str, list[Any]]
    """What it registered, by kind, such as "sinks"."""

    @property
    def is_built_in(self) -> bool:
        return self.package == "tocsin"


@cache
def installed() -> list[EntryPoint]:
    """Returns the entry points of the installed plugins, without loading them."""
    return sorted(entry_points(group="tocsin"), key=lambda entry: entry.value)


def load_plugin(entry: EntryPoint) -> Plugin:
    """Imports a plugin and calls its hooks. Raises `RunError` if either fails."""
    package, version = _package(entry.dist)
    try:
        hooks = entry.load()
    except (Exception, SystemExit) as error:
        raise RunError(f"the plugin {entry.value} of the package {package} failed to load: {error!r}") from error
    return _register(hooks, entry.value, package, version)


def load_given(given: object) -> Plugin:
    """Loads a plugin that isn't installed: a file's path, a module, a decorated function, or an item such as an action.

    Raises `UsageError` if it offers nothing.
    """
    is_file = isinstance(given, str | PathLike)
    source = import_file(Path(given)) if isinstance(given, str | PathLike) else given
    plugin = _register(source, _name(source), "", "")
    if (is_file or isfunction(given)) and not any(plugin.offers.values()):
        advice = "mark a function with @batch or @stateful, or a hook with @hookimpl, all from tocsin.plugin"
        raise UsageError(f"the plugin {given if is_file else plugin.name} offers nothing: {advice}")
    return plugin


@contextmanager
def adding_plugins(given: Callable[[], Iterable[object]]) -> Iterator[None]:
    """Within this context, every catalog of this process and its forks has these plugins, as if they were installed.

    They are loaded once, when a catalog first needs them.
    """
    _added.append(cache(lambda: list(map(load_given, given()))))
    try:
        yield
    finally:
        _added.pop()


def added() -> list[Plugin]:
    """Returns the plugins of `adding_plugins`, each once."""
    return list({plugin.name: plugin for load in _added for plugin in load()}.values())


def load_catalog(extra: Iterable[object] = ()) -> Catalog:
    """Returns all that the installed plugins offer, and those of `extra`, which may be anything for `load_given`."""
    keep_forks_working()
    plugins = {entry.value: load_plugin(entry) for entry in installed()}
    plugins |= {plugin.name: plugin for plugin in (*added(), *map(load_given, extra))}
    everything = list(plugins.values())
    kinds = {kind: _collect(everything, kind) for kind in _KINDS}
    built_in = [plugin for plugin in everything if plugin.is_built_in]
    later = [item for p in built_in for kind in _CALLED for item in p.offers[kind] if not _is_reserved(item, kind)]
    return Catalog(**kinds, later_built_ins=later)


def replacement(plugin: Plugin, kind: str, item: Any, plugins: Iterable[Plugin]) -> Plugin | None:
    """Returns the plugin that a built-in item gives way to, if another package has its name."""
    if plugin.is_built_in and not _is_reserved(item, kind):
        for other in (other for other in plugins if not other.is_built_in):
            rivals = (rival for each in (_CALLED if kind in _CALLED else [kind]) for rival in other.offers[each])
            if any(rival.name.upper() == item.name.upper() for rival in rivals):
                return other
    return None


def _is_reserved(item: Any, kind: str) -> bool:
    return item.name.upper() in RESERVED[kind]


@contextmanager
def naming_plugins(extra: Sequence[object] = ()) -> Iterator[None]:
    """Turns an exception that came through a plugin's code into a RunError that says where."""
    try:
        yield
    except (RunError, UsageError, PlanError):
        raise
    except (Exception, SystemExit) as error:
        names = [entry.module for entry in installed()] + imported_names() + list(map(_name, extra))
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            module = frame.f_globals.get("__name__", "")
            if any(module.partition(".")[0] == name.partition(".")[0] for name in names):
                place = f"{frame.f_code.co_qualname}, line {line} of {Path(frame.f_code.co_filename).name}"
                raise RunError(f"the plugin {module} failed in {place}: {error!r}") from error
        raise


def _name(hooks: object) -> str:
    if isinstance(item := _item(hooks), tuple(_KINDS.values())):
        return f"{getattr(hooks, '__module__', '') if item is not hooks else 'given'}.{getattr(item, 'name', '')}"
    return str(getattr(hooks, "__name__", type(hooks).__module__))


def _item(given: object) -> object:
    """Returns what a decorator of `tocsin.plugin` has made of a function. Anything else is returned as it is."""
    return getattr(given, "tocsin_plugin", given) if isfunction(given) else given


@cache
def _package(distribution: Distribution | None) -> tuple[str, str]:
    """Returns a package's name and version. It is cached, since metadata is slow to read and often shared."""
    return (distribution.name, distribution.version) if distribution else ("", "")


def _register(hooks: object, name: str, package: str, version: str) -> Plugin:
    """Calls each of a plugin's `register_*` hooks, checks what it returns, and adds its decorated functions."""
    unhooked = [_item(each) for each in vars(hooks).values() if isfunction(each)] if ismodule(hooks) else [_item(hooks)]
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
            offers[kind] = [_item(item) for items in getattr(manager.hook, f"register_{kind}")() for item in items]
            offers[kind] += [item for item in unhooked if isinstance(item, base)]
            for item in offers[kind]:
                if not isinstance(item, base) or not isinstance(getattr(item, "name", None), str):
                    raise TypeError(f"{item!r} is not an instance of {base.__name__} with a name")
        except (Exception, SystemExit) as error:
            raise RunError(f"the plugin {name} failed to register its {kind}: {error!r}") from error
    return Plugin(name, package, version, getattr(hooks, "__file__", None) or "", offers)


def _collect(plugins: Sequence[Plugin], kind: str) -> dict[str, Any]:
    """Returns the plugins' offers of one kind, by upper-case name. Those from outside Tocsin are wrapped in guards."""
    items: dict[str, Any] = {}
    owners: dict[str, tuple[Plugin, Any]] = {}
    for plugin in plugins:
        for item in (item for item in plugin.offers[kind] if not replacement(plugin, kind, item, plugins)):
            owner, first = owners.setdefault(name := item.name.upper(), (plugin, item))
            if first is not item:  # One that a second module has only imported is no rival.
                both, remedy = f"{owner.name} and {plugin.name}", "uninstall" if plugin.package else "rename"
                raise RunError(f"the plugins {both} both have {item.name} among their {kind}: {remedy} one")
            if (
                name in RESERVED["aggregates"]
                and kind == "functions"
                and (item.takes_batch or item.state_version is not None)
            ):
                raise RunError(f"the function {item.name} of the plugin {plugin.name} would hide {name}: rename it")
            items[name] = item if plugin.is_built_in else guarded(item, plugin.name)
    return items
