"""Builds the routes from the settings, and the earlier names of sinks, which routes may use too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tocsin.bootstrap.settings import Settings, create_sink, load_without_secrets
from tocsin.common.errors import UsageError
from tocsin.delivery.policy.routes import Routes
from tocsin.language.catalog import Catalog
from tocsin.plugin import Route


def read_routes(file: Path | None, catalog: Catalog) -> Routes:
    """Returns the routes of a settings file, for a caller that sends nothing. It needs none of the file's secrets."""
    return routes_of(load_without_secrets(file), catalog)


def routes_of(settings: Settings, catalog: Catalog) -> Routes:
    """Returns the routes, and creates no other sink. Raises `UsageError` for a mistake in one."""
    tables = settings.sink_tables(catalog)
    types = {type.name for type in catalog.sinks.values() if _is_route(type.create)}
    routes = {name: create_sink(name, table, catalog) for name, table in tables.items() if table["type"] in types}
    for name in routes:
        for setting in sorted(tables[name].keys() & {"limit", "dump_link"}):
            raise UsageError(f"[sinks.{name}]: a route has no {setting}: give that to the sinks that it picks")
    return Routes({n: sink for n, sink in routes.items() if isinstance(sink, Route)}, tables, renamed(tables))


def _is_route(create: Any) -> bool:
    return isinstance(create, type) and issubclass(create, Route)


def renamed(tables: Mapping[str, Any]) -> dict[str, str]:
    """Returns the current name of each sink that `renamed_from` lists, by its earlier name."""
    found: dict[str, str] = {}
    for name, table in tables.items():
        earlier = table.get("renamed_from", [])
        earlier = earlier.split(",") if isinstance(earlier, str) else earlier
        if not isinstance(earlier, list) or not all(isinstance(old, str) and old.strip() for old in earlier):
            raise UsageError(f"[sinks.{name}]: renamed_from is a sink's earlier name, or a list of them")
        for old in map(str.strip, earlier):
            if old in tables:
                raise UsageError(f"[sinks.{name}] is renamed_from {old!r}, but a sink of that name still exists")
            if found.setdefault(old, name) != name:
                raise UsageError(f"[sinks.{name}] and [sinks.{found[old]}] are both renamed_from {old!r}")
    return found
