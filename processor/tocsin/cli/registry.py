"""Finds the installed plugins."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

import pluggy

from tocsin.errors import RunError
from tocsin.language.catalog import Catalog
from tocsin.plugin import Hooks


def load_catalog(extra: Iterable[object] = ()) -> Catalog:
    """`extra` are plugins that aren't installed, such as a test's."""
    manager = pluggy.PluginManager("tocsin")
    manager.add_hookspecs(Hooks)
    for entry in sorted(entry_points(group="tocsin"), key=lambda entry: entry.value):
        try:
            manager.register(entry.load(), entry.value)
            manager.check_pending()
        except Exception as error:
            raise RunError(f"the plugin {entry.value} failed to load: {error!r}") from error
    for plugin in extra:
        manager.register(plugin)
    kinds = ("actions", "sinks", "formats", "functions", "aggregates")
    return Catalog(**{kind: _collect(manager, kind) for kind in kinds})


def _collect(manager: pluggy.PluginManager, kind: str) -> dict[str, Any]:
    items: dict[str, Any] = {}
    owners: dict[str, str] = {}
    for hook in getattr(manager.hook, f"register_{kind}").get_hookimpls():
        try:
            offered = [(item.name.upper(), item) for item in hook.function()]
        except Exception as error:
            raise RunError(f"the plugin {hook.plugin_name} failed to register its {kind}: {error!r}") from error
        for name, item in offered:
            if name in items:
                raise RunError(
                    f"the plugins {owners[name]} and {hook.plugin_name} both have {item.name} among their "
                    f"{kind}: uninstall one"
                )
            items[name], owners[name] = item, hook.plugin_name
    return items
