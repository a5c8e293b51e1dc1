"""`tocsin query` and `tocsin watch` answer queries in this process, with no server."""

import signal
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_app
from tocsin.plugin import show

if TYPE_CHECKING:
    from tocsin.api.app import App
    from tocsin.api.queries import Answer, Freshness
    from tocsin.api.watching import Change

Text = Annotated[
    str, Argument(metavar="QUERY", help="SELECT ... FROM an index, a GROUP BY, alerts, firings or variables.")
]


@with_app
def query(app: "App", text: Text, as_json: AsJson = False) -> None:
    """Answer a query from an app's committed state."""
    print_answer(app.query(text), as_json)


def print_answer(answer: "Answer", as_json: bool) -> None:
    rows = answer.json
    if as_json:
        printing.print_json(rows)
    else:
        _print_table(answer.columns, rows)
    printing.print_note(_summary(len(rows), answer.freshness))


@with_app
def watch(
    app: "App",
    text: Text,
    mode: Annotated[
        str, Option(metavar="sync|conflate", help="Print every update, or merge those that pile up.")
    ] = "sync",
    interval: Annotated[float, Option(min=0, max=86_400, metavar="SECONDS", help="Pause after each update.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print a query's answer, and then each change to it."""
    rows: dict[str, Any] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), app.watch(text, mode=mode) as changes:
        try:
            for change in changes:
                if as_json:
                    printing.print_json([change.json])
                else:
                    _print_change(change, rows)
                time.sleep(0 if change.is_snapshot else interval)
        finally:
            if as_json and changes.error:
                printing.print_json([changes.error])


def _print_change(change: "Change", rows: dict[str, Any]) -> None:
    """Prints one change in JSON's spelling. `rows` is the answer so far, which is kept to show a row that leaves."""
    news = change.json["rows"]
    if change.is_snapshot:
        rows.clear()
        _print_table([column["name"] for column in change.json["columns"]], news.values())
        printing.print_note(_summary(len(news), change.freshness))
    for id, row in news.items():
        before = rows.pop(id, None)
        if row is not None:
            rows[id] = row
        if not change.is_snapshot and (row or before):
            sign = "-" if row is None else "+" if before is None else "~"
            values = " ".join(f"{name}={show(value)}" for name, value in (row or before).items())
            print(printing.escape(f"{time.strftime('%H:%M:%SZ', time.gmtime())} {sign} {values}"))
    sys.stdout.flush()


def _print_table(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
    printing.print_table(columns, ([show(value) for value in row.values()] for row in rows))


def _summary(count: int, freshness: "Freshness") -> str:
    lag = freshness.lag
    behind = f"; the workers have {lag:,} input record{'s' * (lag != 1)} yet to commit" if lag else ""
    return f"{count:,} row{'s' * (count != 1)}, as of {freshness.json['as_of']}{behind}"
