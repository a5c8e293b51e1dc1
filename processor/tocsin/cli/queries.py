"""`tocsin query`, `tocsin watch`, `tocsin serve` and `tocsin mcp`"""

import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import fields, replace
from importlib.util import find_spec
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config
from tocsin.cli.registry import load_catalog
from tocsin.cli.rules import login
from tocsin.cli.settings import Settings, load_settings
from tocsin.errors import RunError, UsageError
from tocsin.plugin import did_you_mean, show

if TYPE_CHECKING:
    from tocsin.server.queries.follower import Follower
    from tocsin.server.queries.listeners import Limits

Text = Annotated[
    str, typer.Argument(metavar="QUERY", help="SELECT ... FROM an index, a GROUP BY, alerts or variables.")
]

_SERVER_TEXTS = ("listen", "token", "write_token")


def query(
    text: Text, brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None
) -> None:
    """Answer a query from an app's committed state."""
    with closing(followers(load_settings(config, brokers=brokers, app=app))(text)) as follower:
        follower.load()
    view = follower.state.view(text, live=False)
    if as_json:
        printing.print_json(view.snapshot().values())
    else:
        _print_table([field.name for field in view.query.fields], view.snapshot().values())
    print(_summary(len(view), follower.freshness), file=sys.stderr)


def watch(
    text: Text,
    mode: Annotated[str, typer.Option(metavar="sync|conflate", help="Each update, or what piled up merged.")] = "sync",
    interval: Annotated[float, typer.Option(min=0, max=86_400, metavar="SECONDS", help="Pause after each update.")] = 0,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Print a query's answer, and then each change to it."""
    from tocsin.server.queries.hub import Hub
    from tocsin.server.queries.updater import Updater

    settings = load_settings(config, brokers=brokers, app=app)
    limits, new_follower, news = limits_of(settings), followers(settings), Event()
    hub = Hub(load_catalog(), replace(limits, max_wait=limits.max_wait + interval, max_rows=sys.maxsize))
    rows: dict[str, Any] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Updater(hub, lambda: new_follower(text), patient=False).running():
        listener = hub.listen(text, mode, news.set)
        while news.wait():
            news.clear()
            while notice := listener.take():
                _print_notice(msgspec.json.decode(notice.json), rows, as_json)
                time.sleep(interval if notice.type == "update" else 0)


def serve(
    brokers: Brokers = None,
    app: AppName = None,
    listen: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="127.0.0.1:8460 unless set.")] = None,
    log_format: Annotated[str | None, typer.Option(metavar="text|json", help="Of all on stderr.")] = None,
    config: Config = None,
) -> None:
    """Serve an app's console and HTTP API."""
    from tocsin.cli.serving import run_server

    settings = load_settings(config, brokers=brokers, app=app, log_format=log_format)
    printing.log_as(settings.get("log_format"))
    run_server(settings, listen)


def mcp(
    brokers: Brokers = None,
    app: AppName = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Offer no tool that changes anything.")] = False,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="For the history of what it changes.")] = None,
    config: Config = None,
) -> None:
    """Offer an app's rules, silences and queries as MCP tools, on stdin and stdout."""
    from tocsin.cli.running import connect
    from tocsin.kafka.topics import Names

    if find_spec("mcp") is None:
        raise UsageError("this needs the MCP SDK: pip install 'tocsin[mcp]'")
    from tocsin.server.mcp_tools import create_tools

    settings = load_settings(config, brokers=brokers, app=app)
    names, actor = Names(settings.require("app")), actor or f"{login()} (MCP)"
    create_tools(connect(settings), names, load_catalog(), settings.registry, None if read_only else actor).run()


def followers(settings: Settings) -> Callable[[str | None], "Follower"]:
    """Gives a maker of followers: for one query, or with None for any."""
    from tocsin.cli.running import connect
    from tocsin.kafka.topics import Names
    from tocsin.server.queries.follower import Follower

    names, catalog = Names(settings.require("app")), load_catalog()
    cluster = connect(settings)
    return lambda text: Follower(cluster, names, catalog, settings.registry, text)


def limits_of(settings: Settings) -> "Limits":
    from tocsin.server.queries.listeners import Limits

    known, limits = [*_SERVER_TEXTS, *(field.name for field in fields(Limits))], {}
    for name, value in settings.values["server"].items():
        if name not in known:
            hint = did_you_mean(name, known) or f"the choices are {', '.join(known)}"
            raise UsageError(f"[server] has no setting {name!r}: {hint}")
        if name not in _SERVER_TEXTS:
            if not (str(value).isdecimal() and len(str(value)) < 10 and int(value)):
                raise UsageError(f"[server] {name} must be a whole number above zero")
            limits[name] = int(value)
    return Limits(**limits)


def _print_notice(notice: dict[str, Any], rows: dict[str, Any], as_json: bool) -> None:
    """`rows` is the answer so far, from which a row that leaves is shown."""
    if as_json:
        printing.print_json([notice])
    if notice["type"] == "error":
        raise (UsageError if notice["code"] == "query" else RunError)(notice["message"])
    if as_json:
        return
    if notice["type"] == "snapshot":
        rows.clear()
        _print_table([column["name"] for column in notice["columns"]], notice["rows"].values())
        print(_summary(len(notice["rows"]), notice["freshness"]), file=sys.stderr)
    for id, row in notice["rows"].items():
        before = rows.pop(id, None)
        if row is not None:
            rows[id] = row
        if notice["type"] == "update" and (row or before):
            sign = "-" if row is None else "+" if before is None else "~"
            values = " ".join(f"{name}={show(value)}" for name, value in (row or before).items())
            print(printing.tame(f"{time.strftime('%H:%M:%SZ', time.gmtime())} {sign} {values}"))
    sys.stdout.flush()


def _print_table(names: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
    printing.print_table(names, ([show(value) for value in row.values()] for row in rows))
    sys.stdout.flush()


def _summary(count: int, freshness: Mapping[str, Any]) -> str:
    lag = freshness["lag"]
    behind = f"; the workers have {lag:,} input record{'s' * (lag != 1)} yet to commit" if lag else ""
    return f"{count:,} row{'s' * (count != 1)}, as of {freshness['as_of']}{behind}"
