"""`tocsin query` and `tocsin watch` answer queries in this process, with no server."""

import signal
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings
from tocsin.common.errors import RunError, UsageError
from tocsin.plugin import show

Text = Annotated[
    str, Argument(metavar="QUERY", help="SELECT ... FROM an index, a GROUP BY, alerts, firings or variables.")
]


@with_settings
def query(settings: Settings, text: Text, as_json: AsJson = False) -> None:
    """Answer a query from an app's committed state."""
    print_answer(settings, text, as_json)


def print_answer(settings: Settings, text: str, as_json: bool) -> None:
    from tocsin.server.queries.answerer import Answerer

    answer = Answerer(*settings.open_app(), load_catalog(), settings.registry).answer(text)
    if as_json:
        printing.print_json(answer["rows"])
    else:
        _print_table(answer["columns"], answer["rows"])
    printing.print_note(_summary(len(answer["rows"]), answer["freshness"]))


@with_settings
def watch(
    settings: Settings,
    text: Text,
    mode: Annotated[
        str, Option(metavar="sync|conflate", help="Print every update, or merge those that pile up.")
    ] = "sync",
    interval: Annotated[float, Option(min=0, max=86_400, metavar="SECONDS", help="Pause after each update.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print a query's answer, and then each change to it."""
    from tocsin.server.queries.follower import Follower
    from tocsin.server.queries.hub import Hub
    from tocsin.server.queries.updater import Updater

    limits, catalog, news = settings.server_limits(), load_catalog(), Event()
    hub = Hub(catalog, replace(limits, max_wait=limits.max_wait + interval, max_rows=sys.maxsize))
    updater = Updater(hub, partial(Follower, *settings.open_app(), catalog, settings.registry, text), patient=False)
    rows: dict[str, Any] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), updater.running():
        listener = hub.listen(text, mode, news.set)
        while news.wait():
            news.clear()
            while notice := listener.take():
                _print_notice(msgspec.json.decode(notice.json), rows, as_json)
                time.sleep(interval if notice.type == "update" else 0)


def _print_notice(notice: dict[str, Any], rows: dict[str, Any], as_json: bool) -> None:
    """Prints one message of a watch. `rows` is the answer so far, which is kept to show a row that leaves."""
    if as_json:
        printing.print_json([notice])
    if notice["type"] == "error":
        raise (UsageError if notice["code"] == "query" else RunError)(notice["message"])
    if as_json:
        return
    if notice["type"] == "snapshot":
        rows.clear()
        _print_table(notice["columns"], notice["rows"].values())
        printing.print_note(_summary(len(notice["rows"]), notice["freshness"]))
    for id, row in notice["rows"].items():
        before = rows.pop(id, None)
        if row is not None:
            rows[id] = row
        if notice["type"] == "update" and (row or before):
            sign = "+" if before is None else "~"
            values = " ".join(f"{name}={show(value)}" for name, value in (row or before).items())
            print(
                printing.escape(f"{time.strftime('%H:%M:%SZ', time.gmtime())} {'-' if row is None else sign} {values}")
            )
    sys.stdout.flush()


def _print_table(columns: Iterable[Mapping[str, str]], rows: Iterable[Mapping[str, Any]]) -> None:
    printing.print_table([c["name"] for c in columns], ([show(value) for value in row.values()] for row in rows))


def _summary(count: int, freshness: Mapping[str, Any]) -> str:
    lag = freshness["lag"]
    behind = f"; the workers have {lag:,} input record{'s' * (lag != 1)} yet to commit" if lag else ""
    return f"{count:,} row{'s' * (count != 1)}, as of {freshness['as_of']}{behind}"
