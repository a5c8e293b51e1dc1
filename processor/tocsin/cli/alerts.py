"""`tocsin sinks` and `tocsin failed`"""

import sys
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config
from tocsin.cli.registry import load_catalog
from tocsin.cli.settings import Settings, load_settings
from tocsin.errors import RunError, UsageError
from tocsin.plugin import SECOND, Firing, Notice, Reject, Retry, format_time

if TYPE_CHECKING:
    from tocsin.kafka.failures import Failed, FailedList

sinks = typer.Typer(help="Try sinks out.", no_args_is_help=True, rich_markup_mode=None)
failed = typer.Typer(help="Effects that were set aside.", no_args_is_help=True, rich_markup_mode=None)

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Firings' ids, as the list shows them.")]
Target = Annotated[str | None, typer.Option("--to", metavar="NAME", help="Those for this sink or other target.")]
Everything = Annotated[bool, typer.Option("--all", help="All that are on the list.")]


@sinks.command("test")
def try_sink(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Send one trial notice to a sink."""
    from tocsin.cli.destinations import open_destinations

    settings = load_settings(config, brokers=brokers, app=app)
    app = settings.get("app") or "tocsin"
    try:
        sink = open_destinations(settings, load_catalog(), app).sink(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    id, labels = uuid.uuid4().hex, {"app": app, "rule": "trial", "severity": "info"}
    firing = Firing(id, id, "trial", "", {}, 0, time.time_ns() // 1000, "fired", {})
    notice = Notice(firing, app, f"A trial of the sink {name}, from Tocsin. Nothing is wrong.", "info", labels)
    if reason := _try_once(partial(sink.send, notice)):
        raise RunError(f"{name} did not take the trial notice: {reason}")
    print(printing.tame(f"{name} took the trial notice {id}"))


@failed.command("list")
def list_failed(
    to: Target = None, brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None
) -> None:
    """Print the effects that were set aside, oldest first."""
    entries = _choose(_open(load_settings(config, brokers=brokers, app=app)), [], to, everything=True)
    if not entries:
        print("the failed list is empty", file=sys.stderr)
    elif as_json:
        printing.print_json(
            {"id": e.subject, "time": format_time(e.time), **e.address._asdict(), "reason": e.reason}
            | {"firing": e.firing and e.firing.to_json(), "payload": e.payload}
            for e in entries
        )
    else:
        rows = [
            [format_time(e.time // SECOND * SECOND), e.subject, str(e.address), _title(e), e.reason] for e in entries
        ]
        printing.print_table(["set aside", "id", "to", "firing", "reason"], rows)


@failed.command("retry")
def retry_failed(
    ids: Ids = None,
    to: Target = None,
    everything: Everything = False,
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Send effects again, from here and with these settings. Those that go through leave the list."""
    from tocsin.cli.destinations import open_destinations

    settings = load_settings(config, brokers=brokers, app=app)
    failures = _open(settings)
    destinations = open_destinations(settings, load_catalog(), settings.require("app"))
    entries, left = _choose(failures, ids or [], to, everything), 0
    # A page for an alert that is over would never be resolved.
    openings = [e for e in entries if e.firing and e.firing.status == "firing" and destinations.pager(e.address)]
    ended = failures.ended({entry.subject for entry in openings})
    over = {(entry.address, entry.subject) for entry in openings if entry.subject in ended}
    for entry in entries:
        reason, outcome = None, "sent"
        if (entry.address, entry.subject) in over:
            outcome = "dropped, since the alert has ended"
        elif entry.firing:
            reason = _try_once(partial(destinations.deliver, entry.address, entry.firing, entry.payload))
        else:
            reason = "a file can't be sent again"
        if reason is None:
            failures.close(entry)
        left += reason is not None
        print(
            printing.tame(f"{entry.subject}  {entry.address}  {f'failed: {reason}' if reason else outcome}"), flush=True
        )
    if left:
        raise RunError(f"{left:,} of {len(entries):,} failed again, and stay on the list")


@failed.command("drop")
def drop_failed(
    ids: Ids = None,
    to: Target = None,
    everything: Everything = False,
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Take effects off the list without sending them."""
    failures = _open(load_settings(config, brokers=brokers, app=app))
    for entry in _choose(failures, ids or [], to, everything):
        failures.close(entry)
        print(printing.tame(f"{entry.subject}  {entry.address}  dropped"))


def _open(settings: Settings) -> "FailedList":
    from tocsin.cli.running import connect
    from tocsin.kafka.failures import FailedList
    from tocsin.kafka.topics import Names

    return FailedList(connect(settings), Names(settings.require("app")))


def _choose(failures: "FailedList", ids: list[str], to: str | None, everything: bool) -> list["Failed"]:
    if not (ids or to or everything):
        raise UsageError("say which: give ids, --to NAME or --all")
    entries = [e for e in failures.read() if to in (None, e.address.target) and (not ids or e.subject in ids)]
    if missing := set(ids) - {entry.subject for entry in entries}:
        raise UsageError(f"{min(missing)} is not on the failed list")
    return entries


def _title(entry: "Failed") -> str:
    firing = entry.firing
    return " ".join([firing.status, firing.rule, *map(str, firing.key.values())]) if firing else ""


def _try_once(send: Callable[[], None]) -> str | None:
    """Gives the reason for a failure."""
    try:
        send()
    except (Retry, Reject, OSError) as error:
        return str(error) or type(error).__name__
    except Exception as error:
        return f"its plugin raised {error!r}"
    return None
