"""Builds the sinks, their limits and the dump store from the settings."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tocsin.bootstrap.environment import command_environment
from tocsin.bootstrap.routes import renamed, routes_of
from tocsin.bootstrap.settings import Settings
from tocsin.common.errors import UsageError
from tocsin.delivery.sending.destinations import Destinations
from tocsin.delivery.sending.links import Links
from tocsin.delivery.simulation import SinkSettings
from tocsin.files.dumps.object_store import ObjectStore
from tocsin.files.dumps.store import FolderStore, Store
from tocsin.kafka.client.library_log import log_filter
from tocsin.language.catalog import Catalog
from tocsin.language.model.plan import Plan
from tocsin.plugin import RateLimit, Reject, Retry

_LIMIT = re.compile(r"([1-9]\d{0,6}) */ *([1-9]\d{0,3})? *(s|sec|second|m|min|minute|h|hour|d|day)s?")
_ADDRESS = re.compile(r"https?://[^\s?#]+")
_MOST_AT_ONCE = 256
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def open_destinations(settings: Settings, catalog: Catalog, app: str) -> Destinations:
    """Returns the app's sinks and dump store. Raises `UsageError` for a wrong setting."""
    sinks = settings.sinks(catalog)
    tables = settings.values["sinks"]
    for properties in (value for table in tables.values() for value in table.values() if isinstance(value, dict)):
        log_filter.hide(properties)  # A sink may have a Kafka client of its own.
    brokers = settings.get("brokers")
    return Destinations(
        catalog,
        app,
        open_store(settings, store_url(settings), app),
        sinks,
        environment=command_environment(settings),
        limits=_limits(settings),
        kafka=settings.kafka | ({"bootstrap.servers": brokers} if brokers else {}),
        links=_links(settings),
        renamed=renamed(settings.sink_tables(catalog)),
        routes=routes_of(settings, catalog),
        concurrencies={name: _concurrency(name, table, catalog) for name, table in tables.items()},
    )


def ready_destinations(plan: Plan, app: str, settings: Settings) -> Destinations:
    """Returns the destinations, with all that the plan's rules use connected."""
    destinations = open_destinations(settings, plan.catalog, app)
    destinations.connect_all(plan)
    return destinations


def sink_settings(settings: Settings, catalog: Catalog) -> SinkSettings:
    """Returns the limits and routes, and creates no sink that could send. Raises `UsageError` for a wrong setting."""
    routes = routes_of(settings, catalog)
    return SinkSettings(settings.get("app") or "", _limits(settings), routes)


def try_once(send: Callable[[], None]) -> str | None:
    """Calls `send`, and returns the reason if it fails, or else None."""
    try:
        send()
    except (Retry, Reject, OSError) as error:
        return str(error) or type(error).__name__
    except Exception as error:
        return f"its plugin raised {error!r}"
    return None


def store_url(settings: Settings) -> str:
    return str(settings.values["dumps"].get("url", "dumps"))


def open_store(settings: Settings, url: str, folder: str = "") -> Store:
    """Returns the dump store at a path or URL, or the one in its subfolder `folder`."""
    url = url.removeprefix("file://")
    if "://" in url:
        return open_object_store(settings, f"{url.rstrip('/')}/{folder}")
    return FolderStore(Path(url).expanduser() / folder)


def open_object_store(settings: Settings, url: str, retries: int = 1) -> ObjectStore:
    """Returns the object store at a URL. It gets `[dumps.options]` only if they were written for its kind of store."""
    table = settings.values["dumps"]
    if not isinstance(options := table.get("options", {}), dict):
        raise UsageError("options must be a table, [dumps.options]")
    same_kind = str(table.get("url", url)).partition("://")[0] == url.partition("://")[0]
    return ObjectStore(url, options if same_kind else {}, retries)


def _limits(settings: Settings) -> dict[str, RateLimit]:
    return {name: _limit(name, table["limit"]) for name, table in settings.values["sinks"].items() if "limit" in table}


def _limit(sink: str, text: Any) -> RateLimit:
    if not (match := _LIMIT.fullmatch(str(text).strip().lower())) or match[0].endswith("ms"):
        raise UsageError(f'[sinks.{sink}]: limit is a count and a period, such as "20/m", "5/s" or "100/6h"')
    return RateLimit(int(match[1]), int(match[2] or 1) * _SECONDS[match[3][0]])


def _concurrency(sink: str, table: Mapping[str, Any], catalog: Catalog) -> int:
    default = next(type.concurrency for type in catalog.sinks.values() if type.name == table["type"])
    text = "1" if default is None else str(table.get("concurrency", default))
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text) or int(text) > _MOST_AT_ONCE:
        raise UsageError(f"[sinks.{sink}]: concurrency is how many notices go out at once, from 1 to {_MOST_AT_ONCE}")
    return int(text)


def _links(settings: Settings) -> Links:
    """Returns which kind of link to a dump each sink's notices carry."""
    console = str(settings.values.get("server", {}).get("url", "")).rstrip("/")
    if console and not _ADDRESS.fullmatch(console):
        raise UsageError("[server] url is the http(s) address at which people open the console, with no ? or #")

    def kind(setting: str, value: Any) -> str:
        if value == "console" and not console:
            raise UsageError(f'{setting} is "console", so set url in [server] to the address of the console')
        if value not in ("console", "signed", "none") and not _ADDRESS.fullmatch(str(value)):
            raise UsageError(f'{setting} is "console", "signed", "none", or the http(s) address that serves the dumps')
        return str(value).rstrip("/")

    usual = kind("[dumps] link", settings.values["dumps"].get("link", "console" if console else "none"))
    own = {name: table["dump_link"] for name, table in settings.values["sinks"].items() if "dump_link" in table}
    return Links(console, usual, {name: kind(f"[sinks.{name}] dump_link", value) for name, value in own.items()})
